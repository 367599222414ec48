"""Calls a second, through Celery and with inline reads. Every reply is checked, and so is every call's record."""

import contextlib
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


def _recorded_successes(server: Server) -> int:
    count, cursor = 0, ""
    while cursor is not None:
        page = server.admin.get("/calls", limit=1000, cursor=cursor, state="succeeded")
        count, cursor = count + len(page["results"]), page["next"]
    return count


def _measure(deployment: Deployment, origin: str, concurrency: int, seconds: float, rounds: int) -> str:
    server = Server(deployment.start())
    url = f"{server.url}/skills/{publish_skill(server, origin)}"
    warm_up, *measured = (uvloop.run(call_for(url, server.agent.key, concurrency, s)) for s in (1, *[seconds] * rounds))
    if (recorded := _recorded_successes(server)) != (made := sum(map(len, (warm_up, *measured)))):
        raise click.ClickException(f"{made} calls were answered, and {recorded} recorded.")
    rates = [len(latencies) / seconds for latencies in measured]
    cuts = statistics.quantiles([1000 * latency for latencies in measured for latency in latencies], n=100)
    spread = f"({min(rates):.0f}-{max(rates):.0f})"
    return f"{statistics.median(rates):5.0f} calls/s {spread:<12} p50 {cuts[49]:.1f} ms  p99 {cuts[98]:.1f} ms"


@click.command()
@click.option("--scaled", is_flag=True, help="On a private PostgreSQL and Redis, with one web process and one worker.")
@click.option("--concurrency", default=16, show_default=True)
@click.option("--seconds", default=5.0, show_default=True, help="For each round.")
@click.option("--rounds", default=3, show_default=True)
def main(scaled: bool, **load: Any) -> None:
    with contextlib.ExitStack() as stack:
        origin = stack.enter_context(running_upstream())
        postgres = stack.enter_context(contextlib.closing(Postgres())) if scaled else None
        for label, inline in (("through Celery", "false"), ("SKILLWARD_INLINE_READS=true", "true")):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with contextlib.closing(Deployment(folder, postgres, INLINE_READS=inline)) as deployment:
                click.echo(f"{label:<28} {_measure(deployment, origin, **load)}")


if __name__ == "__main__":
    main()
