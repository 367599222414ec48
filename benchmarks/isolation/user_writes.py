"""What 20 consents or profiles written a second cost the calls that run beside them."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable

import aiohttp
import click
import uvloop

from benchmarks import load
from benchmarks.isolation.bounds import check
from benchmarks.stage import Stage, cpu_ms, leaders_of, scaled_option
from tests.harness.clients import AccountClient, Server

WRITES_A_SECOND, _CONCURRENCY, _SECONDS, MAX_LOSS_PERCENT = 20, 16, 1.5, 15
_LONE_WRITES = 200

Write = Callable[[aiohttp.ClientSession, int], Awaitable[None]]
_numbers = itertools.count()


def _writes(server: Server) -> dict[str, Write]:
    consents, agent = list[str](), server.agent.name

    async def consent(session: aiohttp.ClientSession, number: int) -> None:
        """Gives two consents for each one that it revokes."""
        if number % 3 == 0 and consents:
            await (await session.delete(f"/api/v1/consents/{consents.pop()}")).read()
        else:
            body = {"user": f"user-{number}", "agent": agent, "scopes": ["mail"]}
            consents.append((await (await session.post("/api/v1/consents", json=body)).json())["id"])

    async def profile(session: aiohttp.ClientSession, number: int) -> None:
        body = {"language": "zh", "attributes": {"number": number}}
        await (await session.put(f"/api/v1/users/user-{number % 100}", json=body)).read()

    return {"write of a consent": consent, "write of a profile": profile}


async def keep_writing(writer: AccountClient, write: Write, count: int, interval: float) -> None:
    """Starts a write at each interval, whether or not the last has ended. With no interval, it sends one at a time."""
    headers, began = {"Authorization": f"Bearer {writer.key}"}, time.monotonic()
    no_cookies = aiohttp.DummyCookieJar()
    async with aiohttp.ClientSession(
        writer.url, headers=headers, cookie_jar=no_cookies, raise_for_status=True
    ) as session:
        started = []
        for index in range(count):
            started.append(asyncio.ensure_future(write(session, next(_numbers))))
            await (asyncio.sleep(began + (index + 1) * interval - time.monotonic()) if interval else started[-1])
        await asyncio.gather(*started)


async def rate_beside(work: load.Work, writer: AccountClient, write: Write | None) -> float:
    count = round(_SECONDS * WRITES_A_SECOND)
    writing = keep_writing(writer, write, count, 1 / WRITES_A_SECOND) if write else asyncio.sleep(0)
    calls, _ = await asyncio.gather(load.keep_asking(work, _CONCURRENCY, _SECONDS), writing)
    return calls.rate


def compare_rates(server: Server, writer: AccountClient, write: Write, what: str, rounds: int) -> None:
    uvloop.run(keep_writing(writer, write, 2 * WRITES_A_SECOND, 0))
    before = cpu_ms(leaders_of(server))
    uvloop.run(keep_writing(writer, write, _LONE_WRITES, 0))
    cost = (cpu_ms(leaders_of(server)) - before) / _LONE_WRITES
    check(f"One {what}", cost, "CPU-ms", at_most=10 * MAX_LOSS_PERCENT / WRITES_A_SECOND)
    work = load.rest_calls(f"{server.url}/skills/air", server.agent.key)
    uvloop.run(rate_beside(work, writer, None))
    rates: dict[Write | None, list[float]] = {None: [], write: []}
    for number in range(rounds):
        for each in list(rates)[:: -1 if number % 2 else 1]:
            rates[each].append(uvloop.run(rate_beside(work, writer, each)))
    check("Calls under five rules, one of which reads the user", statistics.mean(rates[None]), "a second")
    loss = 100 * (1 - sum(rates[write]) / sum(rates[None]))
    check(f"Fall in that rate beside {WRITES_A_SECOND} of them a second", loss, "%", at_most=MAX_LOSS_PERCENT)


@click.command()
@scaled_option
@click.option("--rounds", default=15, help="How many short rounds of each kind to interleave.")
def main(scaled: bool, rounds: int = 15) -> None:
    with Stage(scaled) as stage:
        server = stage.governed_server()
        for what, write in _writes(server).items():
            compare_rates(server, server.issuer, write, what, rounds)


if __name__ == "__main__":
    main()
