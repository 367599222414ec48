"""Idempotency keys, cancelling, and settling a call whose outcome is unknown."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import eventually, free_port, unique
from tests.harness.clients import LONG_TIMEOUT, expect, id_of, reading, writing
from tests.harness.upstream import Held, Upstream, UpstreamReply, hang_up

pytestmark = pytest.mark.both_modes


@pytest.mark.parametrize("kind", [writing, reading])
def test_fifty_racing_requests_with_one_key_reach_the_upstream_once(gateway, upstream, kind):
    route, key = upstream.route(), unique("key")
    name = gateway.publish(execution=kind(route.url))
    replies = gateway.agent.at_once(50, lambda agent: agent.call(name, {"to": "a"}, key=key).json())
    assert {reply["error"] and reply["error"]["code"] for reply in replies} <= {None, "IN_PROGRESS"}
    (call_id,) = set(map(id_of, replies))
    assert [heard.headers["Idempotency-Key"] for heard in route.heard] == [call_id]
    assert [call["id"] for call in gateway.admin.get("/calls", skill=name)["results"]] == [call_id]


def test_a_retry_gets_in_progress_and_then_the_same_reply(server, upstream):
    held, key = Held(), unique("订单").encode()
    route = upstream.route(held)
    name = server.publish(execution=writing(route.url, **LONG_TIMEOUT))
    call_id = server.agent.call_async(name, {"a": 1, "b": "二"}, key=key)
    busy = server.agent.call(name, {"a": 1, "b": "二"}, key=key)
    expect(busy, 409, "IN_PROGRESS")
    assert (busy.headers["Location"], busy.headers["Retry-After"]) == (f"/calls/{call_id}", "1")
    held.release()
    first = expect(server.agent.collect(call_id), 200)
    again = server.agent.call(f"{name}/1.0.0", data='{ "b": "二", "a": 1 }'.encode(), key=key)
    assert (again.json(), again.headers["Idempotent-Replayed"], len(route.heard)) == (first, "true", 1)


def test_a_key_is_one_agents_and_for_one_skill_and_input(server, upstream):
    route, key, other = upstream.route(), unique("key"), server.account("agent")
    name, second = (server.publish(execution=writing(route.url)) for _ in range(2))
    server.grant(name, other)
    expect(server.agent.call(name, {"n": 1}, user="u1", key=key), 200)
    for skill, given in ((second, 1), (name, 2), (name, True)):
        expect(server.agent.call(skill, {"n": given}, user="u1", key=key), 422, "IDEMPOTENCY_MISMATCH")
    expect(other.call(name, {"n": 1}, user="u1", key=key), 200)
    assert len(route.heard) == 2


@pytest.mark.parametrize("key", ["", "k" * 256, b"\xff"])
def test_a_key_that_cannot_protect_the_call_is_refused(server, key):
    assert (
        "Idempotency-Key" in expect(server.agent.call(server.publish(), key=key), 400, "BAD_REQUEST")["error_message"]
    )


@pytest.mark.parametrize(
    "reply", [UpstreamReply(status=500), UpstreamReply(status=400), hang_up], ids=["500", "400", "reset"]
)
def test_a_failure_that_reached_the_upstream_is_replayed(server, upstream, reply):
    route = upstream.route(reply, UpstreamReply())
    name = server.publish(execution=writing(route.url))
    first, again = (server.agent.call(name, key=name) for _ in range(2))
    assert (first.ok, again.json(), len(route.heard)) == (False, first.json(), 1)


def test_a_replay_is_not_hidden_behind_a_refusal(server, upstream):
    name = server.publish(execution=writing(upstream.route().url))
    first = expect(server.agent.call(name, key=name), 200)
    server.breaker(name, "open")
    assert server.agent.call(name, key=name).json() == first
    server.admin.do("PATCH", f"/skills/{name}", {"enabled": False})
    assert server.agent.call(name, key=name).json() == first


def test_a_dry_run_and_a_call_that_certainly_did_not_run_leave_the_key_free(server):
    port = free_port()
    origin = server.allow(f"http://127.0.0.1:{port}")["origin"]
    name = server.publish(input_schema={"type": "object", "required": ["to"]}, execution=writing(f"{origin}/send"))

    def send(**options):
        return server.agent.call(name, {"to": "a"}, key=name, **options)

    expect(send(headers={"X-Execution-Mode": "dry-run"}), 200)
    expect(server.agent.call(name, key=name), 400, "VALIDATION_FAILED")
    server.breaker(name, "open")
    expect(send(), 503, "CIRCUIT_OPEN")
    server.breaker(name, "closed")
    expect(send(), 502, "NETWORK_ERROR")
    with Upstream(port=port) as back:
        route = back.route(UpstreamReply(status=429), UpstreamReply(), name="send")
        expect(send(), 429, "RATE_LIMIT_EXCEEDED")
        server.agent.at_once(10, lambda agent: agent.call(name, {"to": "a"}, key=name))
        expect(send(), 200)
        assert len(route.heard) == 2


def test_a_key_outlasts_its_result_and_is_free_a_day_after_its_call_ended(server, upstream):
    route = upstream.route()
    name = server.publish(execution=writing(route.url))
    first = id_of(expect(server.agent.call(name, key=name), 200))

    def age(hours):
        ended = datetime.now(UTC) - timedelta(hours=hours)
        server.deployment.sql("UPDATE skills_app_call SET ended_at = %s WHERE skill_name = %s", ended, name)

    server.deployment.sql("DELETE FROM skills_app_callpayload WHERE call_id = %s", first.replace("-", ""))
    age(23.9)
    expect(server.agent.call(name, key=name), 410, "RESULT_EXPIRED")
    age(24)
    assert id_of(expect(server.agent.call(name, key=name), 200)) != first
    assert len(route.heard) == 2


@pytest.fixture
def busy(server, upstream):
    """A write skill whose one slot is taken: its name, route, the running call, and what lets that end."""
    held = Held()
    route = upstream.route(held)
    name = server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
    running = server.agent.call_async(name)
    eventually(lambda: route.heard)
    yield name, route, running, held
    held.release()


def test_a_call_can_be_cancelled_until_it_starts(server, busy):
    name, route, running, held = busy
    queued = server.agent.call_async(name, key=name)
    expect(server.account("agent").cancel(queued), 404, "NOT_FOUND")
    expect(server.agent.cancel("nonsense"), 404, "NOT_FOUND")
    for _ in range(2):
        assert expect(server.agent.cancel(queued), 200)["execution_metadata"]["state"] == "cancelled"
    expect(server.agent.collect(queued), 409, "CANCELLED")
    expect(server.agent.cancel(running), 409, "IN_PROGRESS")

    held.release()
    expect(server.agent.collect(running), 200)
    expect(server.agent.cancel(running), 409, "STALE")
    sent_again = id_of(expect(server.agent.call(name, key=name), 200))
    assert [heard.headers["Idempotency-Key"] for heard in route.heard] == [running, sent_again]


def test_a_cancel_that_races_the_worker_tells_the_truth(server, upstream):
    route = upstream.route()
    name = server.publish(execution=writing(route.url, max_concurrency=2))

    def call_and_cancel(agent):
        call_id = agent.call_async(name)
        return call_id, agent.cancel(call_id).ok, agent.collect(call_id).status_code

    results = server.agent.at_once(30, call_and_cancel)
    assert {(cancelled, status) for _, cancelled, status in results} <= {(True, 409), (False, 200)}
    sent = sorted(heard.headers["Idempotency-Key"] for heard in route.heard)
    assert sent == sorted(call_id for call_id, cancelled, _ in results if not cancelled)


def test_the_kill_switch_stops_calls_that_are_already_queued(server, busy):
    name, route, _, _ = busy
    queued = [server.agent.call_async(name) for _ in range(5)]
    server.security.do("PATCH", f"/skills/{name}", {"enabled": False})
    for call_id in queued:
        expect(server.agent.collect(call_id), 410, "SKILL_DISABLED")
    assert len(route.heard) == 1


@pytest.mark.parametrize(("outcome", "status", "sent"), [("took_effect", 502, 1), ("no_effect", 200, 2)])
def test_settling_decides_whether_the_key_may_send_it_again(server, upstream, outcome, status, sent):
    route = upstream.route(hang_up, UpstreamReply())
    name = server.publish(execution=writing(route.url))
    call_id = id_of(expect(server.agent.call(name, {"to": "a"}, key=name), 502, "OUTCOME_UNKNOWN"))
    path = f"/calls/{call_id}"
    assert (server.owner.get(path)["input"], server.author.get(path)["input"]) == ({"to": "a"}, None)

    assert server.owner.do("POST", f"{path}/settlement", {"outcome": outcome})["settlement"] == outcome
    expect(server.security.api("POST", f"{path}/settlement", {"outcome": "no_effect"}), 409, "STALE")
    assert server.owner.get(path)["input"] is None
    assert server.agent.collect(call_id).json()["execution_metadata"]["settlement"] == outcome
    assert (server.agent.call(name, {"to": "a"}, key=name).status_code, len(route.heard)) == (status, sent)


def test_only_an_unknown_outcome_can_be_settled(server):
    call_id = id_of(expect(server.agent.call(server.publish()), 200))
    expect(server.security.api("POST", f"/calls/{call_id}/settlement", {"outcome": "no_effect"}), 409, "STALE")
