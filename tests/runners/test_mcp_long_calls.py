"""Progress, timeouts, cancellation and HTTP+SSE, against a server made with the official SDK."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.gateway.sessions import McpSession
from tests.gateway.stateless_server import accepted
from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect
from tests.harness.commands import ROOT
from tests.harness.tooling import STATELESS, import_tools, sdk_server, stdio
from tests.runners.two_workers import TwoWorkers

pytestmark = pytest.mark.slow

SLOW_SERVER = [sys.executable, "-P", str(ROOT / "tests/harness/mcp_servers/slow_server.py")]


@pytest.fixture(scope="module")
def origins():
    with sdk_server([*SLOW_SERVER, "http"]) as streamable, sdk_server([*SLOW_SERVER, "sse"]) as sse:
        yield {"http": streamable, "sse": sse}


def endpoint_of(server, origins, transport):
    if transport == "stdio":
        return stdio(server, [*SLOW_SERVER, "stdio"])
    return server.allow(origins[transport])["origin"] + ("/sse" if transport == "sse" else "/mcp")


def skill_for(server, endpoint, tool, **execution):
    run = {"method": "mcp", "endpoint": endpoint, "tool": tool, "side_effects": ["none"], **LONG_TIMEOUT}
    return server.publish(execution=run | execution)


def work(label, seconds, *, reports=True):
    return {"label": label, "seconds": seconds, "reports": reports}


@pytest.mark.parametrize(
    ("transport", "named"), [("http", {}), ("http", {"mcp_revision": STATELESS}), ("sse", {}), ("stdio", {})]
)
def test_progress_keeps_an_attempt_alive_up_to_its_bound_and_then_it_is_cancelled(server, origins, transport, named):
    endpoint, label, agent = endpoint_of(server, origins, transport), unique("work"), server.agent
    count = skill_for(server, endpoint, "count", **named)
    assert expect(agent.call(count, {"label": label}, user="lin"), 200)["data"] == {}
    patient = skill_for(server, endpoint, "work", timeout_ms=1500, **named)
    assert expect(agent.call(patient, work("other", 2), user="lin"), 200)["data"] == {"done": True}

    bounded = skill_for(server, endpoint, "work", timeout_ms=1500, max_duration_ms=2000, **named)
    failed = expect(agent.call(bounded, work(label, 60), user="lin"), 504, "TIMEOUT")
    assert "reported progress, but did not finish within 2000 ms" in failed["error_message"]
    eventually(lambda: agent.call(count, {"label": label}, user="lin").json()["data"] == {"started": 1, "cancelled": 1})


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_an_imported_read_that_times_out_runs_once_and_is_cancelled(server, origins, transport):
    prefix, label, agent = import_tools(server, endpoint_of(server, origins, transport)), unique("work"), server.agent
    expect(agent.call(f"{prefix}_count", {"label": label}, user="lin"), 200)
    server.override(f"{prefix}_work", timeout_ms=1000)
    failed = expect(agent.call(f"{prefix}_work", work(label, 60, reports=False), user="lin"), 504, "TIMEOUT")
    assert failed["execution_metadata"]["retry_count"] == 0
    once = {"started": 1, "cancelled": 1}
    eventually(lambda: agent.call(f"{prefix}_count", {"label": label}, user="lin").json()["data"] == once)


def converse(server, endpoint):
    """A client is asked a question, follows some work and cancels it."""
    greet, slow, count = (skill_for(server, endpoint, tool) for tool in ("greet", "work", "count"))
    session, label = McpSession(server.agent, elicitation={}), unique("work")
    for is_related in (True, False):
        messages = session.messages("tools/call", name=greet, arguments={"is_related": is_related})
        session.answer(next(messages), accepted(name="李雷"))
        assert next(messages)["result"]["content"][0]["text"] == "Hello, 李雷."
        yield
    messages = session.messages("tools/call", "work", name=slow, arguments=work(label, 60), _meta={"progressToken": 1})
    assert [next(messages)["params"]["progress"] for _ in range(3)] == [0, 1, 2]
    session.cancel("work")
    assert "CANCELLED" in list(messages)[-1]["result"]["content"][0]["text"]
    counts = partial(session.result, "tools/call", name=count, arguments={"label": label})
    eventually(lambda: counts()["structuredContent"] == {"started": 1, "cancelled": 1})


@pytest.mark.parametrize("transport", ["http", "sse", "stdio"])
def test_questions_progress_and_a_cancellation_pass_over_each_transport(server, origins, transport):
    assert len(list(converse(server, endpoint_of(server, origins, transport)))) == 2


def beside_another_call(server, endpoint, pool, asker, other):
    """The tool asks once the other call has begun. Returns its future result, the other's messages, and their label."""
    greet, slow = (skill_for(server, endpoint, tool) for tool in ("greet", "work"))
    given = {"is_related": False, "after": (label := unique("work"))}
    asking = pool.submit(asker.result, "tools/call", name=greet, arguments=given)
    eventually(
        lambda: [call for call in server.security.get("/calls", skill=greet)["results"] if call["state"] == "running"]
    )
    return asking, other.messages("tools/call", name=slow, arguments=work(label, 0.5, reports=False)), label


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_question_that_names_no_call_outlasts_the_call_that_carries_it(server, origins, transport):
    session, endpoint = McpSession(server.agent, elicitation={}), endpoint_of(server, origins, transport)
    count = skill_for(server, endpoint, "count")
    with ThreadPoolExecutor() as pool:
        asking, messages, label = beside_another_call(server, endpoint, pool, session, session)
        question = next(messages)
        eventually(lambda: server.agent.call(count, {"label": label}).json()["data"].get("finished"))
        session.answer(question, accepted(name="Lin"))
        assert next(messages)["result"]["structuredContent"] == {"done": True}
        assert asking.result()["content"][0]["text"] == "Hello, Lin."


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_question_that_names_no_call_never_goes_to_another_client(server, origins, transport):
    asker, other = (McpSession(server.agent, elicitation={}) for _ in range(2))
    with ThreadPoolExecutor() as pool:
        asking, messages, _ = beside_another_call(server, endpoint_of(server, origins, transport), pool, asker, other)
        assert [message["result"]["structuredContent"] for message in messages] == [{"done": True}]
        assert asking.result()["isError"]


