"""Runs a statement on PostgreSQL. Each call opens its own connection, so it leaves no setting or lock for the next."""

import asyncio
import contextlib
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import errors
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import Jsonb, set_json_loads
from psycopg.types.numeric import Int4

from policies.destinations import is_link_local
from skills_app.formats.exact_numbers import loads
from skills_app.formats.jsontext import to_json
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError
from skills_app.manifests.sql_statements import Statement, read_statement
from skills_app.messages import msg
from skills_app.runners.sql.base import OWN_TABLE, Rows, SqlQuery, not_configured, own_database_error
from skills_app.runners.timing import Attempt

# Without these defaults, libpq would complete a URL from the server's own environment and password file.
_NOT_INHERITED: dict[str, Any] = {"password": "", "passfile": "/nonexistent", "port": "5432", "options": ""}
# The SQLSTATE prefixes of bad data, violated constraints, and errors that a function raises on purpose.
_BAD_VALUE_STATES = ("22", "23", "P0001")
_TRANSIENT_STATES = ("08", "40", "53", "55", "57")
_BAD_NAMES = (errors.UndefinedTable, errors.UndefinedColumn, errors.InvalidSchemaName, errors.AmbiguousColumn)


async def run_on_postgres(query: SqlQuery, attempt: Attempt) -> dict[str, Any]:
    connection = await _connect(query)
    try:
        result = await _run(connection, query, attempt)
        await attempt.begin_sending()  # Check the lease again, because the commit is what takes effect.
        try:
            # Reads are rolled back, because some functions can write even in a read-only transaction.
            ending = "ROLLBACK" if query.execution.read_only else "COMMIT"
            # PgBouncer discards a connection that is closed inside a transaction. Without the BEGIN, it would pass
            # this one on to its next client, with any setting, lock or prepared statement that the call left on it.
            await connection.execute(f"{ending}; BEGIN")
        except psycopg.Error as error:
            if error.sqlstate is None or error.sqlstate.startswith(("08", "57")):
                raise BrokenExchangeError from None
            raise
        return result
    except errors.QueryCanceled:
        raise query.timed_out() from None
    except (errors.IndeterminateDatatype, errors.AmbiguousParameter) as error:
        raise query.bad_statement(_unknown_type_message(query, error.diag.message_primary or "")) from None
    except psycopg.Error as error:
        state, reason = error.sqlstate or "", error.diag.message_primary or error
        if state.startswith(_BAD_VALUE_STATES) or isinstance(error, psycopg.DataError):
            raise query.bad_values(reason) from None
        if state.startswith(_TRANSIENT_STATES) or (not state and isinstance(error, psycopg.OperationalError)):
            raise query.busy(error.diag.message_primary or msg("the connection broke")) from None
        raise query.bad_statement(reason) from None
    finally:
        await connection.close()


async def _connect(query: SqlQuery) -> psycopg.AsyncConnection[Any]:
    try:
        given: dict[str, Any] = conninfo_to_dict(query.url)
    except psycopg.Error:
        raise not_configured(msg("The database's URL cannot be read.")) from None
    if not {"host", "user", "dbname"} <= given.keys():
        raise not_configured(msg("The database's URL lacks its host, user or database."))
    try:
        for host in f"{given['host']},{given.get('hostaddr', '')}".split(","):
            found = await asyncio.get_running_loop().getaddrinfo(host, None) if host[:1] not in ("", "/") else []
            if any(is_link_local(str(address[0])) for *_, address in found):
                raise NotConnectedError(msg("its address is link-local"))
        options = _NOT_INHERITED | given
        options["client_encoding"] = "utf8"
        options |= {"cursor_factory": psycopg.AsyncRawCursor, "prepare_threshold": None}
        return await psycopg.AsyncConnection.connect(**options)
    except (psycopg.Error, OSError, UnicodeError):
        # psycopg's message is not passed on, because it names the host and the user.
        raise NotConnectedError(msg("the database is down, or refused the sign-in")) from None


