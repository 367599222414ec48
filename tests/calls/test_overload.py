"""Bounds on what waits and runs, and that one skill leaves room for the others."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, AccountClient, expect, id_of, reading, writing
from tests.harness.upstream import Counting, Held, Upstream, UpstreamReply
from tests.harness.workflows import flow, step


@pytest.mark.both_modes
def test_a_version_never_has_more_calls_at_once_than_its_limit(gateway, upstream):
    counting = Counting(2)
    name = gateway.publish(execution=reading(upstream.route(counting).url, max_concurrency=2, **LONG_TIMEOUT))
    assert gateway.agent.at_once(12, lambda agent: agent.call(name).status_code) == [200] * 12
    assert counting.peak == 2


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_destinations_limit_holds_across_skills_and_workers(own_server):
    server, counting = own_server(), Counting(3)
    if server.deployment.postgres:
        server.deployment.launch("worker").until_ready()
    with Upstream() as limited:
        server.admin.do("POST", "/destinations", {"origin": limited.origin, "max_concurrency": 3})
        names = [server.publish(execution=writing(limited.route(counting).url, **LONG_TIMEOUT)) for _ in range(3)]
        calls = [server.agent.call_async(name) for name in names * 8]
        assert [server.agent.collect(call_id).status_code for call_id in calls] == [200] * 24
    assert counting.peak == 3


@pytest.mark.both_modes
def test_raising_the_limit_starts_calls_that_are_waiting(server, upstream):
    held = Held()
    route = upstream.route(held)
    name = server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
    calls = [server.agent.call_async(name) for _ in range(4)]
    server.override(name, max_concurrency=3)
    eventually(lambda: len(route.heard) == 3)
    assert [server.admin.get(f"/calls/{call_id}")["state"] for call_id in calls] == ["running"] * 3 + ["queued"]
    held.release()
    expect(server.agent.collect(calls[-1]), 200)


@pytest.mark.parametrize("inline", ["false", "true"])
@pytest.mark.slow
def test_a_call_that_gets_no_slot_is_throttled_and_never_sent(own_server, upstream, inline):
    server, held = own_server(SLOT_WAIT_SECONDS=1, INLINE_READS=inline), Held()
    route = upstream.route(held)
    name = server.publish(execution=reading(route.url, max_concurrency=1, **LONG_TIMEOUT))
    running = server.agent.call_async(name)
    eventually(lambda: route.heard)
    for reply in [*server.agent.at_once(5, lambda agent: agent.call(name)), server.agent.call(name, key="again")]:
        assert expect(reply, 429, "THROTTLED")["error"]["retryable"] is True
        assert reply.headers["Retry-After"] == "1"
    held.release()
    expect(server.agent.collect(running), 200)
    expect(server.agent.call(name, key="again"), 200)
    assert len(route.heard) == 2


@pytest.mark.slow
@pytest.mark.both_modes
def test_a_dead_workers_slot_comes_free(own_server, upstream):
    server, route = own_server(LEASE_SECONDS=2), upstream.route(Held(), UpstreamReply())
    name = server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
    _, waiting = (server.agent.call_async(name) for _ in range(2))
    eventually(lambda: route.heard)
    server.deployment.kill_and_restart("up", "worker")
    expect(server.agent.collect(waiting), 200)


@pytest.mark.slow
def test_a_fallback_needs_no_room_that_its_parent_holds(own_server):
    server = own_server(WORKER_CONCURRENCY=1)
    with Upstream() as limited:
        server.admin.do("POST", "/destinations", {"origin": limited.origin, "max_concurrency": 1})
        spare = {"skill": server.publish(execution=reading(limited.route().url))}
        name = server.publish(execution=reading(limited.route(UpstreamReply(status=500)).url, fallback_strategy=spare))
        assert server.agent.at_once(4, lambda agent: agent.call(name).status_code) == [200] * 4


@pytest.mark.both_modes
def test_a_slow_skill_fills_its_share_and_starves_no_other(own_server, upstream):
    server, held = own_server(WORKER_CONCURRENCY=8, MAX_BACKLOG=40), Held()
    route = upstream.route(held)
    slow, quick = (server.publish(execution=writing(each.url, **LONG_TIMEOUT)) for each in (route, upstream.route()))
    replies = [server.agent.call(slow, key=str(n), headers={"Prefer": "respond-async"}) for n in range(30)]
    accepted = [id_of(reply.json()) for reply in replies if reply.status_code == 202]
    assert len(accepted) == 20
    assert expect(replies[-1], 503, "UNAVAILABLE")["error"]["retryable"] is True
    assert replies[-1].headers["Retry-After"] == "2"
    assert [server.agent.call(quick).status_code for _ in range(30)] == [200] * 30
    eventually(lambda: len(route.heard) >= 4)
    assert len(route.heard) == 4

    held.release()
    assert [server.agent.collect(call_id).status_code for call_id in accepted] == [200] * 20
    assert len(route.heard) == 20
    eventually(lambda: server.agent.call(slow, key="29").status_code == 200)


@pytest.mark.slow
def test_only_so_many_callers_wait_for_one_skill(own_server, upstream):
    server, held = own_server(MAX_WAITING=4), Held()
    route = upstream.route(held)
    slow, quick = server.publish(execution=reading(route.url, **LONG_TIMEOUT)), server.publish()
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(AccountClient(server.url, "", server.agent.key).call, slow) for _ in range(2)]
        eventually(lambda: len(route.heard) == 2)
        expect(server.agent.call(slow), 503, "UNAVAILABLE")
        expect(server.agent.call(quick), 200)
        poll = server.agent.collect(server.agent.call_async(slow))
        assert (poll.status_code, poll.headers["Retry-After"]) == (202, "1")
        held.release()
        assert [each.result().status_code for each in waiting] == [200, 200]
    expect(server.agent.call(slow), 200)


@pytest.mark.scaled
def test_the_oldest_call_gets_the_next_slot_even_if_messages_arrive_out_of_order(own_server, upstream):
    server, held = own_server(), Held()
    deployment, route = server.deployment, upstream.route(held)
    name = server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
    deployment.running("worker")[0].stop()
    calls, broker = [], deployment.redis.client
    for number in range(4):
        calls.append(server.agent.call_async(name, {"number": number}))
        eventually(lambda: broker.llen("skillward:calls") == len(calls))
    broker.lpush("skillward:calls", *broker.lpop("skillward:calls", 4))
    deployment.launch("worker")
    eventually(lambda: route.heard and deployment.sql("SELECT 1 FROM skills_app_process WHERE running = 4"))
    held.release()
    assert [server.agent.collect(call_id).status_code for call_id in calls] == [200] * 4
    _, *later = (each.json["number"] for each in route.heard)
    assert later == sorted(later)


@pytest.mark.parametrize(("connections", "for_jobs"), [(4, 1), (16, 3)])
@pytest.mark.scaled
def test_jobs_that_are_stuck_leave_threads_and_connections_to_calls(own_server, upstream, connections, for_jobs):
    server = own_server(DATABASE_CONNECTIONS=connections)
    name, deployment = server.publish(execution=writing(upstream.route().url)), server.deployment
    # The worker checks a workflow's step, so it needs a thread and a connection to read the history.
    server.rule(name, when="history.size() > 1")
    workflow = server.publish(execution=flow(step(name)))
    expect(server.agent.call(workflow), 200)
    stuck = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with psycopg.connect(deployment.env["DATABASE_URL"]) as other_program:
        # Four jobs each read one of these tables, and this test's calls read none.
        other_program.execute("LOCK skills_app_breaker, skills_app_alert, policies_auditevent, skills_app_spending")
        eventually(lambda: len(deployment.sql(stuck)) >= for_jobs)
        for number in range(20):
            expect(server.agent.call(workflow, key=str(number), context=str(number)), 200)
        assert len(deployment.sql(stuck)) == for_jobs
