"""Runs a statement on an SQLite file, in one transaction on a separate thread."""

import asyncio
import contextlib
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from django.conf import settings

from skills_app.formats.jsontext import to_json
from skills_app.infra.outbound import NotConnectedError, ReplyTooLargeError
from skills_app.messages import msg
from skills_app.runners.sql.base import OWN_TABLE, Rows, SqlQuery, not_configured, own_database_error
from skills_app.runners.timing import Attempt

_INSTRUCTIONS_PER_DEADLINE_CHECK = 10_000
_ALLOWED = {
    *(sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE),
    *(sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE),
}
# Full-text tables run these pragmas internally.
_HARMLESS_PRAGMAS = ("data_version", "page_size")


async def run_on_sqlite(query: SqlQuery, attempt: Attempt) -> dict[str, Any]:
    for name, value in query.values.items():
        if isinstance(value, Decimal):
            raise query.bad_values(msg("{name} has more digits than SQLite can keep", name=name))
    await attempt.begin_sending()
    thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, _run, query)
    finally:
        thread.shutdown(wait=False)


def check_on_sqlite(query: SqlQuery) -> None:
    with contextlib.closing(_open(query, "ro")) as connection:
        try:
            _refuse_own_database(connection)
            connection.set_authorizer(_authorize)
            connection.execute(f"EXPLAIN {query.execution.statement}", query.values).fetchall()
        except sqlite3.Error as error:
            raise _failure(query, error) from None


def _open(query: SqlQuery, mode: str) -> sqlite3.Connection:
    # Both sqlite:////data/file and sqlite:///data/file mean /data/file, since a worker has no base for relative paths.
    path, seconds = Path("/", unquote(query.url.removeprefix("sqlite:")).lstrip("/")), query.execution.timeout_ms / 1000
    try:
        return sqlite3.connect(f"{path.as_uri()}?mode={mode}", seconds, isolation_level=None, uri=True)
    except (sqlite3.Error, ValueError):
        raise NotConnectedError(msg("its file cannot be opened")) from None


def _refuse_own_database(connection: sqlite3.Connection) -> None:
    if connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (OWN_TABLE,)).fetchall():
        raise own_database_error()


def _run(query: SqlQuery) -> dict[str, Any]:
    deadline = time.monotonic() + query.execution.timeout_ms / 1000
    with contextlib.closing(_open(query, "ro" if query.execution.read_only else "rw")) as connection:
        connection.set_progress_handler(lambda: time.monotonic() > deadline, _INSTRUCTIONS_PER_DEADLINE_CHECK)
        try:
            return _transact(connection, query, deadline)
        except (sqlite3.IntegrityError, OverflowError) as error:
            raise query.bad_values(error) from None
        except sqlite3.Error as error:
            raise _failure(query, error) from None


def _transact(connection: sqlite3.Connection, query: SqlQuery, deadline: float) -> dict[str, Any]:
    _refuse_own_database(connection)
    rows, writes = Rows(query), not query.execution.read_only
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(settings.LIMITS.reply_bytes, 2**31 - 1))
    connection.set_authorizer(_authorize)
    values = {name: to_json(each) if isinstance(each, dict | list) else each for name, each in query.values.items()}
    # SQLite uses one error code for bad statements and bad values. EXPLAIN fails only for a bad statement.
    connection.execute(f"EXPLAIN {query.execution.statement}", values).fetchall()
    try:
        for row in (cursor := connection.execute(query.execution.statement, values)):
            rows.add([column[0] for column in cursor.description], row)
            if rows.truncated and not writes:
                break
    except sqlite3.OperationalError as error:
        if values and getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_ERROR:
            raise query.bad_values(error) from None
        raise
    connection.set_authorizer(None)
    if not writes:
        return rows.result(None)
    (changed,) = connection.execute("SELECT changes()").fetchone()
    if time.monotonic() > deadline:  # A person may have settled the call while this process was frozen.
        raise query.timed_out()
    connection.execute("COMMIT")
    return rows.result(changed or None)


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    allowed = action in _ALLOWED or (action == sqlite3.SQLITE_PRAGMA and subject in _HARMLESS_PRAGMAS)
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _failure(query: SqlQuery, error: sqlite3.Error) -> Exception:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_INTERRUPT:
            return query.timed_out()
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return query.busy(error)
        case sqlite3.SQLITE_TOOBIG:
            return ReplyTooLargeError()
        case sqlite3.SQLITE_NOTADB:
            return not_configured(msg("The URL's file is not an SQLite database."))
    return query.bad_statement(error)
