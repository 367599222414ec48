"""Claims, leases and the sweeper, on processes that really die."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, expect, reading, writing
from tests.harness.commands import ROOT
from tests.harness.freezing import write_through_a_freeze
from tests.harness.upstream import Held, UpstreamReply


@pytest.mark.both_modes
def test_after_a_workers_death_a_read_runs_again_and_a_sent_write_does_not(own_server, upstream):
    server = own_server(LEASE_SECONDS=2)
    read, write = upstream.route(Held(), UpstreamReply()), upstream.route(Held(), UpstreamReply())
    read_id = server.agent.call_async(server.publish(execution=reading(read.url, **LONG_TIMEOUT)))
    write_id = server.agent.call_async(server.publish(execution=writing(write.url, max_retries=3, **LONG_TIMEOUT)))
    eventually(lambda: read.heard and write.heard)
    server.deployment.kill_and_restart("up", "worker")

    expect(server.agent.collect(read_id), 200)
    assert expect(server.agent.collect(write_id), 502, "OUTCOME_UNKNOWN")["error"]["retryable"] is False
    assert (len(read.heard), len(write.heard)) == (2, 1)
    too_soon = server.owner.api("POST", f"/calls/{write_id}/settlement", {"outcome": "no_effect"})
    assert expect(too_soon, 409, "IN_PROGRESS")["error"]["retry_after"] > 2


@pytest.mark.slow
def test_a_write_that_was_only_waiting_to_retry_survives_its_worker(own_server, upstream):
    server, route = (
        own_server(LEASE_SECONDS=2),
        upstream.route(UpstreamReply(status=429, headers={"Retry-After": 60}), UpstreamReply()),
    )
    call_id = server.agent.call_async(server.publish(execution=writing(route.url, max_retries=1)))
    eventually(lambda: route.heard and server.admin.get(f"/calls/{call_id}")["sent_at"] is None)
    server.deployment.kill_and_restart("up", "worker")
    expect(server.agent.collect(call_id), 200)
    assert len(route.heard) == 2


@pytest.mark.slow
def test_a_fallback_that_was_sent_is_in_doubt_with_its_parent_and_neither_runs_again(own_server, upstream):
    server, own, spare = own_server(LEASE_SECONDS=2), upstream.route(), upstream.route(Held())
    fallback = server.publish(execution=writing(spare.url, **LONG_TIMEOUT))
    name = server.publish(execution=writing(own.url, idempotent=True, fallback_strategy={"skill": fallback}))
    server.breaker(name, "open")
    call_id = server.agent.call_async(name)
    eventually(lambda: spare.heard)
    server.breaker(name, "closed")
    server.deployment.kill_and_restart("up", "worker")

    expect(server.agent.collect(call_id), 502, "OUTCOME_UNKNOWN")
    eventually(lambda: len(server.admin.get("/calls", unsettled=True)["results"]) == 2)
    server.owner.do("POST", f"/calls/{call_id}/settlement", {"outcome": "took_effect"})
    assert server.admin.get("/calls", unsettled=True)["results"] == []
    assert (len(own.heard), len(spare.heard)) == (0, 1)


@pytest.mark.scaled
def test_a_worker_paused_past_its_lease_changes_nothing_when_it_wakes(own_server, upstream):
    server, held = own_server(LEASE_SECONDS=2), Held(UpstreamReply({"from": "the paused worker"}))
    read, write = upstream.route(held, UpstreamReply({"from": "the other"})), upstream.route(held)
    read_id = server.agent.call_async(server.publish(execution=reading(read.url, **LONG_TIMEOUT)))
    write_id = server.agent.call_async(server.publish(execution=writing(write.url, max_retries=3, **LONG_TIMEOUT)))
    eventually(lambda: read.heard and write.heard)
    (paused,) = server.deployment.running("worker")
    paused.freeze()
    server.deployment.launch("worker")
    expect(server.agent.collect(read_id), 200)
    expect(server.agent.collect(write_id), 502, "OUTCOME_UNKNOWN")

    held.release()
    paused.resume()
    assert paused.stop() == 0
    assert expect(server.agent.collect(read_id), 200)["data"] == {"from": "the other"}
    expect(server.agent.collect(write_id), 502, "OUTCOME_UNKNOWN")
    assert len(write.heard) == 1


@pytest.mark.scaled
def test_a_worker_that_froze_while_it_connected_sends_nothing_when_it_wakes(own_server):
    assert write_through_a_freeze(own_server(LEASE_SECONDS=2)) == 1


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_call_that_outlasts_its_lease_keeps_it(own_server, upstream):
    server, held = own_server(LEASE_SECONDS=2), Held()
    route = upstream.route(held)
    call_id = server.agent.call_async(server.publish(execution=writing(route.url, **LONG_TIMEOUT)))
    expect(server.agent.request("GET", f"/calls/{call_id}?wait=6"), 202)
    held.release()
    expect(server.agent.collect(call_id), 200)
    assert len(route.heard) == 1


def test_a_queued_call_is_checked_again_when_it_starts(own_server, upstream):
    server, held, route = own_server(WORKER_CONCURRENCY=1), Held(), upstream.route()
    blocker = upstream.route(held)
    killed, revoked, untouched = (server.publish(execution=writing(route.url)) for _ in range(3))
    draft = {"name": "draft", "version": "1.0.0", "description": "First.", "input_schema": {}}
    server.author.do("POST", "/skills", draft)
    server.agent.call_async(server.publish(execution=reading(blocker.url, **LONG_TIMEOUT)))
    eventually(lambda: blocker.heard)
    waiting = [server.agent.call_async(name) for name in (killed, revoked, untouched)]
    waiting_draft = server.author.call_async("draft/1.0.0")

    server.admin.do("PATCH", f"/skills/{killed}", {"enabled": False})
    server.admin.do("DELETE", f"/skills/{revoked}/grants", {"account": server.agent.name, "right": "call"})
    server.author.do("POST", "/skills", draft | {"description": "Second."})
    held.release()
    assert [server.agent.collect(call_id).status_code for call_id in waiting] == [410, 404, 200]
    expect(server.author.collect(waiting_draft), 409, "STALE")
    assert len(route.heard) == 1


@pytest.mark.parametrize("part", ["up", *(pytest.param(part, marks=pytest.mark.slow) for part in ("worker", "serve"))])
def test_sigterm_lets_a_running_call_end(servers, own_server, upstream, part):
    server, held = own_server(on=None if part == "up" else servers.postgres), Held()
    route = upstream.route(held)
    name = server.publish(execution=writing(route.url, **LONG_TIMEOUT))
    (running_it,) = server.deployment.running(part)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(server.agent.call, name)
        eventually(lambda: route.heard)
        running_it.signal(signal.SIGTERM)
        if part == "worker":
            # It has begun to stop once it no longer waits on the broker.
            eventually(lambda: "brpop" not in {each["cmd"] for each in server.deployment.redis.client.client_list()})
        else:
            eventually(lambda: requests.get(f"{server.url}/readyz").status_code == 503)
        held.release()
        expect(answer.result(), 200)
    assert running_it.popen.wait(60) == 0
    assert "Traceback" not in server.deployment.logs()


@pytest.mark.scaled
def test_a_stopping_worker_hands_back_the_calls_that_it_has_not_started(own_server, upstream):
    server, held = own_server(LEASE_SECONDS=600, DRAIN_SECONDS=90, WORKER_CONCURRENCY=1), Held()
    route = upstream.route(held, UpstreamReply())
    name = server.publish(execution=writing(route.url, **LONG_TIMEOUT))
    running, *waiting = (server.agent.call_async(name) for _ in range(4))
    eventually(lambda: route.heard)
    (leaving,) = server.deployment.running("worker")
    leaving.signal(signal.SIGTERM)
    server.deployment.launch("worker")
    assert [server.agent.collect(call_id).status_code for call_id in waiting] == [200] * 3
    held.release()
    expect(server.agent.collect(running), 200)
    assert (leaving.popen.wait(60), len(route.heard)) == (0, 4)


@pytest.mark.scaled
def test_a_call_whose_message_was_lost_is_offered_again(own_server, upstream):
    server, route = own_server(LEASE_SECONDS=2), upstream.route()
    (worker,) = server.deployment.running("worker")
    assert worker.stop() == 0
    call_id = server.agent.call_async(
        server.publish(execution=writing(route.url)), {"password": "only-in-the-database"}
    )
    broker = server.deployment.redis.client
    assert b"only-in" not in b"".join(eventually(lambda: broker.lrange("skillward:calls", 0, -1)))
    broker.flushall()
    server.deployment.launch("worker")
    expect(server.agent.collect(call_id), 200)
    assert len(route.heard) == 1


def test_each_test_that_the_page_on_failures_names_exists():
    tests = ROOT / "tests"
    table = (tests.parent / "docs" / "failures.md").read_text().partition("\n## ")[0]
    named = [name for cell in re.findall(r"\| ([^|]+) \|$", table, re.M) for name in re.findall(r"`(\w+)`", cell)]
    defined = " ".join(
        name for file in tests.rglob("test_*.py") for name in re.findall(r"def test_\w+", file.read_text())
    )
    assert named
    assert [name for name in named if name not in defined] == []
