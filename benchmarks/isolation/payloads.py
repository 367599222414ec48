"""Large replies and inputs: their CPU for each megabyte, their memory, and a small call beside them."""

import asyncio
import json
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import click
import msgspec
import requests
from aiohttp import web

from benchmarks import load
from benchmarks.air import running_upstream
from benchmarks.isolation.bounds import check
from benchmarks.stage import Stage, cpu_ms, leaders_of, resident_megabytes, scaled_option, until_chained
from skills_app.formats.mcp import STATELESS_REVISION
from tests.harness.clients import Server, object_schema, reading, writing

_MEGABYTE, _AT_ONCE, _LARGEST = 1_000_000, 16, 9
_MAX_CPU_MS, _MAX_PLAIN_CALLS, _MAX_P99_MS = 80, 30, 250
_SECONDS_TO_SETTLE = 5
_SECRET = "to-be-redacted"
_ROW = object_schema(["id"], id={"type": "integer"}, name={"type": "string"}, tags={"items": {"type": "string"}})
_ROW["properties"] |= {name: {} for name in ("price", "in_stock", "updated", "email", "text", "vector")}
_SCHEMA = object_schema(["items"], items={"type": "array", "items": _ROW}, password={"type": "string"})


def _object(number: int) -> dict[str, Any]:
    row = {"id": number, "name": f"item {number}", "price": number / 4, "in_stock": True, "tags": ["new", "red"]}
    return row | {"updated": "2025-01-02T03:04:05Z"}


# For each shape of payload, the function that makes an item of its list.
_SHAPES: dict[str, Callable[[int], Any]] = {
    "objects": _object,
    "chinese": lambda number: _object(number) | {"name": f"第{number}号商品：红色的棉质衬衫"},
    "strings": lambda number: {"id": number, "text": 'The key point: pass it on, and say "done".\n' * 5000},
    "numbers": lambda number: {"id": number, "vector": [each.gauss(0, 0.1) for each in [random.Random(number)] * 256]},
    "invalid": lambda number: _object(number) | {"id": str(number)},
    "sensitive": lambda number: _object(number) | {"email": f"user{number}@example.com"},
}


@cache
def _payload(shape: str, megabytes: int) -> dict[str, Any]:
    items, size = list[Any](), 0
    while (size := size + len(msgspec.json.encode(item := _SHAPES[shape](len(items)))) + 1) < megabytes * _MEGABYTE:
        items.append(item)
    return {"items": items}


@cache
def _text(shape: str, megabytes: int) -> bytes:
    return msgspec.json.encode(_payload(shape, megabytes))


def _serve(port: int) -> None:
    async def give(request: web.Request) -> web.Response:
        asked = await request.json()
        return web.Response(body=_text(asked["shape"], asked["megabytes"]), content_type="application/json")

    async def take(request: web.Request) -> web.Response:
        return web.json_response({"taken": (await request.read()).count(b'"id":')})

    async def as_a_tool(request: web.Request) -> web.Response:
        message = await request.json()
        result: dict[str, Any] = {"supportedVersions": [STATELESS_REVISION]}
        if message["method"] == "tools/call":
            text = _text(*map(message["params"]["arguments"].get, ("shape", "megabytes")))
            result = {"content": [{"type": "text", "text": text.decode()}], "structuredContent": msgspec.Raw(text)}
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": message["id"], "result": result})
        return web.Response(body=body, content_type="application/json")

    app = web.Application(client_max_size=2 * _MEGABYTE)
    app.add_routes([web.post("/give", give), web.post("/take", take), web.post("/mcp", as_a_tool)])
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, loop=asyncio.new_event_loop())


def _publish(server: Server, origin: str) -> None:
    server.allow(origin, AIR_TOKEN="benchmark-token")
    auth = {"type": "bearer_token", "token_source": "env:AIR_TOKEN"}
    give = reading(f"{origin}/give", method="http_post", auth=auth)
    marked = json.loads(json.dumps(_SCHEMA))
    marked["properties"]["items"]["items"]["properties"]["email"] = {"x-sensitive": True}
    tool = reading(f"{origin}/mcp", method="mcp", tool="give", mcp_revision=STATELESS_REVISION, auth=auth)
    server.publish("give", output_schema=_SCHEMA, execution=give)
    server.publish("give_anything", execution=give)
    server.publish("give_mismatched", output_schema=_SCHEMA, execution=give | {"on_invalid_output": "pass"})
    server.publish("give_marked", output_schema=marked, execution=give)
    server.publish("give_by_tool", output_schema=_SCHEMA, execution=tool)
    server.publish("write_and_give", output_schema=_SCHEMA, execution=writing(f"{origin}/give", auth=auth))
    server.publish("take", input_schema=_SCHEMA, execution=writing(f"{origin}/take", auth=auth))
    server.publish("take_anything", execution=writing(f"{origin}/take", auth=auth))


