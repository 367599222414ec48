"""Measures the CPU that rules add to a call. One server has no rules, the others have 200, and they take turns."""

from typing import Any

import click

from benchmarks import load
from benchmarks.stage import (
    FIVE_RULES,
    RATE_LIMIT,
    ROOMY,
    Stage,
    cpu_ms_a_call,
    load_rules,
    scaled_option,
)

_ALL_RULES = 200
_CASES: dict[str, list[dict[str, Any]]] = {
    "no rules": [],
    "five rules": FIVE_RULES,
    "one of them a rate limit": [*FIVE_RULES[1:], RATE_LIMIT],
    "one of them a budget": [*FIVE_RULES[1:], {"effect": "budget", "limit": ROOMY}],
}


@click.command()
@scaled_option
@click.option("--rounds", default=11, show_default=True)
def main(scaled: bool, rounds: int) -> None:
    with Stage(scaled) as stage:
        servers = {}
        for rules in _CASES.values():
            server = stage.server()
            servers[server] = load.rest_calls(stage.publish(server), server.agent.key)
            load_rules(server, rules, _ALL_RULES if rules else 0)
        _warm_up, *measured = (cpu_ms_a_call(servers) for _ in range(rounds + 1))
    (label, bare), *judged = zip(_CASES, zip(*measured, strict=True), strict=True)
    click.echo(f"{label:<28} {load.spread(bare, '.2f')} CPU-ms a call")
    for label, costs in judged:
        click.echo(f"{label:<28} {load.spread([cost - base for cost, base in zip(costs, bare, strict=True)], '+.2f')}")


if __name__ == "__main__":
    main()
