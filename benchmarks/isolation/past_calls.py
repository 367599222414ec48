"""Many past calls: what they add to a call, and what erasing their user does to other callers."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import click
import psycopg

from benchmarks import air, load
from benchmarks.isolation.bounds import check
from benchmarks.stage import Stage, cpu_ms, leaders_of, scaled_option, until_chained
from tests.database.past_calls import add_past_calls
from tests.harness.clients import Server, expect, id_of
from tests.runners.test_python_runner import list_toys, python

_CALLS_A_BURST, _BURSTS = 40, 3
_WITH_RULE = "a rule that reads history"
# The load generator calls as the user u1, in the context "benchmark". Each entry is what differs from that.
_PAST_CALLS: dict[str, list[dict[str, str]]] = {
    "the caller's in many contexts, and as many of other users in its context": [
        {"context_id": "'task ' || n"},
        {"user_id": "'user ' || n"},
    ],
    "the caller's in its context": [{}],
}


def _works(stage: Stage, server: Server) -> dict[str, load.Work]:
    with_rule = load.rest_calls(stage.publish(server), server.agent.key)
    server.rule("air", when='history.exists(h, h.skill_name == "read_calendar")')
    list_toys(server).publish("echo", execution=python("later"))
    echo = replace(with_rule, url=f"{server.url}/skills/echo", is_right=lambda _, reply: b'"city"' in reply)
    return {_WITH_RULE: with_rule, "a Python skill": echo}


def _cpu_ms(server: Server) -> float:
    """Returns the CPU time of the server and of its connections to PostgreSQL, each of which is a process group."""
    leaders = leaders_of(server)
    if server.deployment.postgres:
        others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        leaders += [pid for (pid,) in server.deployment.sql(others)]
    return cpu_ms(leaders)


def _cpu_ms_a_call(works: dict[Server, load.Work]) -> list[float]:
    """Returns each server's CPU per call. The servers take turns at short bursts, and the first is not counted."""
    spent = dict.fromkeys(works, 0.0)
    for burst in range(_BURSTS + 1):
        for server, work in works.items():
            before = _cpu_ms(server)
            load.run(work, 4, requests=_CALLS_A_BURST)
            spent[server] += _cpu_ms(server) - before if burst else 0
    return [each / (_CALLS_A_BURST * _BURSTS) for each in spent.values()]


def _first_call(server: Server) -> str:
    call_id = id_of(expect(server.agent.call("air", air.question(0), user="u1", context="benchmark"), 200))
    until_chained(server)
    return call_id


def _histories(stage: Stage, count: int) -> None:
    empty, full = stage.server(), stage.server()
    works = {server: _works(stage, server) for server in (empty, full)}
    first = _first_call(full)
    for whose, kinds in _PAST_CALLS.items():
        for columns in kinds:
            add_past_calls(full.deployment, first, count, with_payloads=False, **columns)
        if kinds == [{}]:  # A process would not see calls that were slipped in behind what it has counted.
            full.deployment.kill_and_restart("up", "serve", "worker")
        click.echo(f"{count:,} more past calls: {whose}")
        began = time.perf_counter()
        load.run(works[full][_WITH_RULE], 1, requests=1)
        check("the process's first call in that context", 1000 * (time.perf_counter() - began), "ms")
        for what in works[full]:
            without, cost = _cpu_ms_a_call({server: each[what] for server, each in works.items()})
            check(f"{what}: {cost:.1f} CPU-ms a call, against {without:.1f}", cost / without, "x", at_most=1.5)
    for server in works:
        server.deployment.stop()


def _erasure(stage: Stage, count: int) -> None:
    server = stage.server()
    work, security = load.rest_calls(stage.publish(server), server.agent.key), server.security
    add_past_calls(server.deployment, _first_call(server), count, user_id="'erased'", context_id="'task ' || n")
    # No server writes that much in one transaction, so the writing that it has left to do is done first.
    if server.deployment.postgres:
        with psycopg.connect(server.deployment.env["DATABASE_URL"], autocommit=True) as database:
            database.execute("VACUUM")
    server.deployment.sql("CHECKPOINT" if server.deployment.postgres else "PRAGMA wal_checkpoint(TRUNCATE)")
    load.run(work, 4, seconds=2)
    click.echo(f"Erasing a user with {count:,} calls, beside 4 callers")
    check("the slowest call in the 3 s before", 1000 * max(load.run(work, 4, seconds=3).latencies), "ms")
    latencies, began = [], time.perf_counter()
    with ThreadPoolExecutor() as pool:
        erasing = pool.submit(security.http.delete, f"{server.url}/api/v1/users/erased", timeout=600)
        while not erasing.done():
            latencies += load.run(work, 4, seconds=1).latencies
    check("the erasure", time.perf_counter() - began, "s")
    check("payloads erased", expect(erasing.result(), 200)["payloads"], at_least=count)
    check(f"the slowest of {len(latencies):,} calls meanwhile", 1000 * max(latencies), "ms", at_most=250)


@click.command()
@scaled_option
@click.option("--calls", default=200_000, show_default=True)
@click.option("--only", type=click.Choice(["histories", "erasure"]))
def main(scaled: bool, calls: int, only: str | None) -> None:
    for name, measure in (("histories", _histories), ("erasure", _erasure)):
        if only in (None, name):
            with Stage(scaled) as stage:
                measure(stage, calls)


if __name__ == "__main__":
    main()
