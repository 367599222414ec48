"""Binds a statement's parameters, and runs it on the database whose URL is in the destination's variable."""

import asyncio
from dataclasses import replace
from typing import Any

from django.conf import settings

from skills_app.manifests.bindings import sql_parameters
from skills_app.manifests.manifest import Execution, Manifest
from skills_app.manifests.sql_statements import read_statement
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, BeforeSend, Job, Pools, ResultFlag
from skills_app.runners.health import MAX_PROBE_SECONDS
from skills_app.runners.sql.base import SqlQuery
from skills_app.runners.sql.sqlite import check_on_sqlite, run_on_sqlite
from skills_app.runners.targets import DestinationAccess, resolve_execution
from skills_app.runners.timing import timed_attempt
from skills_app.schemas.redaction import Secrets

# The database gets extra time to report its own timeout, because that report proves that the statement rolled back.
_GRACE_MS = 2000


class SqlRunner:
    def __init__(self, manifest: Manifest, job: Job, access: DestinationAccess) -> None:
        self._execution, self._job = manifest.execution, job
        self._values = sql_parameters(self._execution, job.input, job.context)
        target = resolve_execution(self._execution, access)[0]
        (self._url,) = target.values.values()
        job.credentials.add(*target.credentials)

    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        execution, job = self._execution, self._job
        query = SqlQuery(self._url, execution, self._values, Secrets(job.sensitive.values | job.credentials.values))
        async with (
            pools.limit(execution.endpoint, settings.SQL_CONNECTIONS, job, execution.timeout_ms),
            timed_attempt(execution.timeout_ms + _GRACE_MS, before_send, what=msg("The database")) as attempt,
        ):
            if self._url.startswith("sqlite:"):
                result = await run_on_sqlite(query, attempt)
            else:
                # psycopg is slow to import, and an embedded server may never need it.
                from skills_app.runners.sql.postgres import run_on_postgres

                result = await run_on_postgres(query, attempt)
        if result["truncated"]:
            job.flags.add(ResultFlag.PARTIAL)
        return result


async def probe_statement(execution: Execution, access: DestinationAccess) -> str | None:
    """Has the database compile the statement without running it. Returns what is wrong, or None."""
    target = resolve_execution(execution, access)[0]
    (url,) = target.values.values()
    limited = replace(execution, timeout_ms=min(execution.timeout_ms, 1000 * MAX_PROBE_SECONDS))
    query = SqlQuery(
        url, limited, dict.fromkeys(read_statement(execution.statement).parameters), Secrets(target.credentials)
    )
    try:
        async with timed_attempt(limited.timeout_ms + _GRACE_MS, what=msg("The database")):
            if url.startswith("sqlite:"):
                await asyncio.to_thread(check_on_sqlite, query)
            else:
                from skills_app.runners.sql.postgres import check_on_postgres

                await check_on_postgres(query)
    except AttemptError as failure:
        return failure.error.message
    return None
