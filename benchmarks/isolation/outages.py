"""Calls while the disk is full, and on PostgreSQL while the scheduled jobs are stuck."""

import contextlib
import secrets
import time

import click
import psycopg

from benchmarks import air, load
from benchmarks.isolation.bounds import check
from benchmarks.stage import Stage, scaled_option, until_chained
from tests.database.small_disk import SmallDisk, add_spare_log_files
from tests.harness import eventually
from tests.harness.clients import Server
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres

_JOBS_TABLES = "skills_app_breaker, skills_app_alert, policies_auditevent, skills_app_spending"


def _p99_ms(latencies: list[float]) -> float:
    return 1000 * sorted(latencies)[len(latencies) * 99 // 100]


def _stuck_jobs(stage: Stage) -> None:
    server = stage.server()
    work = load.rest_calls(stage.publish(server), server.agent.key)
    server.rule("air", when="history.size() > 1")  # Each call now needs a database thread.
    server.deployment.stop()
    server.deployment.launch("up", "--port", server.deployment.port).until_ready()
    load.run(work, 4, seconds=2)
    click.echo("Four scheduled jobs wait for a lock, in the process that admits calls")
    with psycopg.connect(server.deployment.env["DATABASE_URL"]) as other_program:
        other_program.execute(f"LOCK {_JOBS_TABLES}")
        check("p99 of 4 callers", _p99_ms(load.run(work, 4, seconds=6).latencies), "ms", at_most=250)
    server.deployment.stop()


def _full_disk(stage: Stage, disk: SmallDisk, scaled: bool) -> None:
    postgres = stage.enter_context(contextlib.closing(Postgres(disk.path))) if scaled else None
    deployment = Deployment(stage.folder(), postgres, HOME=disk.path / "home")
    deployment.home = disk.path / "home"
    server = Server(stage.enter_context(contextlib.closing(deployment)).start())
    add_spare_log_files(deployment)
    server.allow(stage.origin, AIR_TOKEN=secrets.token_hex())
    work = load.rest_calls(stage.publish(server), server.agent.key)
    accepted = len(load.run(work, 4, seconds=1).latencies)

    def is_ready() -> bool:
        return bool(server.agent.request("GET", "/readyz").ok)

    click.echo("The disk is full")
    disk.fill()
    began = time.perf_counter()
    while server.agent.call("air", air.question(0), headers={"Prefer": "respond-async"}).ok:
        accepted += 1
    eventually(lambda: not is_ready())
    check("until calls are refused and /readyz fails", time.perf_counter() - began, "s", at_most=5)
    refusals = [server.agent.call("air", air.question(0)) for _ in range(200)]
    named = sum(each.status_code == 503 and "disk is full" in each.text for each in refusals)
    check("refusals that name the disk", named, at_least=len(refusals))
    check("p99 of a refusal", _p99_ms([each.elapsed.total_seconds() for each in refusals]), "ms", at_most=250)
    disk.free()
    began = time.perf_counter()
    eventually(is_ready)
    check("until /readyz passes, once there is room", time.perf_counter() - began, "s", at_most=5)
    accepted += len(load.run(work, 4, seconds=1).latencies)
    until_chained(server)
    ((succeeded,),) = deployment.sql("SELECT COUNT(*) FROM skills_app_call WHERE status_code = 200")
    check(f"of {accepted:,} accepted calls, those not recorded as a success", abs(accepted - succeeded), at_most=0)


@click.command()
@scaled_option
def main(scaled: bool) -> None:
    if scaled:
        with Stage(scaled) as stage:
            _stuck_jobs(stage)
    try:
        disk = SmallDisk(200)
    except (PermissionError, FileNotFoundError):
        click.echo("The full disk is left out, because it needs the right to mount a tmpfs.")
        return
    with contextlib.closing(disk), Stage(scaled=False) as stage:
        _full_disk(stage, disk, scaled)


if __name__ == "__main__":
    main()
