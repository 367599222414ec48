"""Calls a second, through Celery and with inline reads. Every reply is checked, and so is every call's record."""

import asyncio
import contextlib
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import aiohttp
import click
import uvloop
from aiohttp import web

from tests.harness import free_port
from tests.harness.clients import Server, reading
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres

_INPUT = {"type": "object", "required": ["city"], "properties": {"city": {"type": "string", "minLength": 2}}}
_OUTPUT = {"type": "object", "required": ["city", "aqi"], "properties": {"aqi": {"type": "integer"}}}


def _serve_upstream(port: int) -> None:
    async def answer(request: web.Request) -> web.Response:
        return web.json_response({"city": request.match_info["city"], "aqi": 21})

    app = web.Application()
    app.router.add_get("/air/{city}", answer)
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, loop=uvloop.new_event_loop())


async def _load(url: str, key: str, concurrency: int, seconds: float) -> list[float]:
    """Each call's latency."""
    latencies: list[float] = []
    headers = {"Authorization": f"Bearer {key}", "X-Skill-Context-ID": "benchmark"}
    deadline = time.perf_counter() + seconds

    async def keep_calling(session: aiohttp.ClientSession) -> None:
        while (started := time.perf_counter()) < deadline:
            city = f"city{len(latencies)}"
            async with session.post(url, json={"city": city}) as response:
                reply = await response.json()
            if reply["data"] != {"city": city, "aqi": 21}:
                raise click.ClickException(f"A wrong reply: {reply}")
            latencies.append(time.perf_counter() - started)

    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(keep_calling(session) for _ in range(concurrency)))
    return latencies


def _recorded_successes(server: Server) -> int:
    count, cursor = 0, ""
    while cursor is not None:
        page = server.admin.get("/calls", limit=1000, cursor=cursor, state="succeeded")
        count, cursor = count + len(page["results"]), page["next"]
    return count


def _measure(deployment: Deployment, origin: str, concurrency: int, seconds: float, rounds: int) -> str:
    server = Server(deployment.start())
    server.allow(origin, AIR_TOKEN="benchmark-token")
    execution = reading(origin + "/air/{city}", auth={"type": "bearer_token", "token_source": "env:AIR_TOKEN"})
    url = f"{server.url}/skills/{server.publish(input_schema=_INPUT, output_schema=_OUTPUT, execution=execution)}"
    warm_up, *measured = (uvloop.run(_load(url, server.agent.key, concurrency, s)) for s in (1, *[seconds] * rounds))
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
    port = free_port()
    upstream = multiprocessing.Process(target=_serve_upstream, args=(port,), daemon=True)
    upstream.start()
    with contextlib.ExitStack() as stack:
        stack.callback(upstream.terminate)
        postgres = stack.enter_context(contextlib.closing(Postgres())) if scaled else None
        for label, inline in (("through Celery", "false"), ("SKILLWARD_INLINE_READS=true", "true")):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with contextlib.closing(Deployment(folder, postgres, INLINE_READS=inline)) as deployment:
                click.echo(f"{label:<28} {_measure(deployment, f'http://127.0.0.1:{port}', **load)}")


if __name__ == "__main__":
    main()
