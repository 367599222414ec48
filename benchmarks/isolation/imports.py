"""Importing, activating and granting many operations, by the API and in the admin, with small calls beside."""

import asyncio
import json
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
import uvloop

from benchmarks import load
from benchmarks.isolation.bounds import check
from benchmarks.stage import Stage, cpu_ms, leaders_of, scaled_option
from tests.harness import eventually
from tests.harness.clients import Server
from tests.harness.openapi import body, document, operation, parameter
from tests.harness.pages import Page, visit

# The CPU seconds that each step may take, by the number of operations. The admin is measured with 2,000. It tries a
# grant out for its preview before it makes it, so that bound is twice the API's for each operation.
_BOUNDS = {500: (4.8, 2.2, 0.5), 2000: (16.8, 11.6, 3.2), 5000: (42, 29, 4)}
_CALL_BESIDE_P99_MS = 250
_SECONDS_BETWEEN_CALLS = 0.05
_LONGEST_SECONDS = 600

Steps = dict[str, Callable[[], object]]
Way = Callable[[Server, str, int], Steps]


def _api(operations: int) -> str:
    """Returns a document with four operations for each kind of record, with parameters, bodies and replies."""
    text = {"type": "string", "description": "Some text.", "maxLength": 80}
    schemas: dict[str, Any] = {"Address": {"type": "object", "properties": dict.fromkeys(("street", "city"), text)}}
    paging = [parameter(name, kind="integer") for name in ("page", "limit")]
    by_id, paths = [parameter("id", "path", "integer", required=True, description="Its id.")], {}
    for n in range(operations // 4):
        fields = {"name": text, f"size{n}": {"type": "integer", "minimum": 0}, "state": {"enum": ["open", "closed"]}}
        fields |= {"labels": {"type": "array", "items": text}, "address": {"$ref": "#/components/schemas/Address"}}
        schemas[f"Thing{n}"] = {"type": "object", "required": ["name"], "properties": fields}
        thing = body({"$ref": f"#/components/schemas/Thing{n}"})
        shared = {"responses": {"200": {"description": "It.", "content": thing["content"]}}, "tags": [f"t{n // 10}"]}
        paths[f"/things{n}"] = {
            "get": operation(f"findThing{n}", parameters=paging, **shared),
            "post": operation(f"createThing{n}", requestBody=thing, **shared),
        }
        paths[f"/things{n}/{{id}}"] = {
            "get": operation(f"readThing{n}", parameters=by_id, **shared),
            "put": operation(f"replaceThing{n}", parameters=by_id, requestBody=thing, **shared),
        }
    return json.dumps(document(paths, components={"schemas": schemas}))


def _run_job(server: Server, account: Any, path: str, given: dict[str, Any], total: int) -> int:
    """Starts a job and follows it as the command does. Returns its import's id."""
    sent = account.api("POST", path, given, headers={"Prefer": "respond-async"})
    job, began = sent.json(), time.monotonic()
    while job.get("state") == "running" and time.monotonic() - began < _LONGEST_SECONDS:
        time.sleep(min(0.2 + (time.monotonic() - began) / 2, 1))
        job = account.get(f"/imports/{job['import']}/jobs/{job['id']}")
    if job.get("state") != "done" or len(job["result"]["done"]) != total:
        raise click.ClickException(f"{path} did not do all {total}: {str(job)[:1000]}")
    if path == "/imports" and len(account.get(f"/imports/{job['import']}")["imported"]) != total:
        raise click.ClickException("The import does not list all of its skills.")
    _until_events_are_chained(server)
    return int(job["import"])


def _until_events_are_chained(server: Server) -> None:
    """The work includes adding its events to the audit chain."""
    eventually(lambda: not server.deployment.sql("SELECT 1 FROM policies_auditevent WHERE sequence IS NULL"), 120)


def _by_api(server: Server, origin: str, operations: int) -> Steps:
    source, made = {"kind": "openapi", "document": _api(operations), "base_url": origin, "prefix": "big"}, []
    author, admin, grant = server.author, server.admin, {"account": server.agent.name}
    forced = {"status": "active", "force": True, "reason": "A benchmark."}
    return {
        "importing": lambda: made.append(_run_job(server, author, "/imports", source, operations)),
        "activating": lambda: _run_job(server, admin, f"/imports/{made[0]}/status", forced, operations),
        "granting": lambda: _run_job(server, admin, f"/imports/{made[0]}/grants", grant, operations),
    }


def _follow_job(server: Server, page: Page, action: str, events: int) -> None:
    """Follows a job as the page's script does, and checks how many audit events of this action there then are."""
    began = time.monotonic()
    while page.all("#jobs[hx-get]") and time.monotonic() - began < _LONGEST_SECONDS:
        time.sleep(1)
        if "HX-Refresh" in page.fetch(page.one("#jobs").get("hx-get")).headers:
            page.reload()
    ((found,),) = server.deployment.sql(
        "SELECT COUNT(*) FROM policies_auditevent WHERE action = %s AND target LIKE %s", action, "big%"
    )
    if found != events:
        raise click.ClickException(f"There are {found} events {action}, and not {events}: {page.text()[:1000]}")
    _until_events_are_chained(server)


def _in_admin(server: Server, origin: str, operations: int) -> Steps:
    """Each step has every page that a person sees, from pressing its button to the list that follows."""
    page, source = visit(server.admin, at="/admin/skills_app/import/do/openapi/"), _api(operations).encode()

    def importing() -> None:
        page.attach("document", "big.json", source)
        page.fill(base_url=origin, name_prefix="big")
        page.press("Preview")
        _follow_job(server, page, "version.registered", 0)
        page.press("Import")
        _follow_job(server, page, "version.registered", operations)

    def activating() -> None:
        page.check("Force it")
        page.fill(reason="A benchmark.")
        page.confirm("Activate", f"and {operations - 10} more")
        _follow_job(server, page, "version.forced", operations)

    def granting() -> None:
        page.fill(account=server.agent.name)
        page.confirm("Grant a right", f"and {operations - 10} more")
        # Importing gave the author a grant on each skill too.
        _follow_job(server, page, "grant.added", 2 * operations)

    return {
        "importing in the admin": importing,
        "activating in the admin": activating,
        "granting in the admin": granting,
    }


async def _calls_during(work: load.Work, step: Callable[[], object]) -> tuple[list[float], int]:
    """Starts calls at a steady rate, so that a stall delays many. Returns their times, and how many failed."""
    with ThreadPoolExecutor(1) as thread:
        running, calls = thread.submit(step), []
        while not running.done():
            calls.append(asyncio.create_task(load.keep_asking(work, 1, requests=1)))
            await asyncio.sleep(_SECONDS_BETWEEN_CALLS)
        running.result()
    rounds = await asyncio.gather(*calls)
    return [seconds for each in rounds for seconds in each.latencies], sum(each.wrong for each in rounds)


def _cpu(stage: Stage, way: Way, operations: int) -> None:
    server = stage.server()
    stage.publish(server)
    for (name, step), bound in zip(way(server, stage.origin, operations).items(), _BOUNDS[operations], strict=True):
        before = cpu_ms(leaders_of(server))
        step()
        check(f"{name} {operations:,} operations", (cpu_ms(leaders_of(server)) - before) / 1000, "CPU-s", at_most=bound)
    server.deployment.stop()


def _calls_beside(stage: Stage, way: Way, operations: int) -> None:
    server = stage.server()
    calls = load.rest_calls(stage.publish(server), server.agent.key)
    work = load.Work(calls.url, calls.key, calls.body, calls.is_right, may_fail=True)
    load.run(work, 1, requests=20)
    for name, step in way(server, stage.origin, operations).items():
        times, failed = uvloop.run(_calls_during(work, step))
        p99 = 1000 * statistics.quantiles(times, n=100, method="inclusive")[-1]
        check(f"calls that failed while {name} {operations:,}", failed, at_most=0)
        check(f"p99 of the {len(times):,} that did not", p99, "ms", at_most=_CALL_BESIDE_P99_MS)
        check("the slowest", 1000 * max(times), "ms")
    server.deployment.stop()


_MEASUREMENTS = {
    "500": (_cpu, _by_api, 500),
    "5000": (_cpu, _by_api, 5000),
    "calls": (_calls_beside, _by_api, 5000),
    "admin": (_cpu, _in_admin, 2000),
    "admin-calls": (_calls_beside, _in_admin, 2000),
}


@click.command()
@scaled_option
@click.option("--only", type=click.Choice(list(_MEASUREMENTS)), help="Take just this measurement.")
def main(scaled: bool, only: str | None) -> None:
    with Stage(scaled) as stage:
        for name, (measure, way, operations) in _MEASUREMENTS.items():
            if only in (None, name):
                measure(stage, way, operations)


if __name__ == "__main__":
    main()