@pytest.mark.parametrize(("transport", "side_effect"), [("http", "sends_email"), ("stdio", "none")])
def test_a_tool_that_cannot_ask_in_a_session_is_called_without_one(server, origins, transport, side_effect):
    name = skill_for(server, endpoint_of(server, origins, transport), "confirm", side_effects=[side_effect])
    session = McpSession(server.agent, elicitation={})
    if side_effect != "none":
        assert (
            "If it did not take effect, call it again" in session.result("tools/call", name=name)["content"][0]["text"]
        )
    session.answer(next(messages := session.messages("tools/call", name=name)), accepted())
    assert next(messages)["result"]["content"][0]["text"] == "accept"


def test_a_session_that_all_callers_share_asks_nobody(server, origins):
    name = skill_for(server, endpoint_of(server, origins, "sse"), "greet", session="shared")
    result = McpSession(server.agent, elicitation={}).result("tools/call", name=name, arguments={"is_related": True})
    assert result["isError"]


def test_a_stream_that_the_sdk_closes_is_resumed(server, origins):
    name = skill_for(server, endpoint_of(server, origins, "http"), "hang_up", side_effects=["sends_email"])
    assert expect(server.agent.call(name, {"label": unique("work")}), 200)["data"] == {"started": 1}


def test_sessions_over_sse_are_kept_apart_and_bounded_in_number(own_server, origins):
    server = own_server(MCP_SESSIONS=2)
    name = skill_for(server, endpoint_of(server, origins, "sse"), "add")
    carts = [expect(server.agent.call(name, {"item": user}, user=user), 200)["data"]["cart"] for user in "abacab"]
    assert list(map("".join, carts)) == ["a", "b", "aa", "c", "aaa", "b"]
    assert server.deployment.running("up")[0].stop() == 0
    assert "Traceback" not in server.deployment.logs()


@pytest.mark.scaled
def test_another_worker_reaches_a_stream_with_its_state_progress_and_cancellation(own_server, upstream, origins):
    server = own_server(WORKER_CONCURRENCY=1, LEASE_SECONDS=2)
    workers = TwoWorkers(server, upstream)
    endpoint, label = endpoint_of(server, origins, "sse"), unique("work")
    add, count = (skill_for(server, endpoint, tool) for tool in ("add", "count"))
    slow = skill_for(server, endpoint, "work", timeout_ms=1500)

    def call(name, given):
        return server.agent.call(name, given, user="lin")

    workers.switch()
    expect(call(add, {"item": "one"}), 200)
    workers.switch()
    assert expect(call(slow, work("other", 2)), 200)["data"] == {"done": True}
    expect(call(slow, work(label, 60, reports=False)), 504, "TIMEOUT")
    eventually(lambda: call(count, {"label": label}).json()["data"] == {"started": 1, "cancelled": 1})
    assert expect(call(add, {"item": "two"}), 200)["data"] == {"cart": ["one", "two"]}
    # The first question opens the client's session in one worker, and the other worker runs the rest.
    conversation = converse(server, endpoint)
    next(conversation)
    workers.switch()
    list(conversation)
    workers.release()
    assert "Traceback" not in server.deployment.logs()
