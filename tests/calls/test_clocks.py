"""Hosts whose clocks are off. Every process goes by the database's clock."""

import time
from datetime import UTC, datetime
from uuid import UUID

import pytest

from policies import clock
from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect, writing
from tests.harness.clocks import skewed
from tests.harness.commands import done
from tests.harness.upstream import Held


def test_a_slow_reading_leaves_the_clock_alone_and_a_jump_is_followed(monkeypatch):
    for name in ("_offset", "_jumped_at"):
        monkeypatch.setattr(clock, name, getattr(clock, name))

    def offset_after(database_time, asked, answered):
        clock.correct(datetime.fromtimestamp(database_time, UTC), asked, answered)
        return pytest.approx(clock.timestamp() - clock.uptime(), abs=2)

    assert offset_after(5100, asked=100, answered=100.001) == 5000
    assert offset_after(5101, asked=101, answered=161) == 5000
    assert offset_after(5260, asked=200, answered=260) == 5000
    monkeypatch.setattr(time, "time", lambda: 0)
    assert offset_after(5300, asked=280, answered=320) == 5000
    assert clock.jumped_at() < 0
    assert offset_after(5520, asked=400, answered=400.001) == 5120
    assert clock.jumped_at() > 0


@pytest.mark.scaled
def test_hosts_whose_clocks_are_off_keep_their_leases_and_record_true_times(own_server, upstream):
    server = own_server(LEASE_SECONDS=3)
    deployment, began = server.deployment, time.time()
    for process in deployment.running("serve", "worker"):
        process.stop()
    serve, worker, _ = deployment.commands
    hosts = [(serve, -120), (worker, 120), (worker, -120)]
    for process in [deployment.launch(*command, env=skewed(skew)) for command, skew in hosts]:
        process.until_ready()
    route = upstream.route(held := Held())
    name = server.publish(execution=writing(route.url, **LONG_TIMEOUT))
    asked = time.monotonic()
    ids = [server.agent.call_async(name, {"n": n}) for n in range(12)]
    eventually(lambda: len(route.heard) == 12)
    heard = time.monotonic()
    # Each call outlasts its first lease, which gives the sweeper time to judge it.
    young = "SELECT 1 FROM skills_app_call WHERE state = 'running' AND lease_until < sent_at + interval '7 s'"
    eventually(lambda: not deployment.sql(young))
    shortest_ms = (time.monotonic() - heard) * 1000
    held.release()
    replies = [expect(server.agent.collect(each), 200)["execution_metadata"] for each in ids]
    longest_ms = (time.monotonic() - asked) * 1000
    assert sorted(request.json["n"] for request in route.heard) == list(range(12))
    for reply in replies:
        assert shortest_ms <= reply["duration_ms"] <= longest_ms
        assert all(stage["start_ms"] + stage["duration_ms"] <= longest_ms for stage in reply["audit_trail"])

    done(deployment.run("account", unique("agent"), "--role", "agent", env=skewed(120)))
    times = "SELECT created_at FROM skills_app_call UNION SELECT ended_at FROM skills_app_call"
    for table, column in (("policies_auditevent", "at"), ("policies_account", "created_at")):
        times += f" UNION (SELECT {column} FROM {table} ORDER BY id DESC LIMIT 1)"
    stored = [at.timestamp() for (at,) in deployment.sql(times)] + [(UUID(each).int >> 80) / 1000 for each in ids]
    assert began <= min(stored) <= max(stored) <= time.time()
    skews = deployment.sql("SELECT round(skew_seconds / 10) * 10 FROM skills_app_process WHERE NOT stopped")
    assert sorted(skew for (skew,) in skews) == [-120, -120, 0, 120]
