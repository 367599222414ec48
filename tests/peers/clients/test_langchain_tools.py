"""The Python client's tools in real LangGraph graphs, and the example that is built on them."""

import base64
import json
import subprocess
import time

import pytest
import requests

from tests.harness import eventually, unique
from tests.harness.clients import object_schema, writing
from tests.harness.commands import ROOT
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import reader, writer
from tests.peers import LANGGRAPH_PYTHON, needs
from tests.peers.clients.remote import decide, held_calls, peer_environment, started

pytestmark = [pytest.mark.slow, needs(LANGGRAPH_PYTHON)]

SHAPES = [("create_agent", False), ("create_agent", True), ("ToolNode", False), ("ToolNode", True)]
SHAPES += [("subgraph", True), ("own node", False)]


@pytest.fixture(scope="module")
def program():
    with started(LANGGRAPH_PYTHON, "with_our_tools.py") as exchange:
        yield exchange


@pytest.fixture
def graph(program, server, tmp_path):
    """A function that runs a graph. Each run builds the graph and its tools anew, as another process would."""
    usual = {"url": server.url, "key": server.agent.key, "database": str(tmp_path / "checkpoints")}
    usual |= {"shape": "create_agent", "is_async": False}
    own_thread = unique("thread")

    def run(*calls, user="ada", thread=own_thread, **options):
        return program(usual | {"calls": calls or None, "config": {"user_id": user, "thread_id": thread}} | options)

    return run


def texts(state):
    assert "raised" not in state, state["raised"]
    return [result["content"] for result in state["results"]]


def held_writer(server, upstream, **fields):
    part = writer(server, upstream, {"sent": True}, **fields)
    server.rule(part.name, "require_approval")
    return part


def expire_keys(server, user):
    server.deployment.sql(f"DELETE FROM skills_app_idempotencykey WHERE user_id = '{user}'")


@pytest.mark.parametrize(("shape", "is_async"), SHAPES)
def test_a_held_call_pauses_the_graph_and_no_resume_repeats_a_write(server, upstream, graph, shape, is_async):
    plain, held, user = writer(server, upstream, {"n": 1}), held_writer(server, upstream), unique("user")
    how = {"shape": shape, "is_async": is_async, "user": user}
    state = graph((plain.name, {}), (plain.name, {}), (held.name, {}), **how)
    assert "raised" not in state, state["raised"]
    (call,) = held_calls(server, held.name)
    pause = {"skill": held.name, "call_id": call["id"], "user_id": user, "held": True}
    for _ in range(2):
        assert list(state["pauses"].values()) == [pause]
        state = graph(resume=dict.fromkeys(state["pauses"], True), **how)
    assert (list(state["pauses"].values()), len(held.heard)) == ([pause], 0)

    decide(server, call["id"])
    assert server.agent.collect(call["id"]).ok
    expire_keys(server, user)  # The graph is resumed days later.
    for _ in range(2):
        state = graph(resume=True, **how)
        assert (texts(state), state["pauses"]) == (['{"n": 1}', '{"n": 1}', '{"sent": true}'], {})
    assert (len(plain.heard), len(held.heard), held_calls(server, held.name)) == (2, 1, [])


@pytest.mark.parametrize("shape", ["ToolNode", "create_agent"])
def test_a_write_that_is_still_running_when_another_call_is_held_is_not_repeated(server, upstream, graph, shape):
    route, held, user = (
        upstream.route(lambda *_: time.sleep(1) or UpstreamReply()),
        held_writer(server, upstream),
        unique("user"),
    )
    how = {"shape": shape, "is_async": True, "user": user}
    (pause,) = graph((server.publish(execution=writing(route.url)), {}), (held.name, {}), **how)["pauses"].values()
    decide(server, pause["call_id"])
    assert server.agent.collect(pause["call_id"]).ok
    expire_keys(server, user)
    assert (len(texts(graph(resume=True, **how))), len(route.heard), len(held.heard)) == (2, 1, 1)


@pytest.mark.parametrize("ending", ["APPROVAL_DENIED", "CANCELLED"])
def test_a_held_call_that_never_runs_is_not_made_again(server, upstream, graph, ending):
    held = held_writer(server, upstream)
    (pause,) = graph((held.name, {}))["pauses"].values()
    if ending == "CANCELLED":
        assert server.agent.cancel(pause["call_id"]).ok
    else:
        decide(server, pause["call_id"], "reject")
    (result,) = graph(resume=True)["results"]
    assert (result["status"], result["content"].partition(":")[0]) == ("error", ending)
    assert (held.heard, held_calls(server, held.name)) == ([], [])


def test_resuming_as_another_user_raises_and_loses_nothing(server, upstream, graph):
    held = held_writer(server, upstream)
    (pause,) = graph((held.name, {}))["pauses"].values()
    decide(server, pause["call_id"])
    assert "for the user_id 'ada'" in graph(resume=True, user="eve")["raised"]
    assert (texts(graph(resume=True)), len(held.heard)) == (['{"sent": true}'], 1)


def test_editing_the_state_of_a_paused_graph_repeats_nothing(server, upstream, graph):
    plain, held = writer(server, upstream), held_writer(server, upstream)
    (pause,) = graph((plain.name, {}), (held.name, {}), shape="ToolNode")["pauses"].values()
    assert list(graph(shape="ToolNode", edit=True)["pauses"].values()) == [pause]
    assert (len(plain.heard), len(held_calls(server, held.name))) == (1, 1)


