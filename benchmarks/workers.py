"""Measures how many more calls four workers serve than one, when each is bounded by its concurrency."""

import statistics

import click

from benchmarks import air, load
from benchmarks.stage import Stage

_WORKERS = 4


@click.command()
@click.option("--concurrency", default=16, show_default=True, help="Of each worker. One skill may use half of it.")
@click.option("--rounds", default=5, show_default=True)
@click.option("--seconds", default=8.0, show_default=True, help="Of each round.")
def main(concurrency: int, rounds: int, seconds: float) -> None:
    # Twice as many clients as all the workers have room for, so that calls are always waiting.
    clients = concurrency * _WORKERS
    click.echo(f"upstream {air.SLOW_SECONDS * 1000:.0f} ms, concurrency {concurrency}, {clients} clients")
    with Stage(scaled=True) as stage:
        server = stage.server(WORKER_CONCURRENCY=concurrency)
        work = load.rest_calls(stage.publish(server, "slow"), server.agent.key)

        def measure(label: str) -> float:
            _warm_up, *rates = (load.run(work, clients, seconds).rate for _ in range(rounds + 1))
            click.echo(f"{label:<10} {load.spread(rates, '.1f')} calls a second")
            return statistics.median(rates)

        one = measure("1 worker")
        for worker in [server.deployment.launch("worker") for _ in range(_WORKERS - 1)]:
            worker.until_ready()
        click.echo(f"{'ratio':<10} {measure(f'{_WORKERS} workers') / one:.2f}")


if __name__ == "__main__":
    main()
