"""The CPU that rules add to a call. One server has none, others have 200, and they take turns at short bursts."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import uvloop

from benchmarks.load import call_for, publish_skill, running_upstream
from tests.harness.clients import Server
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres

Rules = list[dict[str, Any]]

_ALL_RULES = 200
_ROOMY = {"per": "user", "window": "1m", "max": 1_000_000}
_FIVE: Rules = [
    {"effect": "deny", "when": 'input.city.lowerAscii() in ["atlantis", "mu"]'},
    {"effect": "deny", "when": 'user.access_level == "suspended" && !skill.read_only'},
    {"effect": "require_approval", "when": 'now.getHours("Asia/Shanghai") > 23'},
    {"effect": "deny", "when": 'has(input.to) && !input.to.endsWith("@example.com")'},
    {"effect": "provide", "values": {"max_rows": 100}},
]
_CALLS_A_BURST, _BURSTS_A_ROUND = 160, 10
_CASES: dict[str, Rules] = {
    "no rules": [],
    "five rules": _FIVE,
    "one of them a rate limit": [*_FIVE[1:], {"effect": "rate_limit", "limit": _ROOMY}],
    "one of them a budget": [*_FIVE[1:], {"effect": "budget", "limit": _ROOMY}],
}


def _cpu_ms(deployment: Deployment) -> float:
    stats = (
        Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
        for process in deployment.running()
    )
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) * 1000 / os.sysconf("SC_CLK_TCK")


def _among_others(skill: str, matching: Rules) -> Rules:
    others = [
        {"effect": "deny", "skills": [f"other_{n}"], "when": f"input.n > {n}"}
        for n in range(_ALL_RULES - len(matching))
    ]
    return [{"name": f"rule-{n}", "skills": [skill], **rule} for n, rule in enumerate(matching + others)]


def _start(deployment: Deployment, origin: str, matching: Rules) -> tuple[Server, str]:
    server = Server(deployment.start())
    skill = publish_skill(server, origin)
    server.admin.do("POST", "/policies/load", _among_others(skill, matching) if matching else [])
    if len(server.record(server.agent.call(skill, {"city": "Oslo"}))["rules"]) != sum(
        "when" not in r for r in matching
    ):
        raise click.ClickException("A call was not judged by the rules that were loaded.")
    return server, f"{server.url}/skills/{skill}"


def _round(servers: list[tuple[Server, str]], concurrency: int) -> list[float]:
    """Each server's CPU-ms a call, with the sealing that follows it."""
    before = [_cpu_ms(server.deployment) for server, _ in servers]
    for _ in range(_BURSTS_A_ROUND):
        for server, url in servers:
            uvloop.run(call_for(url, server.agent.key, concurrency, calls=_CALLS_A_BURST))
    time.sleep(2)
    spent = (_cpu_ms(server.deployment) - start for (server, _), start in zip(servers, before, strict=True))
    return [each / (_CALLS_A_BURST * _BURSTS_A_ROUND) for each in spent]


@click.command()
@click.option("--scaled", is_flag=True, help="On a private PostgreSQL and Redis, whose own CPU is not counted.")
@click.option("--concurrency", default=16, show_default=True)
@click.option("--rounds", default=5, show_default=True)
def main(scaled: bool, concurrency: int, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        origin, servers = stack.enter_context(running_upstream()), []
        postgres = stack.enter_context(contextlib.closing(Postgres())) if scaled else None
        for rules in _CASES.values():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            servers.append(_start(stack.enter_context(contextlib.closing(Deployment(folder, postgres))), origin, rules))
        _warm_up, *measured = (_round(servers, concurrency) for _ in range(rounds + 1))
    (label, bare), *judged = zip(_CASES, zip(*measured, strict=True), strict=True)
    click.echo(f"{label:<28} {statistics.median(bare):.2f} CPU-ms a call")
    for label, costs in judged:
        added = [cost - base for cost, base in zip(costs, bare, strict=True)]
        click.echo(f"{label:<28} {statistics.median(added):+.2f} ({min(added):+.2f} to {max(added):+.2f})")


if __name__ == "__main__":
    main()
