"""Workflows that stop for an approval, lose their worker, or fill it."""

import pytest

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, expect, id_of
from tests.harness.commands import ROOT
from tests.harness.upstream import Held, UpstreamReply
from tests.harness.workflows import flow, reader, step, steps_in, writer
from tests.inbox.test_approvals import decide

DEMO = ROOT / "governance/demo/skills"


def waiting(server, part):
    return eventually(lambda: server.security.get("/calls", skill=part.name, state="awaiting_approval")["results"])[0]


@pytest.mark.slow
def test_the_demos_workflow_sends_one_message_though_its_worker_is_killed_between_its_steps(own_server, upstream):
    server, other_mail = own_server(LEASE_SECONDS=2), Held(UpstreamReply({"message_id": "other"}))
    api = upstream.route(
        other_mail, UpstreamReply({"place": "杭州", "days_left": 2}), UpstreamReply({"message_id": "m1"})
    )
    server.allow(upstream.origin, DEMO_URL=api.url, DEMO_TOKEN="demo-token")
    for path in (DEMO / "track_parcel.skill.yaml", DEMO / "send_email.skill.yaml", *DEMO.glob("workflows/*")):
        assert server.cli(server.author, "register", path).returncode == 0
        server.force(name := path.name.partition(".")[0])
        server.grant(name)
    # Another message holds the only slot, which keeps the workflow between its steps.
    server.override("send_email", max_concurrency=1, **LONG_TIMEOUT)
    server.agent.call_async("send_email", {"to": "other@example.com", "subject": "Hi", "text": "Hi"})
    eventually(lambda: api.heard)
    call_id = server.agent.call_async("parcel_to_email", {"number": "SF123456", "to": "lin@example.com"}, context="it")
    eventually(lambda: server.admin.get("/calls", context_id="it", skill="send_email")["results"])
    assert [heard.rest for heard in api.heard] == ["/email", "/parcels/track"]
    server.deployment.kill_and_restart("up", "worker")

    reply = expect(server.agent.collect(call_id), 200)
    assert (reply["data"], steps_in(reply)) == ({"place": "杭州", "message_id": "m1"}, ["ok", "ok"])
    assert [(heard.rest, heard.json.get("text")) for heard in api.heard[1:]] == [
        ("/parcels/track", None),
        ("/email", "包裹已到 杭州，还有 2 天送达。"),
    ]


@pytest.mark.slow
@pytest.mark.both_modes
def test_after_a_workers_death_no_write_is_repeated_whether_it_finished_or_not(own_server, upstream):
    server = own_server(LEASE_SECONDS=2)
    sent, slow, last = (
        writer(server, upstream),
        reader(server, upstream, Held(), {}, execution=LONG_TIMEOUT),
        writer(server, upstream),
    )
    inner = server.publish(execution=flow(sent.step(), slow.step()))
    finished = server.agent.call_async(server.publish(execution=flow(step(inner), last.step())))
    in_flight, never = writer(server, upstream, Held(), execution=LONG_TIMEOUT), writer(server, upstream)
    in_doubt = server.agent.call_async(server.publish(execution=flow(in_flight.step(), never.step())))
    eventually(lambda: slow.heard and in_flight.heard)
    server.deployment.kill_and_restart("up", "worker")

    expect(server.agent.collect(finished), 200)
    assert in_flight.name in expect(server.agent.collect(in_doubt), 502, "OUTCOME_UNKNOWN")["error_message"]
    assert [len(part.heard) for part in (sent, slow, last, in_flight, never)] == [1, 2, 1, 1, 0]


@pytest.mark.both_modes
def test_it_waits_for_each_approval_and_repeats_no_step(server, upstream):
    first, second, third = writer(server, upstream, {"id": 7}), writer(server, upstream), writer(server, upstream)
    server.rule([second.name, third.name], "require_approval")
    inner = server.publish(execution=flow(third.step()))
    name = server.publish(execution=flow(first.step("first"), second.step(id="{{ $.first.id }}"), step(inner)))
    held = expect(server.agent.call(name), 202)
    assert (held["execution_metadata"]["state"], steps_in(held)[:2]) == ("awaiting_approval", ["ok", "waiting"])
    assert server.owner.get(f"/calls/{waiting(server, second)['id']}")["input"] == {"id": 7}
    expect(decide(server.owner, id_of(held)), 200)

    later = waiting(server, third)
    assert (len(second.heard), third.heard) == (1, [])
    eventually(lambda: server.owner.get(f"/calls/{id_of(held)}")["state"] == "awaiting_approval")
    # A second press of the same button must not approve what its presser has not seen.
    expect(decide(server.owner, id_of(held)), 409, "STALE")
    expect(decide(server.owner, later["id"]), 200)
    assert steps_in(expect(server.agent.collect(id_of(held)), 200)) == ["ok"] * 3
    assert [len(part.heard) for part in (first, second, third)] == [1, 1, 1]


@pytest.mark.both_modes
def test_a_rejected_step_ends_the_workflow_and_a_cancelled_workflow_its_step(server, upstream):
    first, second = writer(server, upstream), writer(server, upstream)
    server.rule(second.name, "require_approval")
    rejected = id_of(expect(server.agent.call(server.publish(execution=flow(first.step(), second.step()))), 202))
    expect(decide(server.security, waiting(server, second)["id"], "reject", comment="Not today."), 200)
    said = expect(server.agent.collect(rejected), 403, "APPROVAL_DENIED")["error_message"]
    assert ("Not today." in said, f"taken effect: step 1 ({first.name})" in said) == (True, True)

    cancelled = id_of(expect(server.agent.call(server.publish(execution=flow(second.step()))), 202))
    its_step = waiting(server, second)["id"]
    expect(server.agent.cancel(cancelled), 200)
    eventually(lambda: server.security.get(f"/calls/{its_step}")["ended_at"])
    expect(decide(server.security, its_step), 409, "STALE")
    assert second.heard == []


@pytest.mark.slow
def test_more_workflows_than_a_worker_holds_all_finish(own_server, upstream):
    server = own_server(WORKER_CONCURRENCY=2)
    part = reader(server, upstream, execution={"max_concurrency": 1})
    inner = server.publish(execution=flow(part.step(), part.step(), max_concurrency=1))
    name = server.publish(execution=flow(step(inner), step(inner), step("calculate", expression="1 + 1")))
    server.grant("calculate")
    assert server.agent.at_once(12, lambda agent: agent.call(name).status_code) == [200] * 12
    assert len(part.heard) == 48


@pytest.mark.slow
@pytest.mark.both_modes
def test_a_steps_real_result_is_kept_only_until_its_workflow_ends(own_server, upstream):
    server = own_server(LEASE_SECONDS=2)
    first, second = writer(server, upstream), writer(server, upstream)
    server.rule(second.name, "require_approval")
    name = server.publish(execution=flow(first.step(), second.step()))
    ending, _waiting = (id_of(expect(server.agent.call(name, {}, key=key), 202)) for key in "ab")

    def kept():
        return server.deployment.sql("SELECT COUNT(*) FROM skills_app_stepresult")[0][0]

    eventually(lambda: kept() == 2)
    server.owner.do("POST", f"/calls/{ending}/decision", {"decision": "approve"})
    expect(server.agent.collect(ending), 200)
    eventually(lambda: kept() == 1)
