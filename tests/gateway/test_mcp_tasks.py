"""Long and held calls as MCP tasks, and the links at which a user consents, connects or confirms."""

import pytest

from tests.connections.providers import FakeProvider, own_agent
from tests.gateway.sessions import McpSession
from tests.gateway.stateless_server import (
    TASKS,
    StatelessServer,
    UpstreamTask,
    accepted,
    asking,
    form,
    missing,
    publish,
)
from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT
from tests.harness.tooling import Scripted, call_id_in, call_tool, rpc
from tests.harness.upstream import Held
from tests.harness.workflows import flow, reader, step, writer
from tests.people.accounts import person_of

LINKS = {"elicitation": {"url": {}}}
OPENED = {"action": "accept"}


def task_rpc(account, action, task, capabilities=TASKS, **params):
    params = {"taskId": task["taskId"], **params}
    body = rpc(account, f"tasks/{action}", params, capabilities=capabilities).json()
    return body.get("result") or body


def ended(account, task):
    return eventually(lambda: (now := task_rpc(account, "get", task))["status"] != "working" and now)


def approve(account, call_id, **fields):
    account.do("POST", f"/calls/{call_id}/decision", {"decision": "approve", **fields})


def test_a_long_call_of_any_method_is_a_task_that_only_its_agent_can_read(server, upstream):
    name = reader(server, upstream, held := Held(), execution=LONG_TIMEOUT).name
    task = call_tool(server.agent, name, capabilities=TASKS)
    assert (task["resultType"], task_rpc(server.agent, "get", task)["status"]) == ("task", "working")
    for action in ("get", "update", "cancel"):
        assert task_rpc(server.account("agent"), action, task)["error"]["code"] == -32602
    held.release()
    result = ended(server.agent, task)["result"]
    assert (result["structuredContent"], call_id_in(result)) == ({"ok": True}, task["taskId"])


def test_a_held_call_is_one_task_until_it_is_approved_or_cancelled(server, upstream):
    server.rule((part := writer(server, upstream)).name, "require_approval")
    first, again, other = (
        call_tool(server.agent, part.name, {}, capabilities=TASKS, meta={"user-id": u}) for u in "aab"
    )
    assert first["taskId"] == again["taskId"]
    assert f"/me/calls/{first['taskId']}" in task_rpc(server.agent, "get", first)["statusMessage"]
    task_rpc(server.agent, "cancel", other)
    approve(server.security, first["taskId"])
    assert [ended(server.agent, task)["status"] for task in (first, other)] == ["completed", "cancelled"]
    assert len(part.heard) == 1


@pytest.mark.both_modes
def test_cancelling_a_task_cancels_the_upstreams(server, upstream):
    name = publish(server, upstream.route(StatelessServer(do=lambda _: running)), "do")
    running = UpstreamTask(60)
    task_rpc(server.agent, "cancel", task := call_tool(server.agent, name, capabilities=TASKS))
    assert ended(server.agent, task)["status"] == "cancelled"
    eventually(lambda: running.is_cancelled)


def test_a_tool_that_runs_only_as_a_task_is_called_without_a_session(server, upstream):
    in_session = Scripted(result=missing(TASKS))
    stateless = StatelessServer(do=lambda _: UpstreamTask())
    route = upstream.route(lambda heard, _: stateless if "Mcp-Method" in heard.headers else in_session)
    task = call_tool(server.agent, publish(server, route, "do", side_effects=["sends_email"]), capabilities=TASKS)
    assert "Done" in ended(server.agent, task)["result"]["content"][0]["text"]
    assert in_session.count("tools/call") == 1


def test_an_earlier_client_gets_a_task_when_it_asks_for_one(server, upstream):
    session = McpSession(server.agent, elicitation={})
    name = publish(server, upstream.route(StatelessServer(do=asking({"q": form()}))), "do")
    assert session.capabilities["tasks"]["requests"] == {"tools": {"call": {}}}
    task, unwanted = ({"taskId": session.result("tools/call", name=name, task={})["task"]["taskId"]} for _ in range(2))
    eventually(lambda: session.result("tasks/get", **task)["status"] == "input_required")
    session.answer(next(messages := session.messages("tasks/result", **task)), accepted(name="Lin"))
    result = next(messages)["result"]
    assert "Lin" in result["content"][0]["text"]
    assert result["_meta"]["io.modelcontextprotocol/related-task"] == task
    assert session.result("tasks/cancel", **task)["error"]["code"] == -32602
    assert session.result("tasks/cancel", **unwanted)["status"] == "cancelled"
    assert "no skill named" in session.result("tools/call", name="missing", task={})["error"]["message"]


