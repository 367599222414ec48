"""Claims, leases and the sweeper, on processes that really die."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.harness import eventually
from tests.harness.clients import expect, reading, writing
from tests.harness.upstream import Held, Reply

PATIENT = {"timeout_ms": 80_000}


def kill_and_restart_workers(deployment):
    for process in deployment.running("up", "worker"):
        process.kill()
        deployment.launch(*process.arguments).until_ready()


def test_after_a_workers_death_a_read_runs_again_and_a_sent_write_does_not(own_server, upstream):
    server = own_server(LEASE_SECONDS=2)
    read, write = upstream.route(Held(), Reply()), upstream.route(Held(), Reply())
    read_id = server.agent.call_async(server.publish(execution=reading(read.url, **PATIENT)))
    write_id = server.agent.call_async(server.publish(execution=writing(write.url, max_retries=3, **PATIENT)))
    eventually(lambda: read.heard and write.heard)
    kill_and_restart_workers(server.deployment)

    expect(server.agent.collect(read_id), 200)
    assert expect(server.agent.collect(write_id), 502, "OUTCOME_UNKNOWN")["error"]["retryable"] is False
    assert (len(read.heard), len(write.heard)) == (2, 1)


def test_a_call_that_outlasts_its_lease_keeps_it(own_server, upstream):
    server, held = own_server(LEASE_SECONDS=2), Held()
    route = upstream.route(held)
    call_id = server.agent.call_async(server.publish(execution=writing(route.url, **PATIENT)))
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
    server.agent.call_async(server.publish(execution=reading(blocker.url, **PATIENT)))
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


def test_sigterm_lets_a_running_call_end(own_server, upstream):
    server, held = own_server(), Held()
    route = upstream.route(held)
    name = server.publish(execution=writing(route.url, **PATIENT))
    (running_it,) = server.deployment.running("up", "worker")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(server.agent.call, name)
        eventually(lambda: route.heard)
        running_it.signal(signal.SIGTERM)
        if running_it.arguments[0] == "up":
            eventually(lambda: requests.get(f"{server.url}/readyz").status_code == 503)
        held.release()
        expect(answer.result(), 200)
    assert running_it.popen.wait(60) == 0
    assert "Traceback" not in server.deployment.logs()


def test_a_call_whose_message_was_lost_is_offered_again(own_server, upstream, postgres):
    if not postgres:
        pytest.skip("It needs --scaled.")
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
