"""A fake air-quality API on loopback, which the benchmarks use as their upstream."""

import asyncio
import contextlib
import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any

import uvloop
from aiohttp import web

from tests.harness import free_port

SLOW_SECONDS = 0.2
INPUT = {
    "type": "object",
    "required": ["city"],
    "properties": {"city": {"type": "string", "minLength": 2}, "password": {"type": "string"}},
}
OUTPUT = {"type": "object", "required": ["city", "aqi"], "properties": {"aqi": {"type": "integer"}}}


def question(number: int) -> dict[str, Any]:
    return {"city": f"city{number}", "password": "to-be-redacted"}


def answer_to(asked: dict[str, Any]) -> dict[str, Any]:
    return {"city": asked["city"], "aqi": 21}


def _serve(port: int) -> None:
    async def at_once(request: web.Request) -> web.Response:
        return web.json_response(answer_to(await request.json()))

    async def slowly(request: web.Request) -> web.Response:
        await asyncio.sleep(SLOW_SECONDS)
        return await at_once(request)

    app = web.Application()
    app.add_routes([web.post("/air", at_once), web.post("/slow", slowly)])
    web.run_app(
        app, host="127.0.0.1", port=port, print=None, access_log=None, loop=uvloop.new_event_loop(), backlog=1024
    )


@contextlib.contextmanager
def running_upstream(serve: Callable[[int], None] = _serve) -> Iterator[str]:
    """Runs this API, or what `serve` serves on a port, in another process, and yields its origin."""
    upstream = multiprocessing.Process(target=serve, args=(port := free_port(),), daemon=True)
    upstream.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        upstream.terminate()
