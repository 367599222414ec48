"""What an agent stores and costs when it sends refused calls as fast as it can, and ignores Retry-After."""

import asyncio
import itertools
import json
import statistics
import time
from dataclasses import dataclass

import aiohttp
import click
import uvloop

from benchmarks import load
from benchmarks.isolation.bounds import check
from benchmarks.stage import Stage, cpu_ms, leaders_of, scaled_option, until_chained
from tests.harness.clients import Server, expect

_CONCURRENCY, _SECONDS, _MAX_START_SECONDS = 16, 5, 60
_MEGABYTE = json.dumps({"rows": [{"id": number, "name": "x"} for number in range(42_000)]}, separators=(",", ":"))
_STORED = (
    "SELECT COUNT(*), COALESCE(MAX(LENGTH(input) + LENGTH(outcome) + LENGTH(sealed)), 0) "
    "FROM skills_app_callpayload JOIN skills_app_call ON call_id = id WHERE agent_name = %s"
)


@dataclass(frozen=True)
class FloodCase:
    title: str
    given: str
    # The rows that the default limits allow in a minute.
    max_rows: int
    by_mcp: bool = False
    changes_user: bool = False


_CASES = (
    FloodCase("1 MB inputs by REST", _MEGABYTE, 25),
    FloodCase("1 MB inputs by MCP", _MEGABYTE, 25, by_mcp=True),
    FloodCase("1 MB inputs, each for a new user", _MEGABYTE, 125, changes_user=True),
    FloodCase("Small inputs", "{}", 1200),
)


class FloodingAgent:
    def __init__(self, server: Server, case: FloodCase) -> None:
        self.account, self._case, self._users = server.account("agent"), case, itertools.count()
        for name in ("air", "any"):
            server.grant(name, self.account)
        call = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"air","arguments":{case.given}}}}}'
        self._url = f"{server.url}/mcp" if case.by_mcp else f"{server.url}/skills/air"
        self._body = (call if case.by_mcp else case.given).encode()
        self.recorded, self.throttled = 0, list[float]()

    async def send(self, seconds: float, *, until_throttled: bool = False, concurrency: int = _CONCURRENCY) -> None:
        """Notes how long each throttled request took."""
        deadline = time.monotonic() + seconds

        async def repeat(session: aiohttp.ClientSession) -> None:
            while (began := time.monotonic()) < deadline and not (until_throttled and self.throttled):
                user = f"user-{next(self._users) if self._case.changes_user else 0}"
                async with session.post(self._url, data=self._body, headers={"X-User-ID": user}) as response:
                    reply = await response.read()
                if b'"code":"THROTTLED"' in reply and "Retry-After" in response.headers:
                    self.throttled.append(time.monotonic() - began)
                elif b'"code":"VALIDATION_FAILED"' in reply:
                    self.recorded += 1
                else:
                    raise click.ClickException(f"A wrong reply: {reply[:1000]!r}")

        headers = {"Authorization": f"Bearer {self.account.key}", "X-Skill-Context-ID": "flood"}
        async with aiohttp.ClientSession(headers=headers) as session:
            await asyncio.gather(*(repeat(session) for _ in range(concurrency)))


async def _calls_beside(flooder: FloodingAgent, work: load.Work) -> load.Round:
    return (await asyncio.gather(load.keep_asking(work, 1, _SECONDS / 2), flooder.send(_SECONDS / 2)))[0]


async def _large_call_beside(flooder: FloodingAgent) -> float:
    async def call() -> float:
        await asyncio.sleep(0.3)
        began = time.monotonic()
        expect(await asyncio.to_thread(flooder.account.call, "any", data=_MEGABYTE.encode(), user="another"), 200)
        return time.monotonic() - began

    return (await asyncio.gather(call(), flooder.send(1)))[0]


def _measure(server: Server, case: FloodCase) -> None:
    click.echo(f" {case.title}, {_CONCURRENCY} at once")
    flooder, began, leaders = FloodingAgent(server, case), time.monotonic(), leaders_of(server)
    before = cpu_ms(leaders)
    uvloop.run(flooder.send(_MAX_START_SECONDS, until_throttled=True))
    until_chained(server)
    check("CPU until it is throttled, which it may take once a minute", (cpu_ms(leaders) - before) / 1000, "s")
    before, already = cpu_ms(leaders), len(flooder.throttled)
    uvloop.run(flooder.send(_SECONDS))
    check(
        "CPU after that, with what an idle server uses",
        (cpu_ms(leaders) - before) / _SECONDS / 10,
        "% of a core",
        at_most=30,
    )
    check(
        "A throttled request that ignored Retry-After, p50",
        1000 * statistics.median(flooder.throttled[already:]),
        "ms",
        at_most=600,
    )
    time.sleep(1)
    already = len(flooder.throttled)
    uvloop.run(flooder.send(0.1, concurrency=1))
    check("A throttled request after a pause", 1000 * flooder.throttled[already], "ms", at_most=100)
    calls = uvloop.run(_calls_beside(flooder, load.rest_calls(f"{server.url}/skills/air", flooder.account.key)))
    check("The same agent's valid calls meanwhile, slowest", 1000 * max(calls.latencies), "ms", at_most=250)
    if not case.changes_user:
        seconds = uvloop.run(_large_call_beside(flooder))
        check("A valid 1 MB call for another user meanwhile", 1000 * seconds, "ms", at_most=1000)
    ((rows, largest),) = server.deployment.sql(_STORED + " AND status_code = 400", flooder.account.name)
    check("Rows stored", rows, at_most=case.max_rows * (1 + (time.monotonic() - began) // 60))
    check("The largest payload stored", largest, "bytes", at_most=2 * 4096)
    check("Replies that are neither a row nor a count in the metric", _uncounted(server, flooder, rows), at_most=0)


def _uncounted(server: Server, flooder: FloodingAgent, rows: int) -> float:
    time.sleep(1.5)  # The count is written once a second.
    lines = server.admin.request("GET", "/metrics").text.splitlines()
    series = f'skillward_throttled_requests_total{{agent="{flooder.account.name}"}}'
    counted = sum(float(line.split()[-1]) for line in lines if line.startswith(series))
    return abs(flooder.recorded - rows) + abs(len(flooder.throttled) - counted)


@click.command()
@scaled_option
def main(scaled: bool) -> None:
    with Stage(scaled) as stage:
        stage.publish(server := stage.server())
        server.publish("any")
        for case in _CASES:
            _measure(server, case)


if __name__ == "__main__":
    main()
