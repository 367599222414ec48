"""Calls that wait for a person."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import unique
from tests.harness.clients import DRY_RUN, expect, id_of, reading, writing


class HeldSkill:
    def __init__(self, server, upstream, **fields):
        self.server, self.route = server, upstream.route()
        self.name = server.publish(execution=writing(self.route.url), **fields)
        server.rule(self.name, "require_approval")

    def hold(self, given=None, agent=None, **options):
        response = (agent or self.server.agent).call(self.name, given, **options)
        reply = expect(response, 202)
        assert reply["execution_metadata"]["state"] == "awaiting_approval"
        assert response.headers["Location"] == f"/calls/{id_of(reply)}"
        return id_of(reply)


def decide(account, call_id, decision="approve", **fields):
    return account.api("POST", f"/calls/{call_id}/decision", {"decision": decision, **fields})


@pytest.mark.both_modes
def test_an_approved_call_runs_once_with_exactly_its_arguments(gateway, upstream):
    skill, given = HeldSkill(gateway, upstream), {"to": "李雷", "password": "hunter2hunter2", "amount": 0.1}
    call_id = skill.hold(given, key=skill.name)
    expect(gateway.agent.call(skill.name, given, key=skill.name), 409, "IN_PROGRESS")
    expect(gateway.agent.call(skill.name, given | {"amount": 9}, key=skill.name), 422)
    assert gateway.owner.get(f"/calls/{call_id}")["input"] == given | {"password": "[REDACTED]"}
    assert (gateway.author.get(f"/calls/{call_id}")["input"], skill.route.heard) == (None, [])
    decided = gateway.owner.at_once(8, lambda owner: decide(owner, call_id, comment="Checked.").status_code)
    assert sorted(decided) == [200] + [409] * 7
    expect(gateway.agent.collect(call_id), 200)
    assert [heard.json for heard in skill.route.heard] == [given]
    record = gateway.owner.get(f"/calls/{call_id}")
    assert (record["decided_by"], record["input"]) == (gateway.owner.name, None)
    (event,) = gateway.security.get("/events", target=call_id)["results"]
    assert (event["action"], event["actor"], event["reason"]) == ("call.approved", gateway.owner.name, "Checked.")


@pytest.mark.both_modes
def test_a_rejected_or_cancelled_call_is_never_sent_and_is_refunded(server, upstream):
    skill = HeldSkill(server, upstream)
    server.budget(skill.name, 20)
    rejected, cancelled = (skill.hold({"price": 10}) for _ in range(2))
    expect(server.agent.call(skill.name, {"price": 1}), 429, "BUDGET_EXCEEDED")
    expect(decide(server.security, rejected, "reject", comment="Too dear."), 200)
    assert "Too dear." in expect(server.agent.collect(rejected), 403, "APPROVAL_DENIED")["error_message"]
    expect(server.agent.cancel(cancelled), 200)
    for call_id in (rejected, cancelled):
        expect(decide(server.security, call_id), 409, "STALE")
    skill.hold({"price": 20})
    assert skill.route.heard == []


@pytest.mark.parametrize("code", ["CONSENT_REQUIRED", "SKILL_NOT_FOUND", "SKILL_DISABLED"])
def test_an_approved_call_is_checked_again(server, upstream, code):
    skill, consent = (
        HeldSkill(server, upstream, security_requirements=[{"user_consent": "pay"}]),
        server.consent("u1", "pay"),
    )
    call_id = skill.hold(token=consent["token"])
    change = {
        "CONSENT_REQUIRED": ("DELETE", f"/consents/{consent['id']}"),
        "SKILL_NOT_FOUND": ("DELETE", f"/skills/{skill.name}/grants", {"account": server.agent.name, "right": "call"}),
        "SKILL_DISABLED": ("PATCH", f"/skills/{skill.name}", {"enabled": False}),
    }
    server.security.do(*change[code])
    expect(decide(server.security, call_id), 200)
    assert (server.agent.collect(call_id).json()["error"]["code"], skill.route.heard) == (code, [])


def test_nobody_approves_a_call_made_by_them_or_for_them(server, upstream):
    skill, user = HeldSkill(server, upstream), unique("user")
    server.grant(skill.name, server.admin)
    owner, own, for_owner = server.account("owner", user=user), skill.hold(agent=server.admin), skill.hold(user=user)
    expect(decide(server.admin, own), 403, "FORBIDDEN")
    expect(decide(owner, for_owner), 403, "FORBIDDEN")
    expect(decide(owner, for_owner, "reject"), 200)
    assert skill.route.heard == []
    expect(decide(owner, own), 200)
    expect(server.admin.collect(own), 200)


@pytest.mark.slow
def test_a_call_waits_through_a_restart_and_its_wait_is_not_its_duration(own_server, upstream):
    server = own_server()
    skill = HeldSkill(server, upstream, security_requirements=[{"data_retention": "0d"}])
    call_id = skill.hold({"text": "only in the working copy", "token": "abc"})
    server.deployment.sql("UPDATE skills_app_call SET created_at = %s", datetime.now(UTC) - timedelta(hours=20))
    server.deployment.kill_and_restart()
    assert server.owner.get(f"/calls/{call_id}")["input"] == {"text": "only in the working copy", "token": "[REDACTED]"}
    assert b"only in the working copy" not in server.deployment.stored_bytes()
    expect(decide(server.owner, call_id), 200)
    assert expect(server.agent.collect(call_id), 200)["execution_metadata"]["duration_ms"] < 3_600_000


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_call_that_nobody_decides_is_denied(own_server, upstream):
    server = own_server(APPROVAL_SECONDS=1)
    skill = HeldSkill(server, upstream)
    server.budget(skill.name, 10)
    call_id = skill.hold({"price": 10})
    assert "Nobody approved" in expect(server.agent.collect(call_id), 403, "APPROVAL_DENIED")["error_message"]
    expect(decide(server.security, call_id), 409, "STALE")
    skill.hold({"price": 10})
    assert skill.route.heard == []


def test_a_dry_run_says_that_approval_is_needed_and_asks_nobody(server, upstream):
    skill = HeldSkill(server, upstream)
    assert expect(server.agent.call(skill.name, headers=DRY_RUN), 200)["execution_metadata"]["needs_approval"] is True
    assert server.security.get("/calls", skill=skill.name, state="awaiting_approval")["results"] == []


def test_an_open_breaker_gives_no_cached_result_before_approval(gateway, upstream):
    name = gateway.publish(execution=reading(upstream.route().url, fallback_strategy="return_cached"))
    expect(gateway.agent.call(name), 200)
    gateway.rule(name, "require_approval")
    gateway.breaker(name, "open")
    call_id = id_of(expect(gateway.agent.call(name), 202))
    expect(decide(gateway.owner, call_id), 200)
    assert expect(gateway.agent.collect(call_id), 200)["execution_metadata"]["degraded"] is True
