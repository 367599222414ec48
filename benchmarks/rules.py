"""The CPU that rules add to a call: Skillward's own processes, with and without them, in alternating rounds."""

import contextlib
import os
import statistics
import tempfile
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
    {"effect": "provide", "values": {"max_rows": 100}},
    {"effect": "rate_limit", "limit": _ROOMY},
]
_CASES: dict[str, Rules] = {
    "five rules": _FIVE,
    "with a budget among them": [*_FIVE[1:], {"effect": "budget", "limit": _ROOMY}],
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


def _cost(server: Server, skill: str, rules: Rules, concurrency: int, seconds: float) -> float:
    url = f"{server.url}/skills/{skill}"
    server.admin.do("POST", "/policies/load?prune=true", rules)
    server.until_sealed()
    uvloop.run(call_for(url, server.agent.key, concurrency, 1))
    before = _cpu_ms(server.deployment)
    calls = len(uvloop.run(call_for(url, server.agent.key, concurrency, seconds)))
    spent = _cpu_ms(server.deployment) - before
    if bool(server.admin.get("/calls", limit=1)["results"][0]["rules"]) != bool(rules):
        raise click.ClickException("The last call was not judged by the rules that were loaded.")
    return spent / calls


@click.command()
@click.option("--scaled", is_flag=True, help="On a private PostgreSQL and Redis, whose own CPU is not counted.")
@click.option("--concurrency", default=16, show_default=True)
@click.option("--seconds", default=4.0, show_default=True, help="For each round.")
@click.option("--rounds", default=9, show_default=True)
def main(scaled: bool, rounds: int, **load: Any) -> None:
    with contextlib.ExitStack() as stack:
        origin, folder = stack.enter_context(running_upstream()), stack.enter_context(tempfile.TemporaryDirectory())
        postgres = stack.enter_context(contextlib.closing(Postgres())) if scaled else None
        server = Server(stack.enter_context(contextlib.closing(Deployment(Path(folder), postgres))).start())
        skill = publish_skill(server, origin)
        sets = [[], *(_among_others(skill, rules) for rules in _CASES.values())]
        bare, *judged = zip(
            *([_cost(server, skill, rules, **load) for rules in sets] for _ in range(rounds)), strict=True
        )
    click.echo(f"{'no rules':<28} {statistics.median(bare):.2f} CPU-ms a call")
    for label, costs in zip(_CASES, judged, strict=True):
        added = [cost - base for cost, base in zip(costs, bare, strict=True)]
        click.echo(f"{label:<28} {statistics.median(added):+.2f} ({min(added):+.2f} to {max(added):+.2f})")


if __name__ == "__main__":
    main()
