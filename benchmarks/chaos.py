"""Sends non-repeatable writes while killing processes, Redis and PostgreSQL, and counts the lost and repeated writes.

Everything that it starts is on loopback, and it signals only what it started.
"""

import asyncio
import contextlib
import random
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import aiohttp
import click
import uvloop
from aiohttp import web

from benchmarks.chaos_client import RetryingClient
from benchmarks.chaos_faults import Fault, embedded_faults, scaled_faults
from tests.harness import eventually, free_port
from tests.harness.clients import Server, writing
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres

MIN_SUCCESS_RATE = 0.95
_SHORT = {"writes": 1500, "rounds": 1, "lease": 3}
_FULL = {"writes": 5000, "rounds": 2, "lease": 15}


class CountingUpstream:
    """An upstream that counts every request it receives, and ignores idempotency keys."""

    def __init__(self, chance: random.Random) -> None:
        self.heard: Counter[int] = Counter()
        self.port, self._chance = free_port(), chance

    async def _answer(self, request: web.Request) -> web.Response:
        number = (await request.json())["number"]
        self.heard[number] += 1
        await asyncio.sleep(self._chance.uniform(0, 0.2))
        return web.json_response({"number": number})

    async def start(self) -> web.AppRunner:
        app = web.Application()
        app.router.add_post("/send", self._answer)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", self.port).start()
        return runner


async def _inject(faults: list[Fault], client: RetryingClient) -> int:
    """Spreads the faults over the writes, and returns the sum of the calls that were in flight at each fault."""
    in_flight, step = 0, client.writes // (len(faults) + 1)
    for index, fault in enumerate(faults, 1):
        await asyncio.to_thread(eventually, partial(client.has_begun, index * step), 600)
        # Writes go on during a fault, but not so far that the later faults would find none left.
        client.allowed = (index + 1) * step
        in_flight += client.in_flight
        click.echo(f"  write {client.begun}, {client.in_flight} in flight: {fault.name}")
        await asyncio.to_thread(fault.inject)
        client.allowed = client.writes
        await asyncio.sleep(0.3)
    return in_flight


def _count_outcomes(client: RetryingClient, heard: Counter[int]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for number in range(client.writes):
        reply = client.replies.get(number)
        if reply and reply["error"] and reply["error"]["code"] == "OUTCOME_UNKNOWN":
            counts["unknown"] += 1
        elif reply and reply["status_code"] == 200 and heard[number] and reply["data"] == {"number": number}:
            counts["succeeded"] += 1
        elif reply and reply["error"] and not heard[number]:
            counts["failed"] += 1
        else:
            counts["lost"] += 1  # The write got no answer, or an answer that the upstream's count contradicts.
        counts["sent twice"] += heard[number] > 1
    return counts


def _recorded(server: Server, **query: object) -> int:
    count, cursor = 0, ""
    while cursor is not None:
        page = server.admin.get("/calls", limit=1000, cursor=cursor, **query)
        count, cursor = count + len(page["results"]), page["next"]
    return count


async def _run(
    deployment: Deployment, urls: list[str], faults: list[Fault], counts: Counter[str], writes: int, seed: int
) -> list[str]:
    """Runs the writes and returns the guarantees that were broken. A fault may add its own write to `counts`."""
    upstream, server = CountingUpstream(random.Random(seed)), Server(deployment.start())
    runner = await upstream.start()
    origin = server.allow(f"http://127.0.0.1:{upstream.port}")["origin"]
    skill = server.publish(execution=writing(f"{origin}/send", max_retries=2))
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {server.agent.key}"}) as session:
        client = RetryingClient(session, urls, skill, writes, random.Random(seed))
        in_flight, _ = await asyncio.gather(_inject(faults, client), client.send_all())
    # Wait until the sweeper would have picked up any call that was wrongly left behind, so that it is counted.
    await asyncio.sleep(int(deployment.env["SKILLWARD_LEASE_SECONDS"]) + 3)
    await runner.cleanup()

    counts.update(_count_outcomes(client, upstream.heard))
    counts["lost"] += sum(_recorded(server, state=state) for state in ("queued", "running"))
    summary = ", ".join(f"{name} {counts[name]}" for name in ("succeeded", "failed", "unknown", "lost", "sent twice"))
    click.echo(f"  {summary} (in flight at the faults: {in_flight})")
    promises = {
        "no call is lost": not counts["lost"],
        "no call is sent twice": not counts["sent twice"],
        f"at least {MIN_SUCCESS_RATE:.0%} succeed": counts["succeeded"] >= MIN_SUCCESS_RATE * writes,
        "unknowns do not exceed the calls in flight at the faults": counts["unknown"] <= in_flight,
        "each unknown waits to be settled": counts["unknown"] == _recorded(server, unsettled=True),
    }
    return [promise for promise, kept in promises.items() if not kept]


def _trial(scaled: bool, seed: int, writes: int, rounds: int, lease: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(contextlib.closing(Postgres())) if scaled else None
        deployment = stack.enter_context(contextlib.closing(Deployment(folder, postgres, LEASE_SECONDS=lease)))
        urls, chance, counts = [deployment.url], random.Random(seed), Counter[str]()
        if scaled:
            deployment.commands += [["serve", "--port", port := free_port()], ["worker"]]
            urls.append(f"http://127.0.0.1:{port}")
        each_once = (
            scaled_faults(deployment, lease, chance, counts) if scaled else embedded_faults(deployment, lease, chance)
        )
        faults = each_once * rounds
        chance.shuffle(faults)
        if broken := uvloop.run(_run(deployment, urls, faults, counts, writes, seed)):
            click.echo(deployment.logs()[-20_000:], err=True)
        return broken


@click.command()
@click.option("--short", is_flag=True, help="1,500 writes, each fault once, and 3 s leases.")
@click.option("--mode", "modes", multiple=True, type=click.Choice(["scaled", "embedded"]), help="By default, both.")
@click.option("--seed", default=1, show_default=True, help="For the order of the faults, and whom they hit.")
def main(short: bool, modes: tuple[str, ...], seed: int) -> None:
    size, broken = _SHORT if short else _FULL, []
    for mode in modes or ("scaled", "embedded"):
        click.echo(f"{mode}: {size['writes']} writes")
        broken += [f"Broken in the {mode} mode: {promise}." for promise in _trial(mode == "scaled", seed, **size)]
    sys.exit("\n".join(broken) or None)


if __name__ == "__main__":
    main()
