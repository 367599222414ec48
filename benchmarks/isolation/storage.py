"""Storage: how fast calls are chained, erased and archived, what other calls feel of it, and what stays on disk."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import click
import psycopg

from benchmarks import air
from benchmarks.isolation.bounds import check
from benchmarks.stage import Stage, scaled_option
from tests.harness.clients import Server, expect
from tests.harness.commands import done
from tests.harness.deployment import Deployment

_PAYLOAD_CHARACTERS = 150
_SECONDS_TO_START = 6


def _database_bytes(deployment: Deployment) -> int:
    if deployment.postgres:
        return int(deployment.sql("SELECT pg_database_size(current_database())")[0][0])
    deployment.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return int((deployment.home / "db.sqlite3").stat().st_size)


def _chain(deployment: Deployment, calls: int, workers: int) -> None:
    start = time.time() + _SECONDS_TO_START
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: deployment.inside("chain_everything", start), range(workers)))
    ends, cpu, held = zip(*runs, strict=True)
    check(f"Chained by {workers} at once", calls / (max(ends) - start), "calls/s")
    check("  CPU of the workers", sum(cpu) * 1e6 / calls, "µs a call", at_most=130)
    if deployment.postgres:
        check("  The rate at which the head would always be locked", calls / sum(held), "calls/s", at_least=15_000)


def _beside(server: Server, what: str, calls: int, is_done: Callable[[], bool], at_least: float) -> None:
    """Starts the server, and makes one small call after another until the work is done."""
    server.deployment.start()
    started, waits = time.monotonic(), []
    expect(server.agent.call("air", air.question(0)), 200)  # A process's first call is slow in any case.
    while not is_done():
        if time.monotonic() - started > 120 + calls / 100:
            raise click.ClickException(f"{what}: the work did not end.")
        for _ in range(5):
            asked = time.monotonic()
            expect(server.agent.call("air", air.question(0)), 200)
            waits.append((time.monotonic() - asked) * 1000)
            time.sleep(0.02)
    check(f"{what}, beside other calls", calls / (time.monotonic() - started), "calls/s", at_least=at_least)
    check("  p99 of those calls", sorted(waits)[int(len(waits) * 0.99)] if waits else 0, "ms", at_most=250)
    server.deployment.stop()


def _add_and_archive(server: Server, calls: int, workers: int) -> int:
    """Returns the size of the database after these calls were added, erased and archived."""
    deployment, empty = server.deployment, _database_bytes(server.deployment)
    deployment.inside("add_old_calls", calls, _PAYLOAD_CHARACTERS)
    _chain(deployment, calls, workers)
    check("The database grew by", (_database_bytes(deployment) - empty) / calls, "bytes a call")

    def is_erased() -> bool:
        expired = "SELECT 1 FROM skills_app_callpayload WHERE erase_at < CURRENT_TIMESTAMP LIMIT 1"
        return not deployment.sql(expired) and not deployment.sql("SELECT 1 FROM skills_app_idempotencykey LIMIT 1")

    def is_archived() -> bool:
        oldest = deployment.sql("SELECT context_id FROM skills_app_call ORDER BY id LIMIT 1")
        if deployment.postgres or oldest[0][0].startswith("task"):
            return not oldest[0][0].startswith("task")
        return bool(deployment.sql("PRAGMA freelist_count")[0][0] <= deployment.sql("PRAGMA page_count")[0][0] / 10)

    deployment.env["SKILLWARD_ARCHIVE_AFTER"] = "90d"
    _beside(server, "A payload and a key erased", calls, is_erased, 2500)
    deployment.env["SKILLWARD_ARCHIVE_AFTER"] = "1s"
    _beside(server, "Archived", calls, is_archived, 500)
    if deployment.postgres:
        with psycopg.connect(deployment.env["DATABASE_URL"], autocommit=True) as connection:
            connection.execute("VACUUM")  # Autovacuum would do this within a minute.
    return _database_bytes(deployment)


@click.command()
@scaled_option
@click.option("--calls", default=40_000, show_default=True, help="How many old calls each of two rounds adds.")
def main(scaled: bool, calls: int) -> None:
    with Stage(scaled) as stage:
        folder = stage.folder()
        server = stage.server(ARCHIVE_PATH=folder)
        stage.publish(server)
        expect(server.agent.call("air", air.question(0)), 200)
        server.deployment.stop()
        first, second = (_add_and_archive(server, calls, workers) for workers in (1, 2 if scaled else 1))
        check("The database after the first round", first / 1e6, "MB")
        # PostgreSQL gives little space back, so there this shows how much of it is reused.
        growth, most = (second - first) / calls, 1000 if scaled else 300
        check("Its growth in the second, with the other calls", growth, "bytes a call", at_most=most)
        archived = sum(path.stat().st_size for path in folder.iterdir())
        check("The archive", archived / (2 * calls), "bytes a call", at_most=400)
        started = time.monotonic()
        done(server.deployment.run("audit", "verify", timeout=600))
        check("Verified", 2 * calls / (time.monotonic() - started), "calls/s")


if __name__ == "__main__":
    main()
