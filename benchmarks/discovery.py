"""Long polls beside calls; and, where the public test data is at hand, importing and searching."""

import asyncio
import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import click
import uvloop

from benchmarks.load import call_for, publish_skill, running_upstream
from tests.harness import bfcl
from tests.harness.clients import Server
from tests.harness.deployment import Deployment
from tests.harness.openapi import document, import_document, operation, parameter
from tests.harness.services import Postgres
from tests.harness.tooling import DATA, release_import

_POLLS, _SKILLS, _ROUNDS, _SECONDS = 500, 200, 5, 3


async def _round(server: Server, name: str, changed: str, enabled: bool) -> tuple[float, float, float]:
    """Calls a second without the polls and with them, and the seconds from a change until the last has its list."""
    url, headers = f"{server.url}/skills/{name}", {"Authorization": f"Bearer {server.agent.key}"}
    known = server.agent.request("GET", "/skills").headers["ETag"]

    async def poll(session: aiohttp.ClientSession, user: int) -> float:
        sent = {"If-None-Match": known, "X-User-ID": f"user{user}"}
        async with session.get(f"{server.url}/skills?wait=60", headers=sent) as response:
            if response.status != 200 or (f'"{changed}"'.encode() in await response.read()) != enabled:
                raise click.ClickException(f"A poll ended with {response.status}, or with the wrong list.")
        return time.perf_counter()

    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        alone = len(await call_for(url, server.agent.key, 16, _SECONDS))
        polls = asyncio.gather(*(poll(session, user) for user in range(_POLLS)))
        await asyncio.sleep(2)
        beside = len(await call_for(url, server.agent.key, 16, _SECONDS))
        began = time.perf_counter()
        await asyncio.to_thread(server.admin.do, "PATCH", f"/skills/{changed}", {"enabled": enabled})
        return alone / _SECONDS, beside / _SECONDS, max(await polls) - began


def _polls(server: Server, origin: str) -> Iterator[str]:
    name, described = publish_skill(server, origin), {"parameters": [parameter("city", required=True)]}
    paths = {f"/{number}": {"get": operation(f"read{number}", **described)} for number in range(_SKILLS - 1)}
    release_import(server, batch := import_document(server, document(paths), origin))
    changed = batch["imported"][0]["name"]
    rounds = [uvloop.run(_round(server, name, changed, number % 2 == 1)) for number in range(_ROUNDS + 1)]
    alone, beside, woken = zip(*rounds[1:], strict=True)
    for label, rates in (("no polls", alone), (f"{_POLLS} polls", beside)):
        yield f"{label:<24} {statistics.median(rates):.0f} calls/s ({min(rates):.0f}-{max(rates):.0f})"
    yield f"{'all polls answered in':<24} {statistics.median(woken):.2f} s (at most {max(woken):.2f})"


def _imports(server: Server, origin: str) -> Iterator[str]:
    for file in sorted(DATA.glob("openapi/*.*")):
        began = time.perf_counter()
        batch = import_document(server, file.read_text(encoding="utf-8"), origin)
        counts = f"{len(batch['imported'])} imported, {len(batch['skipped'])} skipped"
        yield f"{file.name:<24} {counts} in {time.perf_counter() - began:.1f} s"


def _search(server: Server, origin: str) -> Iterator[str]:
    if bfcl.FOLDER.exists():
        yield "{:<24} first {:.1%}, in the top five {:.1%}".format("BFCL live_simple", *bfcl.search_scores(server))


@click.command()
@click.option("--scaled", is_flag=True, help="On a private PostgreSQL and Redis, with one web process and one worker.")
def main(scaled: bool) -> None:
    with contextlib.ExitStack() as stack:
        origin = stack.enter_context(running_upstream())
        postgres = stack.enter_context(contextlib.closing(Postgres())) if scaled else None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = Server(stack.enter_context(contextlib.closing(Deployment(folder, postgres))).start())
        for measure in (_polls, _imports, _search):
            for line in measure(server, origin):
                click.echo(line)


if __name__ == "__main__":
    main()
