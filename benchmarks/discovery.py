"""Measures calls during many long polls and, if the public test data is present, importing."""

import asyncio
import time
from collections.abc import Iterator

import aiohttp
import click
import uvloop

from benchmarks import load
from benchmarks.stage import Stage, scaled_option
from tests.harness.clients import Server
from tests.harness.openapi import document, import_document, operation, parameter
from tests.harness.tooling import DATA, release_import

_POLLS, _SKILLS, _ROUNDS, _SECONDS = 500, 200, 5, 3


async def _round(server: Server, url: str, changed: str, enabled: bool) -> tuple[float, float, float]:
    """Returns calls per second without and with the polls, and the seconds from a change to the last poll's answer."""
    work, headers = load.rest_calls(url, server.agent.key), {"Authorization": f"Bearer {server.agent.key}"}
    known = server.agent.request("GET", "/skills").headers["ETag"]

    async def poll(session: aiohttp.ClientSession, user: int) -> float:
        sent = {"If-None-Match": known, "X-User-ID": f"user{user}"}
        async with session.get(f"{server.url}/skills?wait=60", headers=sent) as response:
            if response.status != 200 or (f'"{changed}"'.encode() in await response.read()) != enabled:
                raise click.ClickException(f"A poll ended with {response.status}, or with the wrong list.")
        return time.perf_counter()

    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        alone = (await load.keep_asking(work, 16, _SECONDS)).rate
        polls = asyncio.gather(*(poll(session, user) for user in range(_POLLS)))
        await asyncio.sleep(2)
        beside = (await load.keep_asking(work, 16, _SECONDS)).rate
        began = time.perf_counter()
        await asyncio.to_thread(server.admin.do, "PATCH", f"/skills/{changed}", {"enabled": enabled})
        return alone, beside, max(await polls) - began


def _polls(server: Server, stage: Stage) -> Iterator[str]:
    url, described = stage.publish(server), {"parameters": [parameter("city", required=True)]}
    paths = {f"/{number}": {"get": operation(f"read{number}", **described)} for number in range(_SKILLS - 1)}
    release_import(server, batch := import_document(server, document(paths), stage.origin))
    changed = batch["imported"][0]["name"]
    rounds = [uvloop.run(_round(server, url, changed, number % 2 == 1)) for number in range(_ROUNDS + 1)]
    alone, beside, woken = zip(*rounds[1:], strict=True)
    for label, rates in (("no polls", alone), (f"{_POLLS} polls", beside)):
        yield f"{label:<24} {load.spread(rates)} calls a second"
    yield f"{'all polls answered in':<24} {load.spread(woken, '.2f')} s"


def _imports(server: Server, stage: Stage) -> Iterator[str]:
    for file in sorted(DATA.glob("openapi/*.*")):
        began = time.perf_counter()
        batch = import_document(server, file.read_text(encoding="utf-8"), stage.origin)
        counts = f"{len(batch['imported'])} imported, {len(batch['skipped'])} skipped"
        yield f"{file.name:<24} {counts} in {time.perf_counter() - began:.1f} s"


@click.command()
@scaled_option
def main(scaled: bool) -> None:
    with Stage(scaled) as stage:
        server = stage.server()
        for measure in (_polls, _imports):
            for line in measure(server, stage):
                click.echo(line)


if __name__ == "__main__":
    main()
