"""A skill whose upstream answers at once on loopback, and clients that call it and check every reply."""

import asyncio
import contextlib
import math
import multiprocessing
import sys
import time
from collections.abc import Iterator

import aiohttp
import click
import uvloop
from aiohttp import web

from tests.harness import free_port
from tests.harness.clients import Server, reading

_INPUT = {"type": "object", "required": ["city"], "properties": {"city": {"type": "string", "minLength": 2}}}
_OUTPUT = {"type": "object", "required": ["city", "aqi"], "properties": {"aqi": {"type": "integer"}}}


def _serve_upstream(port: int) -> None:
    async def answer(request: web.Request) -> web.Response:
        return web.json_response({"city": request.match_info["city"], "aqi": 21})

    app = web.Application()
    app.router.add_get("/air/{city}", answer)
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, loop=uvloop.new_event_loop())


async def call_for(
    url: str, key: str, concurrency: int, seconds: float = math.inf, calls: int = sys.maxsize
) -> list[float]:
    """Each call's latency. It stops at whichever bound comes first."""
    latencies: list[float] = []
    headers = {"Authorization": f"Bearer {key}", "X-Skill-Context-ID": "benchmark", "X-User-ID": "u1"}
    deadline, numbers = time.perf_counter() + seconds, iter(range(calls))

    async def keep_calling(session: aiohttp.ClientSession) -> None:
        for number in numbers:
            if (started := time.perf_counter()) >= deadline:
                return
            city = f"city{number}"
            async with session.post(url, json={"city": city}) as response:
                reply = await response.json()
            if reply["data"] != {"city": city, "aqi": 21}:
                raise click.ClickException(f"A wrong reply: {reply}")
            latencies.append(time.perf_counter() - started)

    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(keep_calling(session) for _ in range(concurrency)))
    return latencies


@contextlib.contextmanager
def running_upstream() -> Iterator[str]:
    """Gives its origin."""
    upstream = multiprocessing.Process(target=_serve_upstream, args=(port := free_port(),), daemon=True)
    upstream.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        upstream.terminate()


def publish_skill(server: Server, origin: str) -> str:
    server.allow(origin, AIR_TOKEN="benchmark-token")
    execution = reading(origin + "/air/{city}", auth={"type": "bearer_token", "token_source": "env:AIR_TOKEN"})
    return server.publish(input_schema=_INPUT, output_schema=_OUTPUT, execution=execution)