def retried(account, name, asked, answer, **options):
    params = {"name": name, "arguments": {}, "inputResponses": dict.fromkeys(asked["inputRequests"], answer)}
    params |= {"requestState": asked["requestState"]} if "requestState" in asked else {}
    return rpc(account, "tools/call", params, capabilities=LINKS, **options).json()["result"]


def link_in(asked):
    (question,) = asked["inputRequests"].values()
    assert question["params"]["mode"] == "url"
    return question["params"]


def test_a_confirmation_is_a_link_and_opening_it_confirms_nothing(server, upstream):
    part, person = writer(server, upstream), person_of(server)
    server.rule(part.name, "require_approval", approvers=["user"])
    for_user = {"meta": {"user-id": person.user}}
    asked = call_tool(server.agent, part.name, capabilities=LINKS, **for_user)
    declined = retried(server.agent, part.name, asked, {"action": "decline"}, **for_user)
    assert link_in(asked)["url"] == f"{server.url}/me/calls/{call_id_in(declined)}"
    assert "pending" in declined["content"][0]["text"]

    session = McpSession(server.agent, **LINKS)
    meta = {"skillward/user-id": person.user, "skillward/context-id": "other"}
    question = next(messages := session.messages("tools/call", name=part.name, _meta=meta))
    session.answer(question, OPENED)
    assert part.heard == []
    approve(server.issuer, question["params"]["url"].rpartition("/")[2], user=person.user)
    assert next(messages)["result"]["structuredContent"] == {"ok": True}


def test_a_task_that_waits_for_its_user_offers_the_link_once(server, upstream):
    server.rule(name := writer(server, upstream).name, "require_approval", approvers=["user"])
    both = TASKS | LINKS
    task = call_tool(server.agent, name, capabilities=both, meta={"user-id": person_of(server).user})
    asked = task_rpc(server.agent, "get", task, both)
    assert (asked["status"], task["taskId"] in link_in(asked)["url"]) == ("input_required", True)
    task_rpc(server.agent, "update", task, both, inputResponses=dict.fromkeys(asked["inputRequests"], OPENED))
    assert task_rpc(server.agent, "get", task, both)["status"] == "working"


@pytest.mark.both_modes
def test_a_call_goes_through_once_its_user_has_consented_and_connected(server, upstream):
    provider = FakeProvider(server, upstream)
    part = provider.skill("repo")
    name = server.publish(execution=flow(step(part)), security_requirements=[{"user_consent": "code"}])
    agent = own_agent(server, name, part)
    assert "CONSENT_REQUIRED" in call_tool(agent, name, capabilities={"elicitation": {}})["content"][0]["text"]
    asked = call_tool(agent, name, capabilities=LINKS)
    assert link_in(asked)["url"].startswith(f"{server.url}/consents?")
    assert "CONSENT_REQUIRED" in retried(agent, name, asked, {"action": "decline"})["content"][0]["text"]

    def refusals():
        return len(server.security.get("/calls", skill=name)["results"])

    session = McpSession(agent, **LINKS)
    messages = session.messages("tools/call", name=name)
    # Each time, the user is still on the page when the call is tried again.
    session.answer(next(messages), OPENED)
    eventually(lambda: refusals() == 5)
    server.consent(agent.user, "code", agent=agent)
    session.answer(question := next(messages), OPENED)
    eventually(lambda: refusals() == 7)
    provider.connect(agent.user, "repo")
    assert question["params"]["url"].startswith(f"{server.url}/me/connections/{provider.name}?")
    assert agent.user in str(next(messages)["result"]["structuredContent"])


def test_a_link_is_described_in_its_users_language(server):
    server.admin.do("PUT", f"/users/{(user := unique('user'))}", {"language": "zh-Hans"})
    name = server.publish(security_requirements=[{"user_consent": "mail"}])
    asked = call_tool(server.agent, name, capabilities=LINKS, meta={"user-id": user})
    assert link_in(asked)["message"] == f"请打开此页面，给出 {name} 所需的授权。"
    # This agent must send the consent's token, so waiting for the consent would not help.
    again = retried(server.agent, name, asked, OPENED, meta={"user-id": user})
    assert "CONSENT_REQUIRED" in again["content"][0]["text"]


def test_the_links_of_an_upstreams_error_are_offered_too(server, upstream):
    link = {"mode": "url", "message": "Sign in first.", "url": "https://example.com/in", "elicitationId": "1"}
    answers = [{"content": []}, {"error": {"code": -32042, "message": "Sign in.", "data": {"elicitations": [link]}}}]
    name = publish(server, upstream.route(StatelessServer(do=lambda _: answers.pop())), "do")
    asked = call_tool(server.agent, name, capabilities=LINKS)
    assert link_in(asked) == {key: link[key] for key in ("mode", "message", "url")}
    assert not retried(server.agent, name, asked, OPENED)["isError"]
