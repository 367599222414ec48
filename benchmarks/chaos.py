"""Sends writes and workflows while killing processes, Redis and PostgreSQL, and counts the lost and repeated writes.

Everything that it starts is on loopback, and it signals only what it started.
"""

import asyncio
import contextlib
import random
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import click
import uvloop
from aiohttp import web

from benchmarks.chaos_client import STEPS_IN_A_WORKFLOW, RetryingClient, steps_of
from benchmarks.chaos_faults import Fault, embedded_faults, rolling_restart, scaled_faults
from benchmarks.chaos_shadows import ShadowTrial
from tests.harness import eventually, free_port
from tests.harness.clients import Server, id_of, object_schema, writing
from tests.harness.clocks import skewed
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres
from tests.harness.workflows import flow, step

MIN_SUCCESS_RATE = 0.95
MAX_RESTART_DELAY_SECONDS = 2
_SKEW_SECONDS = 120


@dataclass(frozen=True)
class Size:
    calls: int
    # How many times each fault is injected.
    rounds: int
    lease_seconds: int
    clients: int = 24


_SIZES = {"short": Size(1500, 1, 3), "usual": Size(5000, 2, 15), "long": Size(100_000, 4, 15, clients=96)}


class CountingUpstream:
    """An upstream that counts every request it receives, and ignores idempotency keys."""

    def __init__(self, chance: random.Random) -> None:
        # The key is the call's number and its step.
        self.heard: Counter[tuple[int, int]] = Counter()
        self.seconds: defaultdict[int, float] = defaultdict(float)
        self.port, self._chance = free_port(), chance

    async def _answer(self, request: web.Request) -> web.Response:
        number, step = (body := await request.json())["number"], body.get("step", 0)
        self.heard[number, step] += 1
        self.seconds[number] += (seconds := self._chance.uniform(0, 0.2))
        await asyncio.sleep(seconds)
        return web.json_response({"number": number})

    async def start(self, other_routes: list[web.RouteDef]) -> web.AppRunner:
        app = web.Application()
        app.add_routes([web.post("/send", self._answer), *other_routes])
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", self.port).start()
        return runner


async def _inject(faults: list[Fault], client: RetryingClient) -> int:
    """Spreads the faults over the calls, and returns the sum of the calls that were in flight at each fault."""
    in_flight, step = 0, client.calls // (len(faults) + 1)
    for index, fault in enumerate(faults, 1):
        await asyncio.to_thread(eventually, partial(client.has_begun, index * step), 600)
        # Calls go on during a fault, but not so far that the later faults would find none left.
        client.allowed = (index + 1) * step
        in_flight += client.in_flight
        click.echo(f"  call {client.begun}, {client.in_flight} in flight: {fault.name}")
        await asyncio.to_thread(fault.inject)
        client.allowed = client.calls
        await asyncio.sleep(0.3)
    return in_flight


def _outcome(number: int, reply: dict[str, Any] | None, heard: Counter[tuple[int, int]]) -> str:
    """A call is lost if it got no answer, or an answer that the upstream's count contradicts."""
    written = {step for step in steps_of(number) if heard[number, step]}
    if reply and reply["status_code"] == 200:
        return "succeeded" if written == set(steps_of(number)) and reply["data"] == {"number": number} else "lost"
    if not (reply and reply["error"]):
        return "lost"
    if reply["error"]["code"] == "OUTCOME_UNKNOWN":
        return "unknown"
    admitted = {detail["step"] for detail in reply["error"].get("details", ()) if detail.get("took_effect")}
    return "failed" if written == admitted else "lost"


def _recorded(server: Server, **query: object) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    cursor = ""
    while cursor is not None:
        page = server.admin.get("/calls", limit=1000, cursor=cursor, **query)
        records, cursor = records + page["results"], page["next"]
    return records


def _publish(server: Server, upstream: CountingUpstream, shadows: ShadowTrial) -> tuple[str, str]:
    origin = server.allow(f"http://127.0.0.1:{upstream.port}")["origin"]
    skill = server.publish(execution=writing(f"{origin}/send", max_retries=2))
    steps = [step(skill, f"write{n}", number="{{ $.input.number }}", step=n) for n in range(1, STEPS_IN_A_WORKFLOW + 1)]
    given = object_schema(["number"], number={"type": "integer"})
    fields = {"input_schema": given, "execution": flow(*steps, output={"number": "{{ $.input.number }}"})}
    shadows.publish(origin, skill, workflow := server.publish(**fields), fields)
    return skill, workflow


