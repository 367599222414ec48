"""Importing many operations, activating them and granting them, with small calls beside."""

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

# The CPU seconds that each step may take, by the number of operations.
_BOUNDS = {500: (4.8, 2.2, 0.5), 5000: (42, 29, 4)}
_CALL_BESIDE_P99_MS = 250
_SECONDS_BETWEEN_CALLS = 0.05
_LONGEST_SECONDS = 600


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
    # The work includes adding its events to the audit chain.
    eventually(lambda: not server.deployment.sql("SELECT 1 FROM policies_auditevent WHERE sequence IS NULL"), 120)
    return int(job["import"])


def _steps(server: Server, origin: str, operations: int) -> dict[str, Callable[[], object]]:
    source, made = {"kind": "openapi", "document": _api(operations), "base_url": origin, "prefix": "big"}, []
    author, admin, grant = server.author, server.admin, {"account": server.agent.name}
    forced = {"status": "active", "force": True, "reason": "A benchmark."}
    return {
        "importing": lambda: made.append(_run_job(server, author, "/imports", source, operations)),
        "activating": lambda: _run_job(server, admin, f"/imports/{made[0]}/status", forced, operations),
        "granting": lambda: _run_job(server, admin, f"/imports/{made[0]}/grants", grant, operations),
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


def _cpu(stage: Stage, operations: int) -> None:
    server = stage.server()
    stage.publish(server)
    for (name, step), bound in zip(_steps(server, stage.origin, operations).items(), _BOUNDS[operations], strict=True):
        before = cpu_ms(leaders_of(server))
        step()
        check(f"{name} {operations:,} operations", (cpu_ms(leaders_of(server)) - before) / 1000, "CPU-s", at_most=bound)
    server.deployment.stop()


def _calls_beside(stage: Stage, operations: int) -> None:
    server = stage.server()
    calls = load.rest_calls(stage.publish(server), server.agent.key)
    work = load.Work(calls.url, calls.key, calls.body, calls.is_right, may_fail=True)
    load.run(work, 1, requests=20)
    for name, step in _steps(server, stage.origin, operations).items():
        times, failed = uvloop.run(_calls_during(work, step))
        p99 = 1000 * statistics.quantiles(times, n=100, method="inclusive")[-1]
        check(f"calls that failed while {name} {operations:,}", failed, at_most=0)
        check(f"p99 of the {len(times):,} that did not", p99, "ms", at_most=_CALL_BESIDE_P99_MS)
        check("the slowest", 1000 * max(times), "ms")
    server.deployment.stop()


@click.command()
@scaled_option
@click.option("--only", type=click.Choice(["500", "5000", "calls"]), help="Take just this measurement.")
def main(scaled: bool, only: str | None) -> None:
    with Stage(scaled) as stage:
        for operations in _BOUNDS:
            if only in (None, str(operations)):
                _cpu(stage, operations)
        if only in (None, "calls"):
            _calls_beside(stage, max(_BOUNDS))


if __name__ == "__main__":
    main()
