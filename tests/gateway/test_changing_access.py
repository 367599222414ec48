"""What an agent meets when its user's consents, its grants or its key change while it runs."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import AccountClient, expect, id_of, writing
from tests.harness.tooling import call_id_in, call_tool, rpc, tool_names


def said(result):
    return result["content"][0]["text"]


def tokens(*consents):
    return ", ".join(consent["token"] for consent in consents)


@pytest.fixture(scope="module")
def skills(shared_server):
    """Returns skills that need the scope mail, the scope calendar, both, and neither."""
    needs = (["mail"], ["calendar"], ["mail", "calendar"], [])
    return [shared_server.publish(security_requirements=[{"user_consent": s} for s in scopes]) for scopes in needs]


def agent_for(server, skills, **fields):
    agent = server.account("agent", **fields)
    server.admin.do("POST", "/grants", {"account": agent.name, "skills": skills})
    return agent


def test_a_request_takes_several_tokens_of_one_user(server, skills):
    mail, calendar, other = server.consent("u1", "mail"), server.consent("u1", "calendar"), server.consent("u2", "x")
    agent, both = server.agent, tokens(mail, calendar, mail) + ","
    records = [server.record(agent.call(name, token=both)) for name in skills[:3]]
    assert [(record["status_code"], record["user"]) for record in records] == [(200, "u1")] * 3
    assert [record["consent_ids"] for record in records] == [
        [mail["id"]],
        [calendar["id"]],
        [mail["id"], calendar["id"]],
    ]
    assert not call_tool(agent, skills[2], meta={"consent-token": both})["isError"]
    for token, cause in (
        (tokens(mail, other), "different users"),
        (f"{mail['token']},{calendar['token'][:-1]}", "number 2 is not"),
        (",".join([mail["token"], *map(str, range(50))]), "at most 50"),
    ):
        assert cause in expect(agent.call(skills[0], token=token), 403, "CONSENT_REQUIRED")["error_message"]

    server.issuer.do("DELETE", f"/consents/{calendar['id']}")
    assert [agent.call(name, token=both).status_code for name in skills] == [200, 403, 403, 200]
    assert (
        agent.call(skills[2], token=both)
        .json()["error_message"]
        .endswith("revoked. It needs the user's consent to: calendar.")
    )
    expect(agent.request("GET", f"/calls/{records[0]['id']}", headers={"X-User-Consent-Token": both}), 200)
    expect(agent.call(skills[3], token=calendar["token"]), 403, "CONSENT_REQUIRED")


@pytest.mark.parametrize("user_source", ["header", "token"])
def test_a_revoked_consent_takes_only_its_tools_out_of_the_list(server, skills, user_source):
    agent = agent_for(server, skills, user_source=user_source)
    mail, calendar = (server.consent("u1", scope, agent=agent) for scope in ("mail", "calendar"))
    sent = {"headers": {"X-User-Consent-Token": tokens(mail, calendar)}}
    for consent, left in ((mail, {skills[1], skills[3]}), (calendar, {skills[3]})):
        server.issuer.do("DELETE", f"/consents/{consent['id']}")
        assert set(tool_names(agent, **sent)) == {*left, "skillward_result"}
    found = call_tool(agent, "skillward_find", {"query": "skill"}, query="?mode=search", **sent)["structuredContent"]
    assert [skill["name"] for skill in found["skills"]] == [skills[3]]
    refusal = said(call_tool(agent, skills[0], **sent))
    assert ("revoked" in refusal, "/consents?agent=" in refusal, "GET " in refusal) == (True, True, False)
    # A consent that has ended no longer proves who the user is, which matters only to an agent that must prove it.
    assert call_tool(agent, skills[3], **sent)["isError"] == (user_source == "token")
    assert "error" in rpc(agent, "tools/list", headers={"X-User-Consent-Token": "forged"}).json()


def test_a_revoked_grant_looks_like_a_name_that_never_existed(server):
    agent, name = server.account("agent"), unique("skill")
    never_existed = call_tool(agent, name)
    server.grant(server.publish(name), agent)
    assert not call_tool(agent, name)["isError"]
    server.admin.do("DELETE", f"/skills/{name}/grants", {"account": agent.name, "right": "call"})
    revoked = call_tool(agent, name)
    assert (revoked["isError"], revoked["content"]) == (True, never_existed["content"])


@pytest.mark.parametrize("change", ["revoked", "deactivated", pytest.param("expired", marks=pytest.mark.slow)])
def test_a_held_call_whose_key_has_ended_says_so_to_the_next_key(server, upstream, change):
    route = upstream.route()
    server.rule(name := server.publish(execution=writing(route.url)), "require_approval")
    agent = agent_for(server, [name])
    account = f"/accounts/{agent.name}"
    soon = {"expires_at": (datetime.now(UTC) + timedelta(seconds=5)).isoformat()}
    key = server.admin.do("POST", f"{account}/keys", soon if change == "expired" else {})
    old = AccountClient(server.url, agent.name, key["key"])
    call_id = id_of(expect(old.call(name), 202))
    if change == "revoked":
        server.admin.do("DELETE", f"{account}/keys/{key['id']}")
    elif change == "deactivated":
        server.admin.do("PATCH", account, {"active": False})
    eventually(lambda: old.request("GET", "/skills").status_code == 401)
    server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
    eventually(lambda: server.security.get(f"/calls/{call_id}")["ended_at"])
    server.admin.do("PATCH", account, {"active": True})
    new = AccountClient(server.url, agent.name, server.admin.do("POST", f"{account}/keys", {})["key"])
    assert change in expect(new.collect(call_id), 403, "FORBIDDEN")["error_message"]
    assert route.heard == []


def test_a_workflow_gives_its_held_steps_reason_and_stops_when_its_key_is_revoked(server, upstream):
    route = upstream.route()
    step = server.publish(execution=writing(route.url))
    server.rule(step, "require_approval", message="Finance checks each refund.")
    name = server.publish(execution={"method": "workflow", "steps": [{"skill_id": step}]})
    agent = agent_for(server, [name, step])
    key = server.admin.do("POST", f"/accounts/{agent.name}/keys", {})
    held = call_tool(AccountClient(server.url, agent.name, key["key"]), name)
    assert "Finance checks each refund." in said(held)
    server.admin.do("DELETE", f"/accounts/{agent.name}/keys/{key['id']}")
    (waiting,) = server.security.get("/calls", parent_id=call_id_in(held))["results"]
    server.owner.do("POST", f"/calls/{waiting['id']}/decision", {"decision": "approve"})
    assert "was revoked" in expect(agent.collect(call_id_in(held)), 403, "FORBIDDEN")["error_message"]
    assert route.heard == []