async def _run(
    server: Server, urls: list[str], faults: list[Fault], counts: Counter[str], size: Size, seed: int, *, gentle: bool
) -> list[str]:
    """Runs the calls and returns the guarantees that were broken. A fault may add its own write to `counts`."""
    upstream, shadows = CountingUpstream(random.Random(seed)), ShadowTrial(server, random.Random(seed))
    runner, skills = await upstream.start(shadows.routes()), _publish(server, upstream, shadows)
    headers = {"Authorization": f"Bearer {server.agent.key}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        client = RetryingClient(session, urls, skills, size.calls, size.clients, random.Random(seed))
        sending = asyncio.create_task(client.send_all())
        in_flight, *_ = await asyncio.gather(
            _inject(faults, client), sending, shadows.keep_calling(session, urls, until=sending)
        )
    # Wait until the sweeper would have picked up any call that was wrongly left behind, so that it is counted.
    await asyncio.sleep(size.lease_seconds + 3)
    await runner.cleanup()

    outcomes = {number: _outcome(number, client.replies.get(number), upstream.heard) for number in range(size.calls)}
    counts.update(outcomes.values())
    counts["sent twice"] += sum(times > 1 for times in upstream.heard.values())
    counts["lost"] += sum(len(_recorded(server, state=state)) for state in ("queued", "running"))
    summary = ", ".join(f"{name} {counts[name]}" for name in ("succeeded", "failed", "unknown", "lost", "sent twice"))
    click.echo(f"  {upstream.heard.total()} writes arrived. Calls: {summary} (in flight at the faults: {in_flight})")
    unsettled = {record["id"] for record in _recorded(server, unsettled=True)}
    unknown = (client.replies[number] for number, outcome in outcomes.items() if outcome == "unknown")
    promises = {
        "no call is lost": not counts["lost"],
        "no write is sent twice": not counts["sent twice"],
        f"at least {MIN_SUCCESS_RATE:.0%} succeed": counts["succeeded"] >= MIN_SUCCESS_RATE * size.calls,
        "unknowns do not exceed the calls in flight at the faults": counts["unknown"] <= in_flight,
        "each unknown waits to be settled": all(_is_among(reply, unsettled) for reply in unknown),
        **shadows.promises(),
    }
    if gentle:
        delay = max(seconds - upstream.seconds[number] for number, seconds in client.seconds.items())
        click.echo(f"  The slowest call took {delay:.2f} s longer than its upstream.")
        promises["every call succeeds"] = counts["succeeded"] == size.calls
        promises[f"no call is delayed by over {MAX_RESTART_DELAY_SECONDS} s"] = delay <= MAX_RESTART_DELAY_SECONDS
    return [promise for promise, kept in promises.items() if not kept]


def _is_among(reply: dict[str, Any], call_ids: set[str]) -> bool:
    """For a workflow, it is the step that waits to be settled."""
    steps = (detail.get("call_id") for detail in reply["error"].get("details", ()))
    return not call_ids.isdisjoint([id_of(reply), *steps])


def _add_skewed_processes(deployment: Deployment) -> str:
    """Adds a worker whose clock is ahead and a web process whose clock is behind. Returns the web process's URL."""
    worker = deployment.launch("worker", env=skewed(_SKEW_SECONDS))
    deployment.launch("serve", "--port", port := free_port(), env=skewed(-_SKEW_SECONDS)).until_ready()
    worker.until_ready()
    return f"http://127.0.0.1:{port}"


def _trial(mode: str, size: Size, seed: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        folder, lease = Path(stack.enter_context(tempfile.TemporaryDirectory())), size.lease_seconds
        postgres = None if mode == "embedded" else stack.enter_context(contextlib.closing(Postgres()))
        deployment = stack.enter_context(contextlib.closing(Deployment(folder, postgres, LEASE_SECONDS=lease)))
        server, chance, counts = Server(deployment.start()), random.Random(seed), Counter[str]()
        urls = [deployment.url, _add_skewed_processes(deployment)] if postgres else [deployment.url]
        if mode == "scaled":
            faults = scaled_faults(deployment, lease, chance, counts) * size.rounds
        elif mode == "restart":
            faults = [rolling_restart(deployment)] * size.rounds
        else:
            faults = embedded_faults(deployment, lease, chance) * size.rounds
        chance.shuffle(faults)
        if broken := uvloop.run(_run(server, urls, faults, counts, size, seed, gentle=mode == "restart")):
            lines = (line for line in deployment.logs().splitlines() if '"logger":"skillward.calls"' not in line)
            click.echo("\n".join(lines)[-20_000:], err=True)
        return broken


_MODES = ("scaled", "restart", "embedded")


@click.command()
@click.option("--short", "size_name", flag_value="short", help="1,500 calls, each fault once, and 3 s leases.")
@click.option("--long", "size_name", flag_value="long", help="100,000 calls, and each fault four times.")
@click.option("--mode", "modes", multiple=True, type=click.Choice(_MODES), help="By default, all.")
@click.option("--seed", default=1, show_default=True, help="For the order of the faults, and whom they hit.")
def main(size_name: str | None, modes: tuple[str, ...], seed: int) -> None:
    """The mode `restart` is the scaled mode with no fault but a rolling restart of the workers."""
    size, broken = _SIZES[size_name or "usual"], []
    for mode in modes or _MODES:
        click.echo(f"{mode}: {size.calls} calls")
        broken += [f"Broken in the {mode} mode: {promise}." for promise in _trial(mode, size, seed)]
    sys.exit("\n".join(broken) or None)


if __name__ == "__main__":
    main()
