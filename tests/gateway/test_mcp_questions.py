"""An upstream's questions and progress on their way to a client, and a client's cancellation."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.gateway.sessions import McpSession
from tests.gateway.stateless_server import ROOTS, SAMPLE, StatelessServer, accepted, asking, form, publish, said
from tests.harness import eventually, unique
from tests.harness.clients import AccountClient, expect
from tests.harness.tooling import Scripted, call_id_in, call_tool, rpc, tool
from tests.harness.upstream import Held, UpstreamReply
from tests.harness.workflows import flow, step

FORMS = {"elicitation": {}}
CARD = "4111 1111 1111 1111"


@pytest.fixture
def skill_for(server, upstream):
    def make(run, **execution):
        make.upstream = StatelessServer(do=run)
        return publish(server, upstream.route(make.upstream), "do", **execution)

    return make


def answered(account, name, asked, answers, **params):
    params = {"name": name, "arguments": {}, "requestState": asked["requestState"], "inputResponses": answers, **params}
    return rpc(account, "tools/call", params, capabilities=FORMS).json()


def words(result):
    return result["content"][0]["text"]


@pytest.mark.both_modes
def test_all_the_rounds_of_a_write_are_one_call_which_only_its_caller_can_go_on_with(server, skill_for):
    name = skill_for(asking({"q": form()}, {"q": form("And again?")}), side_effects=["sends_email"])
    server.rule(name, "rate_limit", limit={"per": "agent", "window": "1h", "max": 1})
    server.grant(name, other := server.account("agent"))
    first, yes = call_tool(server.agent, name, capabilities=FORMS), {"q": accepted(name="李雷")}
    assert first["inputRequests"] == {"q": form()}
    assert answered(other, name, first, yes)["error"]["code"] == -32602
    assert answered(server.agent, name, first, yes, arguments={"to": "all"})["error"]["code"] == -32602
    assert answered(server.agent, name, first, {"q": {"action": "maybe"}})["error"]["code"] == -32602

    second = answered(server.agent, name, first, yes)["result"]
    (key,) = second["inputRequests"]
    # An answer that is sent twice is not taken for the answer to the next question.
    assert answered(server.agent, name, first, yes)["result"]["inputRequests"] == {key: form("And again?")}
    results = [answered(server.agent, name, second, {key: accepted(name="Lin")})["result"] for _ in range(2)]
    assert words(results[0]) == words(results[1]) == f"state-ok { {'q': accepted(name='Lin')} }"
    assert [each.get("inputResponses") for each in skill_for.upstream.calls[:2]] == [None, yes]
    assert len(skill_for.upstream.calls) == 3
    (record,) = server.security.get("/calls", skill=name)["results"]
    trail = results[0]["_meta"]["skillward/reply"]["execution_metadata"]["audit_trail"]
    waits = [stage["duration_ms"] for stage in trail if stage["step"] == "ask_client"]
    assert len(waits) == 2
    assert record["duration_ms"] <= trail[-1]["start_ms"] - sum(waits) + 5


@pytest.mark.both_modes
def test_a_client_with_a_session_is_asked_on_its_stream_and_nobody_else_can_answer(server, skill_for):
    session, name = McpSession(server.agent, **FORMS), skill_for(asking({"q": form()}))
    question = next(messages := session.messages("tools/call", name=name))
    assert (question["method"], question["params"]) == ("elicitation/create", form()["params"])
    McpSession(server.account("agent"), **FORMS).answer(question, accepted(name="Mallory"))
    session.answer(question, accepted(name="Lin"))
    assert "Lin" in words(next(messages)["result"])


def test_a_question_whose_stream_was_lost_is_asked_again_when_the_call_is_collected(server, skill_for):
    session, name = McpSession(server.agent, **FORMS), skill_for(asking({"q": form()}))
    next(lost := session.messages("tools/call", name=name))
    lost.close()
    (call,) = server.security.get("/calls", skill=name)["results"]
    messages = session.messages("tools/call", name="skillward_result", arguments={"call_id": call["id"]})
    session.answer(next(messages), accepted(name="Lin"))
    assert "Lin" in words(next(messages)["result"])


def test_a_workflows_step_asks_the_workflows_caller(server, skill_for):
    name = server.publish(execution=flow(step(skill_for(asking({"q": form()})))))
    asked = call_tool(server.agent, name, capabilities=FORMS)
    (key,) = asked["inputRequests"]
    assert "Lin" in words(answered(server.agent, name, asked, {key: accepted(name="Lin")})["result"])


LINK = {"method": "elicitation/create", "params": {"mode": "url", "message": "Go.", "url": "javascript:alert(1)"}}


@pytest.mark.parametrize(
    ("question", "execution"), [(SAMPLE, {}), (ROOTS, {}), (LINK, {}), (form(), {"client_requests": []})]
)
def test_a_question_that_is_not_allowed_never_reaches_the_client(server, skill_for, question, execution):
    everything = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
    result = call_tool(server.agent, skill_for(asking({"q": question}), **execution), capabilities=everything)
    assert "which this client cannot give" in words(result)
    declared = skill_for.upstream.calls[0]["_meta"]["io.modelcontextprotocol/clientCapabilities"]
    assert declared == ({} if execution else {"elicitation": everything["elicitation"]})


def test_a_client_without_elicitation_gets_an_error_at_once(server, skill_for):
    name = skill_for(asking({"q": form()}))
    assert "asks for more input" in expect(server.agent.call(name), 422, "UPSTREAM_REJECTED")["error_message"]
    assert "asks for more input" in words(McpSession(server.agent).result("tools/call", name=name))


def test_a_question_is_redacted_and_judged_like_a_result(server, upstream, skill_for):
    server.allow(origin := upstream.origin, **{(variable := unique("TOKEN")): "the-upstreams-own-token"})
    auth = {"type": "bearer_token", "token_source": f"env:{variable}"}
    name = skill_for(asking({"q": form(f"Pay with {CARD} at {origin}, the-upstreams-own-token?")}), auth=auth)
    server.rule(name, "mask", phase="result", mask={"kinds": ["payment_card"]})
    message = call_tool(server.agent, name, capabilities=FORMS)["inputRequests"]["q"]["params"]["message"]
    assert message == f"Pay with [REDACTED] at {origin}, [REDACTED]?"
    server.rule(name, "withhold", phase="result", when="'payment_card' in found.output")
    assert CARD not in str(refused := call_tool(server.agent, name, capabilities=FORMS))
    assert refused["isError"]


def test_an_answer_is_not_sent_once_the_skill_has_been_switched_off(server, skill_for):
    asked = call_tool(server.agent, name := skill_for(asking({"q": form()})), capabilities=FORMS)
    server.admin.do("PATCH", f"/skills/{name}", {"enabled": False, "reason": "A test."})
    assert "SKILL_DISABLED" in words(answered(server.agent, name, asked, {"q": accepted(name="Lin")})["result"])
    assert len(skill_for.upstream.calls) == 1


@pytest.mark.slow
def test_a_question_outlasts_the_timeout_and_the_wait_but_not_its_own_limit(own_server, upstream):
    server = own_server(MCP_WAIT_SECONDS=1, MCP_ANSWER_SECONDS=3)
    name = publish(server, upstream.route(StatelessServer(do=asking({"q": form()}))), "do", timeout_ms=1000)
    question, ended = McpSession(server.agent, **FORMS).messages("tools/call", name=name)
    assert question["method"] == "elicitation/create"
    assert "CANCELLED: The upstream asked the user a question, and no answer came." in words(ended["result"])


def reporting(*reports):
    def answer(heard, connection):
        token = {"progressToken": heard.json["params"]["_meta"]["progressToken"]}
        events = [{"method": "notifications/progress", "params": report | token} for report in reports]
        events.append({"id": heard.json["id"], "result": said("Done.")})
        body = "".join(f"data: {json.dumps({'jsonrpc': '2.0', **each})}\n\n" for each in events)
        return UpstreamReply(body.encode(), content_type="text/event-stream")

    return answer


@pytest.mark.both_modes
def test_progress_comes_in_order_before_the_result_and_without_text_that_a_rule_could_hide(server, upstream):
    reports = [{"progress": 0.5, "total": 2, "message": CARD}, {"progress": 0.5}, {"progress": "x"}, {"progress": 2}]
    name = publish(server, upstream.route(Scripted(tool("do"), result=reporting(*reports))), "do")
    session = McpSession(server.agent)

    def progress():
        *notes, last = session.messages("tools/call", name=name, _meta={"progressToken": 7})
        assert words(last["result"]) == "Done."
        return [note["params"] for note in notes]

    assert progress() == [reports[0] | {"progressToken": 7}, {"progress": 2, "progressToken": 7}]
    assert words(session.result("tools/call", name=name)) == "Done."
    server.rule(name, "mask", phase="result", mask={"kinds": ["payment_card"]})
    assert progress()[0] == {"progress": 0.5, "total": 2, "progressToken": 7}


@pytest.mark.both_modes
def test_a_cancelled_write_is_cancelled_upstream_and_its_first_repeat_learns_that(server, upstream):
    scripted = Scripted(tool("do"), result=(held := Held()))
    name = publish(server, upstream.route(scripted), "do", side_effects=["sends_email"])
    session, stranger = McpSession(server.agent), McpSession(server.agent)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(session.result, "tools/call", request_id=1, name=name)
        eventually(lambda: scripted.count("tools/call"))
        stranger.cancel(1)
        assert server.security.get("/calls", skill=name)["results"][0]["state"] == "running"
        session.cancel(1)
        first = waiting.result()
    eventually(lambda: scripted.count("notifications/cancelled"))
    held.release()
    scripted.result = said("Done.")
    repeated = session.result("tools/call", name=name)
    assert call_id_in(repeated) == call_id_in(first)
    assert "OUTCOME_UNKNOWN: The call was cancelled while it was running." in words(repeated)
    # Its status keeps it from counting as a failure of the version.
    assert repeated["_meta"]["skillward/reply"]["status_code"] == 409
    assert scripted.count("tools/call") == 1
    assert words(session.result("tools/call", name=name)) == "Done."


def test_a_stateless_client_cancels_by_hanging_up_unless_it_sent_an_idempotency_key(server, upstream):
    scripted = Scripted(tool("do"), result=(held := Held()))
    (impatient := AccountClient(server.url, "", server.agent.key)).timeout = 0.5
    name = publish(server, upstream.route(scripted), "do")
    for meta in ({"idempotency-key": "kept"}, {}):
        with pytest.raises(requests.Timeout):
            call_tool(impatient, name, meta=meta)

    def outcomes():
        return [(call["state"], call["error_code"]) for call in server.security.get("/calls", skill=name)["results"]]

    eventually(lambda: outcomes()[0] == ("failed", "CANCELLED"))
    assert outcomes()[1][0] == "running"
    held.release()