async def check_on_postgres(query: SqlQuery) -> None:
    """Raises if the statement names something that is not there. Its parameters' types are left to a real call."""
    connection = await _connect(query)
    try:
        await _begin(connection, query, read_only=True)
        await _prepare(connection, read_statement(query.execution.statement))
    except _BAD_NAMES as error:
        raise query.bad_statement(error.diag.message_primary) from None
    except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError):
        pass
    except psycopg.Error as error:
        raise query.busy(error.diag.message_primary or msg("the connection broke")) from None
    finally:
        await connection.close()


async def _begin(connection: psycopg.AsyncConnection[Any], query: SqlQuery, *, read_only: bool) -> None:
    await connection.set_read_only(read_only)
    cursor = await connection.execute(
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = $1), set_config('statement_timeout', $2, true)",
        (OWN_TABLE, str(query.execution.timeout_ms)),
    )
    if (await cursor.fetchall())[0][0]:
        raise own_database_error()


async def _run(connection: psycopg.AsyncConnection[Any], query: SqlQuery, attempt: Attempt) -> dict[str, Any]:
    execution, statement, rows = query.execution, read_statement(query.execution.statement), Rows(query)
    await _begin(connection, query, read_only=execution.read_only)
    for kind in ("date", "timestamp", "timestamptz"):
        connection.adapters.register_loader(kind, _DateTextLoader)
    set_json_loads(loads, connection)
    cursor, given = connection.cursor(), [query.values[name] for name in statement.parameters]
    json_positions = await _json_positions(connection, statement) if list in map(type, given) else set()
    values = [_adapted(value, index in json_positions) for index, value in enumerate(given)]
    await attempt.begin_sending()
    # Reads and writes both use the extended protocol, in which the server itself refuses a second statement.
    if not execution.read_only:
        # A pipeline forces that protocol without a named statement, whose name another client of PgBouncer may hold.
        async with connection.pipeline():
            await cursor.execute(statement.numbered, values)
        for row in await cursor.fetchmany(execution.max_rows + 1) if cursor.description else ():
            rows.add([column.name for column in cursor.description or ()], row)
        return rows.result(max(cursor.rowcount, 0))
    async with contextlib.aclosing(cursor.stream(statement.numbered, values)) as stream:  # type: ignore[type-var]
        async for row in stream:
            rows.add([column.name for column in cursor.description or ()], row)
            if rows.truncated:
                break
    return rows.result(None)


async def _prepare(connection: psycopg.AsyncConnection[Any], statement: Statement) -> None:
    # Binary results force the extended protocol, in which the server refuses a second statement.
    await connection.execute(f"PREPARE described AS {statement.numbered}", binary=True)


async def _json_positions(connection: psycopg.AsyncConnection[Any], statement: Statement) -> set[int]:
    """Asks the database which parameters are JSON, because a list could be meant as an array or as JSON."""
    with contextlib.suppress(psycopg.ProgrammingError):
        async with connection.transaction():
            await _prepare(connection, statement)
            cursor = await connection.execute(
                "SELECT unnest(parameter_types)::text FROM pg_catalog.pg_prepared_statements WHERE name = 'described'"
            )
            return {index for index, (kind,) in enumerate(await cursor.fetchall()) if kind in ("json", "jsonb")}
    return set()


def _adapted(value: Any, is_json: bool) -> Any:
    """Converts a parameter for psycopg. A number gets the type that it would have as a literal in the statement."""
    if isinstance(value, dict) or (isinstance(value, list) and (is_json or dict in map(type, value))):
        return Jsonb(value, to_json)
    if isinstance(value, list) and not {float, Decimal}.isdisjoint(map(type, value)):
        return [Decimal(repr(item)) if type(item) in (int, float) else item for item in value]
    if type(value) is int and abs(value) < 2**31:
        return Int4(value)
    return Decimal(repr(value)) if isinstance(value, float) else value


def _unknown_type_message(query: SqlQuery, reason: str) -> str:
    names, number = read_statement(query.execution.statement).parameters, re.search(r"\$(\d+)", reason)
    if number is None:
        return reason
    return msg("it cannot tell the type of :{name}; give one, as in :{name}::text", name=names[int(number[1]) - 1])


class _DateTextLoader(Loader):
    """Loads dates and timestamps as text. Those that Python cannot hold, such as infinity, are left unchanged."""

    def load(self, data: Any) -> str:
        text = bytes(data).decode()
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text).isoformat() if " " in text else text
        return text