class _LargeCall:
    """A call with a large reply or, for a skill whose name begins with `take`, a large input."""

    def __init__(
        self, server: Server, skill: str, shape: str = "objects", megabytes: int = 1, way: str = "REST"
    ) -> None:
        self._server, self._skill, self._shape, self._way = server, skill, shape, way
        self._payload, self.megabytes = _payload(shape, megabytes), len(_text(shape, megabytes)) / _MEGABYTE
        self.is_input = skill.startswith("take")
        given = (self._payload if self.is_input else {"shape": shape, "megabytes": megabytes}) | {"password": _SECRET}
        rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": skill, "arguments": given}}
        self._body = msgspec.json.encode(rpc if way == "MCP" else given)

    def send(self, number: int = 0) -> bytes:
        agent, path = self._server.agent, "/mcp" if self._way == "MCP" else f"/skills/{self._skill}"
        headers = {"Authorization": f"Bearer {agent.key}", "X-Skill-Context-ID": f"large-{number}"}
        headers |= {"Prefer": "respond-async"} if self._way == "collected" else {}
        with requests.Session() as session:
            session.trust_env = False
            reply = session.post(agent.url + path, self._body, headers=headers, timeout=90)
        if self._way != "collected":
            return reply.content
        return bytes(agent.collect(reply.json()["execution_metadata"]["call_id"]).content)

    def is_right(self, text: bytes) -> bool:
        reply, items = msgspec.json.decode(text), self._payload["items"]
        data = reply["result"].get("structuredContent") if self._way == "MCP" else reply["data"]
        if self.is_input and self._shape == "invalid":
            return b"VALIDATION_FAILED" in text
        if self._shape == "sensitive":
            items = [item | {"email": "[REDACTED]"} for item in items]
        return bool(data == ({"taken": len(items)} if self.is_input else {"items": items}))

    def require_right(self, replies: list[bytes]) -> None:
        if wrong := [reply for reply in replies if not self.is_right(reply)]:
            raise click.ClickException(f"A wrong reply from {self._skill}: {wrong[0][:1000]!r}")


def _cpu_ms_of(server: Server, work: Callable[[], Any]) -> tuple[float, Any]:
    before, result = cpu_ms(leaders_of(server)), work()
    until_chained(server)
    return cpu_ms(leaders_of(server)) - before, result


def _cpu_ms_a_megabyte(server: Server, call: _LargeCall, times: int) -> float:
    call.send()
    spent, replies = _cpu_ms_of(server, lambda: [call.send() for _ in range(times)])
    call.require_right(replies)
    return spent / times / call.megabytes


def _check_cpu(server: Server, what: str, call: _LargeCall, times: int) -> float:
    cost = _cpu_ms_a_megabyte(server, call, times)
    # Scaled, an input is parsed and redacted in the web process, and again in the worker.
    processes = 2 if call.is_input and server.deployment.postgres else 1
    check(what, cost, "CPU-ms", at_most=processes * _MAX_CPU_MS)
    return cost


def _measure_cpu(server: Server, small_url: str) -> None:
    plain = partial(load.run, load.mcp_calls(f"{server.url}/mcp", server.agent.key, "air"), 1, requests=200)
    plain()
    plain_ms = _cpu_ms_of(server, plain)[0] / 200
    check("a lone plain call", plain_ms, "CPU-ms")
    for way in ("REST", "MCP"):
        for what, skill in (("reply", "give"), ("input", "take")):
            title = f"a megabyte of small objects, as the {what}, by {way}"
            cost = _check_cpu(server, title, _LargeCall(server, skill, way=way), 30)
            check("  in lone plain calls", cost / plain_ms, at_most=_MAX_PLAIN_CALLS)
    others = {
        f"a reply of {_LARGEST} MB": _LargeCall(server, "give", megabytes=_LARGEST),
        "a reply with no schema": _LargeCall(server, "give_anything"),
        "an input with no schema": _LargeCall(server, "take_anything"),
        "a reply that is collected later": _LargeCall(server, "give", way="collected"),
        "a reply that does not match its schema": _LargeCall(server, "give_mismatched", "invalid"),
        "an input that does not match its schema": _LargeCall(server, "take", "invalid"),
    }
    for shape in ("chinese", "strings", "numbers"):
        others |= {f"a reply of {shape}": _LargeCall(server, "give", shape)}
        others |= {f"an input of {shape}": _LargeCall(server, "take", shape)}
    for what, call in others.items():
        _check_cpu(server, f"a megabyte, in {what}", call, 4 if call.megabytes > 2 else 12)
    # A tool sends its data twice, as structured content and as text.
    cost = _cpu_ms_a_megabyte(server, _LargeCall(server, "give_by_tool", way="MCP"), 4) / 2
    check("a megabyte, in the reply of an MCP upstream", cost, "CPU-ms", at_most=_MAX_CPU_MS)
    cost = _cpu_ms_a_megabyte(server, _LargeCall(server, "give_marked", "sensitive"), 2)
    check("a megabyte, in a reply with a different secret in every object", cost, "CPU-ms")


