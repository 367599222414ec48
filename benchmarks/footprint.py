"""Measures an embedded server's start-up time, its CPU and memory when idle, and its memory under long load."""

import time

import click

from benchmarks import load
from benchmarks.stage import Stage, cpu_ms, leaders_of, resident_megabytes
from tests.harness.deployment import Deployment

_STARTS, _IDLE_SECONDS = 5, 30


def _seconds_to_start(deployment: Deployment) -> float:
    for process in deployment.running():
        process.stop()
    began = time.perf_counter()
    deployment.start()
    return time.perf_counter() - began


@click.command()
@click.option("--minutes", default=10, show_default=True, help="Of load.")
def main(minutes: int) -> None:
    with Stage(scaled=False) as stage:
        stage.callback((new := Deployment(stage.folder())).close)
        click.echo(f"ready, a new home   {_seconds_to_start(new):.1f} s")
        new.close()
        server = stage.governed_server()
        starts = [_seconds_to_start(server.deployment) for _ in range(_STARTS)]
        click.echo(f"ready, again        {load.spread(starts, '.1f')} s")
        time.sleep(5)
        before = cpu_ms(leaders := leaders_of(server))
        time.sleep(_IDLE_SECONDS)
        share = (cpu_ms(leaders) - before) / 1000 / _IDLE_SECONDS
        click.echo(f"idle                {resident_megabytes(leaders):.0f} MB resident, {share:.1%} of a core")
        for minute in range(1, minutes + 1):
            result = load.run(load.mcp_calls(f"{server.url}/mcp", server.agent.key, "air"), 16, 60)
            click.echo(f"minute {minute:<12} {resident_megabytes(leaders):.0f} MB at {result.rate:.0f} calls a second")


if __name__ == "__main__":
    main()
