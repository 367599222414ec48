"""The Python client, and the example that is built on it."""

import json
import sys

import pytest
import requests

from skills_app.client import Agent, RefusedError, Reply, UnreachableError
from tests.harness.clients import LONG_TIMEOUT, reading, writing
from tests.harness.commands import ROOT, run, stdout_of
from tests.harness.upstream import Held, UpstreamReply, hang_up

EXAMPLE = ROOT / "docs/examples/agent_loop.py"
CITY = {"type": "object", "required": ["city"], "properties": {"city": {"type": "string"}}}


def test_it_imports_only_the_standard_library():
    script = "import sys; known = set(sys.modules); import skills_app.client; print(*set(sys.modules) - known)"
    loaded = stdout_of(run(sys.executable, "-c", script)).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"skills_app"}


def test_a_write_whose_reply_is_lost_is_sent_once(server, upstream):
    route = upstream.route(UpstreamReply({"sent": True}))
    name = server.publish(execution=writing(route.url))

    def relayed(heard, connection):
        reply = requests.request(heard.method, server.url + heard.rest, data=heard.body, headers=dict(heard.headers))
        return UpstreamReply(reply.content, reply.status_code)

    def lost(heard, connection):
        relayed(heard, connection)
        return hang_up

    proxy = upstream.route(lost, UpstreamReply({"message": "Bad gateway"}, 502), relayed)
    reply = Agent(proxy.url, server.agent.key).call(name, {"to": "李雷"})
    assert (reply.ok, reply.data, len(proxy.heard), len(route.heard)) == (True, {"sent": True}, 3, 1)


@pytest.mark.parametrize(
    "first", [hang_up, UpstreamReply({"status_code": 202, "execution_metadata": {"call_id": "1"}}, 202)]
)
def test_a_call_that_may_have_been_accepted_never_ends_in_try_again(upstream, first):
    away = UpstreamReply({"status_code": 503, "error": {"code": "UNAVAILABLE", "retryable": True}}, 503)
    with pytest.raises(UnreachableError):
        Agent(upstream.route(first, away).url, "key", attempts=2).call("send", {})
    assert Agent(upstream.route(away).url, "key", attempts=2).call("send", {}).code == "UNAVAILABLE"


def test_a_tool_call_is_made_once_however_often_its_program_runs(server, upstream):
    route = upstream.route()
    name = server.publish(execution=writing(route.url))

    def call(context, tool_call_id, **given):
        return Agent(server.url, server.agent.key, context=context).call(name, given, tool_call_id=tool_call_id).call_id

    assert call("chat", "1", to="li", text="Hi") == call("chat", "1", text="Hi", to="li")
    call("chat", "2", to="li", text="Hi")
    call("another chat", "1", to="li", text="Hi")
    call("chat", "1", to="ada", text="Hi")
    assert len(route.heard) == 4


def test_a_tool_call_that_an_earlier_run_may_have_made_never_ends_in_try_again(upstream):
    away = UpstreamReply({"status_code": 503, "error": {"code": "UNAVAILABLE", "retryable": True}}, 503)
    with pytest.raises(UnreachableError):
        Agent(upstream.route(away).url, "key", attempts=1).call("send", {}, tool_call_id="1")


def test_the_text_has_the_metadata_that_a_model_needs_and_no_files_content():
    file = {"media_type": "application/pdf", "filename": "a.pdf", "base64": "JVBERg=="}
    other = {"media_type": "text", "base64": "no", "more": 1}
    metadata = {"accepted": True, "response_headers": {"Location": "/jobs/7"}}
    reply = Reply({"status_code": 200, "data": {"found": [file, other]}, "execution_metadata": metadata})
    data, _, headers, note = reply.text.splitlines()
    assert json.loads(data) == {"found": [{"media_type": "application/pdf", "filename": "a.pdf"}, other]}
    assert (reply.files, "/jobs/7" in headers, "only accepted" in note) == ([file], True, True)


def test_the_files_among_an_mcp_tools_blocks_are_left_out_of_the_text_too():
    image = {"type": "image", "mimeType": "image/png", "data": "iVBORw=="}
    document = {"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": "JVBERg=="}}
    data = {"content": [{"type": "text", "text": "Here."}, image, document]}
    reply = Reply({"status_code": 200, "data": data, "execution_metadata": {}})
    assert [file["base64"] for file in reply.files] == ["iVBORw==", "JVBERg=="]
    assert [part in reply.text for part in ("Here.", "a.pdf", "iVBORw", "JVBERg")] == [True, True, False, False]


