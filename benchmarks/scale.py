"""Measures whether a call costs more with a large catalog and call history, and how long a change stalls calls."""

import asyncio
import itertools
import time
from dataclasses import replace
from typing import Any

import click
import uvloop

from benchmarks import load
from benchmarks.stage import Stage, cpu_ms, leaders_of, scaled_option, until_chained
from tests.harness.clients import Server

_CALLS_A_ROUND, _CHANGES = 2000, 10


def _calls(server: Server) -> load.Work:
    return load.mcp_calls(f"{server.url}/mcp", server.agent.key, "air")


def _cpu_a_call(server: Server) -> float:
    before = cpu_ms(leaders_of(server))
    load.run(_calls(server), 16, requests=_CALLS_A_ROUND)
    until_chained(server)
    return (cpu_ms(leaders_of(server)) - before) / _CALLS_A_ROUND


async def _longest_wait_ms(server: Server, change: Any) -> float:
    """Returns the longest gap between replies to four clients, during the second in which the change is made."""
    work, times = _calls(server), [time.perf_counter()]

    def is_right(number: int, reply: bytes) -> bool:
        times.append(time.perf_counter())
        return work.is_right(number, reply)

    calling = asyncio.create_task(load.keep_asking(replace(work, is_right=is_right), 4, seconds=1))
    await asyncio.sleep(0.2)
    if change:
        await asyncio.to_thread(server.admin.do, *change)
    await calling
    return 1000 * max(later - earlier for earlier, later in itertools.pairwise(times))


def _stalls(server: Server) -> None:
    changes = {
        "no change": lambda number: None,
        "a skill is switched": lambda number: ("PATCH", "/skills/copy_100", {"enabled": number % 2 == 1}),
        "a rule is edited": lambda number: ("PATCH", "/policies/rule-50", {"message": f"Edit {number}."}),
        "an account is added": lambda number: ("POST", "/accounts", {"name": f"new{number}", "roles": ["agent"]}),
    }
    for label, change in changes.items():
        waits = [uvloop.run(_longest_wait_ms(server, change(number))) for number in range(_CHANGES)]
        click.echo(f"longest wait, {label:<22} {load.spread(waits)} ms")


@click.command()
@scaled_option
@click.option("--skills", default=10_000, show_default=True)
@click.option("--rules", default=1000, show_default=True)
@click.option("--calls", default=1_000_000, show_default=True)
@click.option("--rounds", default=10, show_default=True)
def main(scaled: bool, skills: int, rules: int, calls: int, rounds: int) -> None:
    with Stage(scaled) as stage:
        small, large = stage.governed_server(), stage.governed_server(rules)
        large.deployment.inside("copy_skills", skills)
        large.deployment.inside("copy_calls", calls, 30)
        _warm_up, *costs = ((_cpu_a_call(small), _cpu_a_call(large)) for _ in range(rounds + 1))
        for label, values in zip(("small", "large"), zip(*costs, strict=True), strict=True):
            click.echo(f"{label:<6} {load.spread(values, '.2f')} CPU-ms a call")
        click.echo(f"{'more':<6} {load.spread([big / little - 1 for little, big in costs], '+.0%')}")
        _stalls(large)


if __name__ == "__main__":
    main()
