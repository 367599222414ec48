"""What shadow traffic costs callers, and what gives way under overload."""

import statistics
import time
from dataclasses import dataclass
from typing import Any

import click

from benchmarks import air, load
from benchmarks.isolation.bounds import check
from benchmarks.stage import Stage, scaled_option, until_chained
from tests.harness.clients import Server
from tests.shadows.pairs import Shadowed, stage

# A worker of this size runs eight calls of one skill at once.
_SMALL_WORKER = 16
# Shadows that waited run after a burst. They must not slow the next one.
_SECONDS_BETWEEN_BURSTS = 0.8


@dataclass(frozen=True)
class ShadowLoad:
    title: str
    ratio: float
    concurrency: int
    rounds: int = 24
    seconds: float = 1
    is_overload: bool = False


_ON_A_USUAL_WORKER = (
    ShadowLoad("One call at a time, and 10% shadowed", 0.1, 1),
    ShadowLoad("16 at once, and 10% shadowed", 0.1, 16),
    ShadowLoad("200 at once, which overloads the CPU, and all shadowed", 1, 200, 10, 4, is_overload=True),
)
_ON_A_SMALL_WORKER = ShadowLoad("32 slow calls with room for 8, and all shadowed", 1, 32, 4, 2, is_overload=True)


def _shadowed(benchmark: Stage, server: Server, name: str) -> Shadowed:
    benchmark.publish(server, name)
    active = server.admin.get(f"/skills/{name}/versions/1.0.0")["manifest"]
    fields = {"execution": active["execution"], "input_schema": air.INPUT, "output_schema": air.OUTPUT}
    return Shadowed(server, name, stage(server, name, **fields))


def _final_report(skill: Shadowed) -> dict[str, Any]:
    before = None
    while before != (report := skill.report()):
        before = report
        time.sleep(2.5)
    return dict(report)


def _measure(skill: Shadowed, case: ShadowLoad) -> None:
    """Takes turns at bursts without shadows and with them."""
    click.echo(f" {case.title}")
    server, bursts = skill.server, {0: list[load.Round](), case.ratio: []}
    work = load.rest_calls(f"{server.url}/skills/{skill.name}", server.agent.key)
    skill.version.rollout(shadow={"restart": True})
    for number in range(case.rounds):
        for ratio in list(bursts)[:: -1 if number % 2 else 1]:
            skill.version.rollout(shadow={"ratio": ratio})
            time.sleep(0.2)  # Every process must have the new ratio.
            bursts[ratio].append(load.run(work, case.concurrency, case.seconds))
            time.sleep(_SECONDS_BETWEEN_BURSTS)
            until_chained(server)
    rises = [100 * (shadowed.p50_ms / plain.p50_ms - 1) for plain, shadowed in zip(*bursts.values(), strict=True)]
    check("p50 with no shadows", statistics.median(burst.p50_ms for burst in bursts[0]), "ms")
    check("More with them", statistics.median(rises), "%", at_most=10)
    calls, report = sum(len(burst.latencies) for burst in bursts[case.ratio]), _final_report(skill)
    check("Calls whose shadow was compared", 100 * report["compared"] / calls, "%")
    if case.is_overload:
        check("Calls whose shadow was dropped", 100 * report["dropped"] / calls, "%", at_least=1)
        check("Calls whose shadow was not counted", calls - report["compared"] - report["skipped"], at_most=0)


@click.command()
@scaled_option
def main(scaled: bool) -> None:
    with Stage(scaled) as benchmark:
        skill = _shadowed(benchmark, benchmark.server(), "air")
        for case in _ON_A_USUAL_WORKER:
            _measure(skill, case)
    with Stage(scaled) as benchmark:
        _measure(_shadowed(benchmark, benchmark.server(WORKER_CONCURRENCY=_SMALL_WORKER), "slow"), _ON_A_SMALL_WORKER)


if __name__ == "__main__":
    main()