def _small_calls(url: str, key: str, stop: Any) -> list[float]:
    """Makes a call every 50 ms, whether or not the last has ended, so that a stall counts for as long as it lasts."""

    async def keep_calling() -> list[float]:
        calls = []
        while not stop.is_set():
            calls.append(asyncio.create_task(load.keep_asking(load.rest_calls(url, key), 1, requests=1)))
            await asyncio.sleep(0.05)
        return [each.latencies[0] for each in await asyncio.gather(*calls)]

    return asyncio.run(keep_calling())


def _beside(server: Server, small_url: str, what: str, call: _LargeCall, times: int) -> None:
    """Makes `times` large calls, 16 at once, while another process makes small ones. Any wrong reply is an error."""
    call.send()
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(1) as other, ThreadPoolExecutor(_AT_ONCE) as pool:
        small = other.submit(_small_calls, small_url, server.agent.key, stop := manager.Event())
        began, peak = time.monotonic(), 0.0
        large: list[Future[bytes]] = [pool.submit(call.send, number) for number in range(times)]
        while not all(each.done() for each in large):
            peak = max(peak, resident_megabytes(leaders_of(server)))
            time.sleep(0.1)
        seconds = time.monotonic() - began
        stop.set()
        latencies = small.result()
    call.require_right([each.result() for each in large])
    check(f"{what}: all succeeded in", seconds, "s")
    check("  peak memory", peak, "MB", at_most=1000)
    check(f"  p50 of {len(latencies)} small calls beside them", 1000 * statistics.median(latencies), "ms")
    check("  p99", 1000 * statistics.quantiles(latencies, n=100, method="inclusive")[-1], "ms", at_most=_MAX_P99_MS)
    check("  the slowest", 1000 * max(latencies), "ms")


def _largest_process(server: Server) -> float:
    return max(resident_megabytes([leader]) for leader in leaders_of(server))


def _measure_isolation(server: Server, small_url: str) -> None:
    for what, call, times in (
        (f"writes with replies of {_LARGEST} MB", _LargeCall(server, "write_and_give", megabytes=_LARGEST), 48),
        (f"replies of {_LARGEST} MB by MCP", _LargeCall(server, "give", megabytes=_LARGEST, way="MCP"), 48),
        ("replies of 9 MB from an MCP upstream", _LargeCall(server, "give_by_tool", megabytes=4), 48),
        ("inputs of 1 MB", _LargeCall(server, "take"), 192),
    ):
        # With fewer of them, there would be so few small calls that their p99 was simply the slowest.
        _beside(server, small_url, f"{times} {what}, {_AT_ONCE} at once", call, times)
    time.sleep(_SECONDS_TO_SETTLE)
    # Python's allocator keeps each megabyte in which a single object still lives, so not all of the memory returns.
    check("the largest process, when idle again", _largest_process(server), "MB")


_PARTS = {"cpu": _measure_cpu, "isolation": _measure_isolation}


@click.command()
@scaled_option
@click.option("--only", type=click.Choice(list(_PARTS)), help="Runs one part.")
def main(scaled: bool, only: str | None) -> None:
    with Stage(scaled) as stage, running_upstream(_serve) as origin:
        # On a busy machine, the last of 16 callers would otherwise be told to collect its result later.
        server = stage.server(WAIT_SECONDS=80, MCP_WAIT_SECONDS=80)
        small_url = stage.publish(server)
        _publish(server, origin)
        check("the largest process, idle", _largest_process(server), "MB", at_most=200)
        for name in [only] if only else _PARTS:
            _PARTS[name](server, small_url)


if __name__ == "__main__":
    main()
