"""A load generator, whose clients send requests continuously and check every reply."""

import asyncio
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import click
import uvloop

from benchmarks.air import answer_to, question

_HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}


@dataclass(frozen=True)
class Work:
    """The requests to send. `body` and `is_right` receive the request's number. A request with no body is a GET."""

    url: str
    key: str
    body: Callable[[int], Any]
    is_right: Callable[[int, bytes], bool]
    # If true, as for the peers, wrong replies are counted. Otherwise a wrong reply ends the benchmark.
    may_fail: bool = False
    # Returns the next request's own headers.
    headers: Callable[[], dict[str, str]] | None = None


def headers_of(work: Work) -> dict[str, str]:
    return _HEADERS | {"Authorization": f"Bearer {work.key}", "X-Skill-Context-ID": "benchmark", "X-User-ID": "u1"}


def rest_calls(url: str, key: str) -> Work:
    return Work(url, key, question, lambda number, reply: json.loads(reply)["data"] == answer_to(question(number)))


def bare_calls(url: str) -> Work:
    return Work(url, "", question, lambda number, reply: json.loads(reply) == answer_to(question(number)))


def _rpc(number: int, method: str, **params: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def mcp_calls(url: str, key: str, tool: str, may_fail: bool = False) -> Work:
    def is_right(number: int, reply: bytes) -> bool:
        return bool(json.loads(reply).get("result", {}).get("structuredContent") == answer_to(question(number)))

    return Work(url, key, lambda n: _rpc(n, "tools/call", name=tool, arguments=question(n)), is_right, may_fail)


def mcp_lists(url: str, key: str, tools: int) -> Work:
    """Returns tools/list requests. The tools are counted without parsing, which would take longer than the request."""
    return Work(url, key, lambda n: _rpc(n, "tools/list"), lambda _, reply: reply.count(b'"outputSchema"') == tools)


def skill_lists(url: str, key: str, skills: int) -> Work:
    return Work(url, key, lambda _: None, lambda _, reply: reply.count(b'"card"') == skills)


@dataclass
class Round:
    # The seconds that each correct reply took.
    latencies: list[float] = field(default_factory=list)
    wrong: int = 0
    seconds: float = 0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    @property
    def p50_ms(self) -> float:
        return 1000 * statistics.median(self.latencies)


async def keep_asking(work: Work, concurrency: int, seconds: float = math.inf, requests: int = sys.maxsize) -> Round:
    """Sends requests until `seconds` or `requests` is reached. The round's time runs until the last reply arrives."""
    result, began, numbers = Round(), time.perf_counter(), iter(range(requests))

    async def ask(session: aiohttp.ClientSession) -> None:
        for number in numbers:
            if (started := time.perf_counter()) >= began + seconds:
                return
            body, headers = work.body(number), work.headers() if work.headers else None
            async with session.request("POST" if body else "GET", work.url, json=body, headers=headers) as response:
                reply = await response.read()
            if response.status == 200 and work.is_right(number, reply):
                result.latencies.append(time.perf_counter() - started)
            elif work.may_fail:
                result.wrong += 1
            else:
                raise click.ClickException(f"A wrong reply from {work.url}: {reply[:1000]!r}")

    async with aiohttp.ClientSession(headers=headers_of(work), connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(ask(session) for _ in range(concurrency)))
    result.seconds = time.perf_counter() - began
    return result


def run(work: Work, concurrency: int, seconds: float = math.inf, requests: int = sys.maxsize) -> Round:
    return uvloop.run(keep_asking(work, concurrency, seconds, requests))


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
