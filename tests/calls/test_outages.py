"""Without Redis, and without the database. No process of ours is restarted in these tests."""

import contextlib
import sqlite3
import time

import pytest

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, expect, id_of, writing
from tests.harness.relay import PostgresProxy
from tests.harness.services import Postgres
from tests.harness.upstream import Held

pytestmark = pytest.mark.slow


def checks(server):
    response = server.agent.request("GET", "/readyz")
    failing = {name for name, passed in response.json()["checks"].items() if not passed}
    assert response.status_code == (503 if failing else 200)
    return failing


def is_refused(response):
    return expect(response, 503, "UNAVAILABLE")["error"]["retryable"] and "Retry-After" in response.headers


class Traffic:
    """One write is running and two are queued behind it when the outage begins."""

    def __init__(self, server, upstream):
        self.server, self.held = server, Held()
        self.route = upstream.route(self.held)
        self.name = server.publish(execution=writing(self.route.url, max_concurrency=1, **LONG_TIMEOUT))
        self.accepted = [server.agent.call_async(self.name) for _ in range(3)]
        self.processes = server.deployment.running()
        eventually(lambda: self.route.heard)

    def during(self, lost):
        assert is_refused(self.server.agent.call(self.name, key="during"))
        assert is_refused(self.server.agent.call(self.name))
        assert checks(self.server) == {lost}
        expect(self.server.agent.request("GET", "/healthz"), 200)
        self.held.release()

    def after(self):
        server = self.server
        eventually(lambda: not checks(server))
        for call_id in self.accepted:
            expect(server.agent.collect(call_id), 200)
        self.accepted.append(id_of(expect(server.agent.call(self.name, key="during"), 200)))
        assert sorted(heard.headers["Idempotency-Key"] for heard in self.route.heard) == self.accepted
        assert len(server.admin.get("/calls", skill=self.name, state="succeeded")["results"]) == 4
        assert server.admin.get("/calls", state="queued")["results"] == []
        assert server.deployment.running() == self.processes


@pytest.mark.parametrize("how", ["stopped", "frozen"])
@pytest.mark.scaled
def test_without_redis_new_calls_get_503_and_accepted_ones_wait(own_server, upstream, how):
    traffic = Traffic(server := own_server(LEASE_SECONDS=4), upstream)
    redis = server.deployment.redis
    redis.stop() if how == "stopped" else redis.freeze()
    traffic.during("store")
    expect(server.agent.collect(traffic.accepted[0]), 200)
    expect(server.agent.request("GET", f"/calls/{traffic.accepted[-1]}"), 202)
    redis.start() if how == "stopped" else redis.resume()
    traffic.after()


@pytest.mark.scaled
def test_a_pause_of_redis_is_no_outage(own_server, upstream):
    server = own_server()
    name = server.publish(execution=writing(upstream.route().url))
    server.deployment.redis.client.client_pause(1200)
    expect(server.agent.call(name), 200)


@pytest.mark.scaled
def test_without_postgres_everything_gets_503_and_no_accepted_call_is_lost(own_server, upstream):
    with contextlib.closing(Postgres()) as postgres:
        traffic = Traffic(server := own_server(on=postgres, LEASE_SECONDS=4), upstream)
        postgres.stop()
        traffic.during("database")
        assert is_refused(server.admin.api("GET", "/skills"))
        assert server.admin.request("GET", "/metrics").text.endswith("\nskillward_database_up 0.0\n")
        assert is_refused(server.agent.request("GET", "/metrics"))
        time.sleep(5)  # Past the running call's lease.
        postgres.start()
        traffic.after()
        assert {response.status_code for response in server.admin.at_once(8, lambda a: a.api("GET", "/skills"))} == {
            200
        }


@pytest.fixture
def relay(postgres):
    with contextlib.closing(PostgresProxy(postgres)) as started:
        yield started


@pytest.mark.scaled
def test_a_database_that_falls_silent_gives_503_too(own_server, upstream, relay):
    traffic = Traffic(own_server(on=relay), upstream)
    relay.flowing.clear()
    assert is_refused(traffic.server.agent.call(traffic.name))
    traffic.during("database")
    relay.flowing.set()
    traffic.after()


@pytest.mark.parametrize("key", [None, "once"])
@pytest.mark.scaled
def test_a_call_whose_commit_was_cut_off_is_not_told_that_it_will_never_run(own_server, upstream, relay, key):
    server, route = own_server(on=relay), upstream.route()
    name = server.publish(execution=writing(route.url))
    relay.cuts_next_acceptance = True
    call_id = id_of(expect(server.agent.call(name, key=key), 200))
    assert not relay.cuts_next_acceptance
    assert [heard.headers["Idempotency-Key"] for heard in route.heard] == [call_id]


@pytest.mark.scaled
def test_a_worker_that_freezes_inside_a_transaction_does_not_keep_its_call(own_server, upstream, relay):
    server, route = own_server(on=relay, LEASE_SECONDS=2), upstream.route()
    name, (frozen,) = server.publish(execution=writing(route.url)), server.deployment.running("worker")
    relay.freezes_next_claim = True
    call_id = server.agent.call_async(name)
    eventually(lambda: not relay.freezes_next_claim)
    frozen.freeze()
    server.deployment.launch("worker")
    expect(server.agent.collect(call_id), 200)
    assert len(route.heard) == 1


def test_a_locked_sqlite_file_gives_503_and_what_was_refused_never_runs(own_server, upstream):
    traffic = Traffic(server := own_server(on=None, LEASE_SECONDS=60), upstream)
    with contextlib.closing(sqlite3.connect(server.deployment.home / "db.sqlite3", 30)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        traffic.during("database")
    traffic.after()