def test_a_missing_consent_does_not_hide_that_a_workflow_has_already_written():
    details = [{"scope": "mail", "url": "https://example.com/consents"}, {"step": "pay", "took_effect": True}]
    body = {"status_code": 403, "error_message": "Revoked.", "suggestion": "Do not run it again."}
    assert Reply(body | {"error": {"code": "CONSENT_REQUIRED", "details": details}}).text.endswith(body["suggestion"])


def test_it_retries_only_what_did_not_run_and_waits_for_what_is_pending(server, upstream):
    agent, held = Agent(server.url, server.agent.key, user="李雷"), Held()
    busy, broken, slow = (upstream.route(*replies) for replies in ([UpstreamReply()], [hang_up], [held]))
    names = [server.publish(execution=writing(route.url, **LONG_TIMEOUT)) for route in (busy, broken, slow)]
    server.rule(names[0], "rate_limit", limit={"per": "all", "window": "2s", "max": 1})
    replies = []
    while not server.admin.get("/calls", skill=names[0], error_code="THROTTLED")["results"]:
        assert len(replies) < 20
        replies.append(agent.call(names[0], {}))
    assert [reply.ok for reply in replies] == [True] * len(busy.heard)
    assert (agent.call(names[1], {}).code, len(broken.heard)) == ("OUTCOME_UNKNOWN", 1)
    assert "Suggestion: Send one JSON object" in agent.call(names[0], "{not json").text
    pending = agent.call(names[2], {}, wait=0)
    assert pending.pending
    held.release()
    assert agent.wait(pending.call_id).ok
    assert [tool["name"] for tool in agent.tools("anthropic", query=names[0], limit=1)] == names[:1]
    assert names[0] in agent.prompt()
    with pytest.raises(RefusedError, match="UNAUTHENTICATED"):
        Agent(server.url, "no key").tools("openai")


def test_the_example_loop_lets_a_model_correct_itself(server, upstream):
    agent, air = server.account("agent"), upstream.route(UpstreamReply({"aqi": 21}))
    fields = {"description": "Air quality.", "input_schema": CITY, "examples": [{"input": {"city": "Oslo"}}]}
    server.grant(name := server.publish(execution=reading(air.url), **fields), agent)

    def saying(**message):
        return UpstreamReply({"choices": [{"message": {"role": "assistant", **message}}]})

    def calling(given):
        return saying(tool_calls=[{"id": "1", "function": {"name": name, "arguments": json.dumps(given)}}])

    def run_example(**variables):
        env = {"SKILLWARD_URL": server.url, "SKILLWARD_KEY": agent.key, "MODEL": ""} | variables
        return run(sys.executable, EXAMPLE, "How is the air?", env=env)

    model = upstream.route(calling({}), calling({"city": "Oslo"}), saying(content="It is clean."))
    assert run_example(MODEL="any", MODEL_URL=model.url).stdout == "It is clean.\n"
    asked = model.heard[-1].json
    refusal, result = (message["content"] for message in asked["messages"] if message["role"] == "tool")
    assert (asked["tools"][0]["function"]["name"], "Suggestion" in refusal, result) == (name, True, '{"aqi": 21}')
    assert run_example().stdout == '{"aqi": 21}\n'


def test_what_can_never_be_sent_is_not_called_an_unknown_outcome(server):
    agent = Agent(server.url, f"{server.agent.key}\n", attempts=1)
    assert agent.call(server.publish(), {"text": "x" * 20_000_000}).code == "TOO_LARGE"
    with pytest.raises(ValueError, match="http://"):
        Agent("localhost:8000", "key")


def test_a_tools_further_blocks_reach_the_model_once():
    blocks = [{"type": "text", "text": each} for each in ("a", "Only 1 of 900.")]
    blocks += [{"type": "image", "mimeType": "image/png", "data": "aGk="}, {"type": "resource_link", "uri": "a:b"}]
    reply = Reply({"status_code": 200, "data": {"row": "a"}, "content": blocks, "execution_metadata": {}})
    shown = ['{"row": "a"}', "Only 1 of 900.", '{"media_type": "image/png"}', '{"type": "resource_link", "uri": "a:b"}']
    assert (reply.text.splitlines()[:4], reply.files) == (shown, [{"media_type": "image/png", "base64": "aGk="}])
