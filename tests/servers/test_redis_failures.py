"""A Redis that refuses writes, and failovers. No process of ours is restarted in these tests."""

import contextlib
import json
import sys
import time

import pytest
import redis

from tests.harness import eventually, free_port
from tests.harness.clients import expect, manifest, writing
from tests.harness.commands import ROOT, refused
from tests.harness.services import Redis
from tests.harness.tooling import stdio
from tests.servers.programs import MovableRedis, RedisWithSentinels

pytestmark = pytest.mark.scaled

CART_SERVER = [sys.executable, "-IS", str(ROOT / "tests/harness/mcp_servers/small_cart_server.py")]


def readiness(server):
    return server.agent.request("GET", "/readyz")


def assert_recovers(server, name):
    """The call needs the web process and a worker. Chaining it needs the scheduler too."""
    eventually(lambda: readiness(server).ok)
    expect(server.agent.call(name), 200)
    server.until_chained()
    assert server.deployment.running() == server.deployment.processes
    assert "Traceback" not in server.deployment.logs()


def channels_of(server):
    """Returns the kinds of channel that have a subscriber, apart from heartbeats."""
    return {name.decode().split(":")[1] for name in server.client.pubsub_channels("skillward:*")} - {"heartbeat"}


@contextlib.contextmanager
def as_replica(client):
    client.replicaof("127.0.0.1", free_port())
    yield
    client.replicaof("NO", "ONE")


@contextlib.contextmanager
def configured(client, name, value):
    client.config_set(name, value)
    yield
    client.config_set(name, 0)


@contextlib.contextmanager
def unable_to_save(client, folder):
    (folder / "dump.rdb").mkdir()
    client.config_set("save", "3600 1")
    client.bgsave()
    yield
    client.config_set("save", "")


def test_while_redis_refuses_writes_calls_get_503_with_the_cause(own_server, upstream, tmp_path):
    server, route = own_server(redis=Redis("--dir", tmp_path), LEASE_SECONDS=4), upstream.route()
    name, client = server.publish(execution=writing(route.url)), server.deployment.redis.client
    (path := tmp_path / "skill.json").write_text(json.dumps(manifest(name, execution=writing(route.url))))
    faults = {
        "read-only replica": as_replica(client),
        "maxmemory": configured(client, "maxmemory", 1),
        "cannot save": unable_to_save(client, tmp_path),
        "too few replicas": configured(client, "min-replicas-to-write", 1),
    }
    for cause, fault in faults.items():
        with fault:
            eventually(lambda: not readiness(server).ok)
            report = expect(readiness(server), 503)
            assert report["checks"] == {"running": True, "store": False, "database": True, "disk": True}
            assert cause in report["causes"]["store"]
            assert cause in expect(server.agent.call(name), 503, "UNAVAILABLE")["error_message"]
            said = server.cli(server.admin, "doctor", path, f"{server.url}/skills/{name}", "--agent", server.agent.name)
            assert (said.returncode, cause in said.stdout) == (1, True)
        assert_recovers(server, name)
    assert len(route.heard) == len(faults)

    # The messages that wait for a worker may be what fills Redis, so a new worker must be able to take them.
    (worker,) = server.deployment.running("worker")
    worker.stop()
    call_id = server.agent.call_async(name)
    eventually(lambda: client.llen("skillward:calls"))
    with configured(client, "maxmemory", 1):
        server.deployment.launch("worker")
        expect(server.agent.collect(call_id), 200)
        time.sleep(1.5)  # A second after it connects, Kombu tries a write of its own.
    assert "Traceback" not in server.deployment.logs()


def test_every_connection_follows_an_address_that_moves_to_a_new_master(own_server, tmp_path):
    server = own_server(redis=(pair := MovableRedis(tmp_path)), LEASE_SECONDS=4)
    execution = {"method": "mcp", "endpoint": stdio(server, CART_SERVER), "tool": "add", "timeout_ms": 60_000}
    name = server.publish(input_schema={"properties": {"item": {"default": "tea"}}}, execution=execution)
    pair.second.client.replicaof("127.0.0.1", pair.first.port)
    expect(server.agent.call(name), 200)
    eventually(lambda: pair.second.client.keys("skillward:sessions:*"))

    pair.second.client.replicaof("NO", "ONE")
    pair.current = pair.second
    pair.first.client.replicaof("127.0.0.1", pair.second.port)
    assert_recovers(server, name)
    eventually(lambda: (channels_of(pair.first), channels_of(pair.second)) == (set(), {"ended", "worker"}))
    assert expect(server.agent.call(name), 200)["data"]["cart"] == ["tea"] * 3


def test_sentinels_lead_to_the_new_master_when_the_old_one_falls_silent(own_server, upstream, tmp_path):
    server, route = own_server(redis=(group := RedisWithSentinels(tmp_path)), LEASE_SECONDS=4), upstream.route()
    name = server.publish(execution=writing(route.url))
    expect(server.agent.call(name), 200)
    assert list(group.master.client.info("keyspace")) == ["db3"]

    group.master.freeze()

    def is_promoted():
        with contextlib.suppress(redis.ConnectionError):  # The sentinel closes its clients' connections.
            return group.replica.client.role()[0] == b"master"

    eventually(is_promoted)
    assert_recovers(server, name)
    eventually(lambda: channels_of(group.replica) == {"ended"})
    assert len(route.heard) == 2

    wrong = refused(server.deployment.run("worker", env={"REDIS_URL": group.url.replace("sentinel+pass", "guess")}))
    assert "refuses the user name or password" in wrong
    assert [secret for secret in ("sentinel+pass", "p@ss", "guess") if secret in wrong + server.deployment.logs()] == []