def test_a_run_that_lost_the_reply_fails_and_its_next_run_does_not_write_again(server, upstream, graph):
    mail = writer(server, upstream, {"sent": True})

    def losing_replies(heard, connection):
        reply = requests.request(heard.method, server.url + heard.rest, data=heard.body, headers=dict(heard.headers))
        return UpstreamReply(reply.content) if heard.method == "GET" else UpstreamReply(b"Bad gateway", 502)

    assert "UnreachableError" in graph((mail.name, {}), url=upstream.route(losing_replies).url)["raised"]
    assert (texts(graph()), len(mail.heard)) == (['{"sent": true}'], 1)


@pytest.mark.parametrize("checkpoints", [{}, {"database": None}], ids=["checkpointer", "none"])
def test_equal_calls_in_other_turns_and_threads_are_distinct(server, upstream, graph, checkpoints):
    mail = writer(server, upstream)
    for thread in ("first", "first", "second"):
        graph((mail.name, {"to": "li"}), thread=thread, **checkpoints)
    assert len(mail.heard) == 3


def test_without_a_checkpointer_the_model_is_told_that_the_call_waits(server, upstream, graph):
    held = held_writer(server, upstream)
    state = graph((held.name, {}), database=None, options={"wait": 0})
    assert ("waiting for a person's approval" in texts(state)[0], state["pauses"]) == (True, {})


def test_the_config_names_the_user_whatever_the_model_sends(server, upstream, graph):
    names = ["user_id", "config", "self", "run_manager", "tool_call_id", "runtime"]
    schema = object_schema(**{name: {"type": "string"} for name in names})
    mail = writer(server, upstream, input_schema=schema, security_requirements=[{"user_consent": "mail"}])
    willing, other = unique("user"), unique("user")
    server.consent(willing, "mail")
    given = dict.fromkeys(names, willing)

    (refused,) = graph((mail.name, given), user=other, thread="other")["results"]
    assert (refused["status"], mail.heard) == ("error", [])
    assert refused["artifact"]["consent_url"] in refused["content"]
    (result,) = graph((mail.name, given), user=willing)["results"]
    record = server.security.get(f"/calls/{result['artifact']['call_id']}")
    assert (result["status"], record["user"], [heard.json for heard in mail.heard]) == ("success", willing, [given])


def test_a_model_repairs_its_call_under_the_names_that_it_was_offered(server, upstream, graph):
    found = reader(server, upstream, input_schema=object_schema(["page[size]"], **{"page[size]": {"type": "integer"}}))
    state = graph((found.name, {}))
    assert texts(state)[0].startswith("VALIDATION_FAILED")
    (offered,) = state["schemas"][found.name]["properties"]
    assert texts(graph((found.name, {offered: 5})))[-1] == '{"ok": true}'
    assert [requests.utils.unquote(heard.rest) for heard in found.heard] == ["?page[size]=5"]


@pytest.mark.parametrize(
    ("media_type", "options", "is_shown"),
    [("image/png", {}, True), ("image/png", {"images": False}, False), ("application/pdf", {}, False)],
)
def test_a_file_is_never_text_for_the_model(server, upstream, graph, media_type, options, is_shown):
    content = bytes(range(256))
    part, encoded = reader(server, upstream, UpstreamReply(content, content_type=media_type)), base64.b64encode(content)
    (result,) = graph((part.name, {}), options=options)["results"]
    assert result["artifact"]["files"] == [{"media_type": media_type, "base64": encoded.decode()}]
    text = result["content"]
    if is_shown:
        assert text[1:] == [{"type": "image", "base64": encoded.decode(), "mime_type": media_type}]
        text = text[0]["text"]
    assert json.loads(text.splitlines()[0]) == {"media_type": media_type}


def test_the_example_serves_one_user_while_another_waits_for_approval(server, upstream):
    mail = writer(server, upstream, {"sent": True}, security_requirements=[{"user_consent": "mail"}])
    server.rule(mail.name, "require_approval", when='input.to == "outside"')
    users = {unique("user"): to for to in ("outside", "inside")}
    for user in users:
        server.consent(user, "mail")
    questions = [f'{user}: {mail.name} {{"to": "{to}"}}' for user, to in users.items()]
    command = [LANGGRAPH_PYTHON, ROOT / "docs/examples/langgraph_agent.py", *questions]
    env = peer_environment(SKILLWARD_URL=server.url, SKILLWARD_KEY=server.agent.key, MODEL="")
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as example:
        try:
            (call,) = eventually(lambda: held_calls(server, mail.name))
            waiting, served = users
            expected = {f"{waiting}: {mail.name} is waiting for approval.\n", f'{served}: {{"sent": true}}\n'}
            assert {example.stdout.readline(), example.stdout.readline()} == expected
            decide(server, call["id"])
            assert (example.communicate(timeout=90)[0], example.returncode) == (f'{waiting}: {{"sent": true}}\n', 0)
        finally:
            example.kill()
    assert [heard.json for heard in mail.heard] == [{"to": "inside"}, {"to": "outside"}]
