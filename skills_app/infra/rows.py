"""Bulk SQL statements for calls and frequent writes, where the ORM's cost per row would halve throughput.

Rows are read as one JSON document, and on PostgreSQL also written as one, so that Python converts no single values.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypedDict, TypeVar, cast
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import Field, Model
from msgspec.json import Decoder

from skills_app.formats.jsontext import checked_to_json

Row = dict[str, Any]
T = TypeVar("T")

_ROWS_PER_STATEMENT = 200
_KEYS_PER_QUERY = 2000
_READ_AS = {"UUIDField": UUID, "DateTimeField": datetime, "BooleanField": bool}
# These convert a value to the form that Django stores in SQLite. `_FROM_SQLITE` has the SQL to turn it into JSON.
_TO_SQLITE: dict[str, Callable[[Any], str]] = {
    "UUIDField": attrgetter("hex"),
    "DateTimeField": lambda moment: checked_to_json(moment.astimezone(UTC))[1:-2].decode().replace("T", " "),
    "JSONField": lambda value: checked_to_json(value).decode(),
}
_FROM_SQLITE = {"DateTimeField": "{} || 'Z'", "JSONField": "json({})"}


def in_batches(keys: Iterable[T]) -> list[list[T]]:
    """Splits the keys for queries with IN, since a statement takes only so many parameters."""
    every = list(keys)
    return [every[start : start + _KEYS_PER_QUERY] for start in range(0, len(every), _KEYS_PER_QUERY)]


def insert_rows(model: type[Model], rows: Sequence[Row], *, replacing: Sequence[str] = ()) -> None:
    """Inserts rows that all have the same columns. If a row already exists, only the `replacing` columns change."""
    changes = ", ".join(f'"{name}" = excluded."{name}"' for name in replacing)
    conflict = f'("{model._meta.pk.column}") DO UPDATE SET {changes}' if replacing else "DO NOTHING"
    for names, given, parameters in _chunks(model, rows):
        execute_write(
            f"INSERT INTO {model._meta.db_table} ({_column_list(names)}) {given} ON CONFLICT {conflict}", parameters
        )


def insert_numbered_rows(model: type[Model], columns: tuple[str, ...], rows: Sequence[Sequence[Any]]) -> list[int]:
    """Inserts values that are already in the database's own form, and returns the ids that it gives the rows."""
    insert, ids = f"INSERT INTO {model._meta.db_table} ({_column_list(columns)}) VALUES ", list[int]()
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        chunk = rows[start : start + _ROWS_PER_STATEMENT]
        given = ", ".join([f"({placeholders(columns)})"] * len(chunk))
        ids += (new_id for (new_id,) in execute(f"{insert}{given} RETURNING id", list(chain.from_iterable(chunk))))
    return sorted(ids)  # They rise in the order of the rows, but SQLite may return them in any order.


def update_rows(model: type[Model], rows: Sequence[Row]) -> None:
    """Updates rows, matching them by primary key."""
    for names, given, parameters in _chunks(model, rows):
        execute_write(_update_sql(model, names, (str(model._meta.pk.column),)).format(given), parameters)


def update_rows_if(model: type[Model], rows: Sequence[Row], *, match: tuple[str, ...], condition: str) -> set[Any]:
    """Updates the rows that are equal in the `match` columns and meet the SQL `condition`. Returns their keys."""
    primary_key, updated = model._meta.pk, set[Any]()
    returning = f' AND {condition} RETURNING {model._meta.db_table}."{primary_key.column}"'
    for names, given, parameters in _chunks(model, rows):
        keys = execute(_update_sql(model, names, match).format(given) + returning, parameters)
        updated.update(primary_key.to_python(key) for (key,) in keys)
    return updated


def update_and_select(
    model: type[Model], keys: Sequence[Any], changes: Row, condition: str, columns: tuple[str, ...]
) -> list[Row]:
    """Makes the same changes to each of these rows that meets the SQL `condition`, and reads the rows that did."""
    table, key = model._meta.db_table, str(model._meta.pk.column)
    rows = [{key: each} | changes for each in dict.fromkeys(keys)]
    if _is_sqlite():
        return select_rows(model, columns, list(update_rows_if(model, rows, match=(key,), condition=condition)))
    select, decoder = _select_sql(model, columns, 0)
    found = []
    for names, given, parameters in _chunks(model, rows):
        update = f"{_update_sql(model, names, (key,)).format(given)} AND {condition} RETURNING {table}.*"
        # The updated rows take the table's name, so the SELECT reads them and not the table.
        ((document,),) = execute(f"WITH {table} AS ({update}) {select.format('TRUE')}", parameters)
        found += decoder.decode(document or "[]")
    return found


def select_rows(model: type[Model], columns: tuple[str, ...], keys: Sequence[Any], max_bytes: int = 0) -> list[Row]:
    """Reads rows by primary key. A column of a one-to-one table is named as in the ORM, such as `payload__sealed`.

    With `max_bytes`, any longer text of such a table is read as None.
    """
    if not keys:
        return []
    return select_rows_where(model, columns, *with_keys(model, keys), max_bytes)


def delete_rows(model: type[Model], keys: Sequence[Any]) -> None:
    """Deletes rows by primary key. Unlike the ORM, it does not delete the rows that refer to them."""
    delete_rows_where(model, *with_keys(model, keys))


def delete_rows_where(model: type[Model], where: str, values: Sequence[Any]) -> None:
    execute(f"DELETE FROM {model._meta.db_table} WHERE {where}", values)


def with_keys(model: type[Model], keys: Sequence[Any]) -> tuple[str, list[Any]]:
    key = _field(model, str(model._meta.pk.column))
    prepare = _TO_SQLITE.get(_kind(key)) if _is_sqlite() else None
    return f'"{key.column}" IN ({placeholders(keys)})', list(map(prepare, keys) if prepare else keys)


def select_rows_where(
    model: type[Model], columns: tuple[str, ...], where: str, values: Sequence[Any] = (), max_bytes: int = 0
) -> list[Row]:
    """Reads the rows that meet `where`. It may end in ORDER BY and LIMIT, but the result's order is not guaranteed."""
    select, decoder = _select_sql(model, columns, max_bytes)
    ((document,),) = execute(select.format(where), values)
    return decoder.decode(document or "[]")


class Query(NamedTuple):
    model: type[Model]
    where: str
    values: Sequence[Any] = ()


def select_together(queries: Sequence[Query]) -> list[list[Row]]:
    """Reads the whole rows that each query finds. One statement costs a busy process about as much for several."""
    compiled = [_select_sql(query.model, _columns_of(query.model), 0) for query in queries]
    selects = (f"({select.format(query.where)})" for query, (select, _) in zip(queries, compiled, strict=True))
    (documents,) = execute(f"SELECT {', '.join(selects)}", [value for query in queries for value in query.values])
    return [decoder.decode(document or "[]") for document, (_, decoder) in zip(documents, compiled, strict=True)]


def locking(model: type[Model], key: int) -> Query:
    """Finds a row, and keeps others from changing it until this transaction ends. SQLite has only one writer anyway."""
    return Query(model, "id = %s" if _is_sqlite() else "id = %s FOR NO KEY UPDATE", [key])


def as_row(instance: Model) -> Row:
    return {name: getattr(instance, name) for name in _columns_of(type(instance))}


def placeholders(values: Sequence[Any]) -> str:
    return ", ".join(["%s"] * len(values))


def stored_key(key: UUID) -> UUID | str:
    """Returns a UUID as a statement's parameter."""
    return key.hex if _is_sqlite() else key


@cache
def _columns_of(model: type[Model]) -> tuple[str, ...]:
    return tuple(str(field.column) for field in model._meta.concrete_fields)


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    """On PostgreSQL, sends BEGIN and each write that returns nothing together with the next statement, or the COMMIT.

    Use it only around one `atomic` block. A write's error is then raised by a later statement of that block.
    """
    database: Any = connections[DEFAULT_DB_ALIAS]
    if _is_sqlite() or database.in_atomic_block:
        yield
        return
    database.deferred = []
    try:
        yield
    finally:
        database.deferred = None


def send_deferred() -> None:
    if not _is_sqlite():
        cast(Any, connection).send_deferred()


def execute_write(statement: str, parameters: Sequence[Any]) -> None:
    """Runs a statement whose result is not needed, so `deferring` may hold it back."""
    if not _is_sqlite() and (deferred := cast(Any, connection).deferred) is not None:
        deferred.append((statement, parameters))
    else:
        execute(statement, parameters)


def execute(statement: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Runs one statement, and returns its rows."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    if _is_sqlite():
        # Django's cursor would search the whole statement for its own placeholders.
        database.ensure_connection()
        with database.wrap_database_errors:
            return database.connection.execute(statement.replace("%s", "?"), parameters).fetchall()
    if database.deferred:
        database.deferred.append((statement, parameters))
        return database.send_deferred()
    with database.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.cursor.description else []


def _chunks(model: type[Model], rows: Sequence[Row]) -> Iterator[tuple[tuple[str, ...], str, list[Any]]]:
    """Splits the rows into chunks, and yields for each the column names, SQL that produces the rows, and parameters."""
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        chunk, names = rows[start : start + _ROWS_PER_STATEMENT], tuple(rows[0])
        if not _is_sqlite():
            # The LIMIT tells the planner how few rows there are. Without it, the planner prefers to scan a small table.
            source = f"json_populate_recordset(NULL::{model._meta.db_table}, %s) LIMIT {len(chunk)}"
            yield names, f"SELECT {_column_list(names)} FROM {source}", [checked_to_json(chunk).decode()]
            continue
        values = list(chain.from_iterable(map(itemgetter(*names), chunk)))
        for index, prepare in _sqlite_converters(model, names):
            if None not in (column := values[index :: len(names)]):
                values[index :: len(names)] = map(prepare, column)
            elif column.count(None) < len(column):
                values[index :: len(names)] = [None if value is None else prepare(value) for value in column]
        yield names, "VALUES " + ", ".join([f"(?{', ?' * (len(names) - 1)})"] * len(chunk)), values


@cache
def _update_sql(model: type[Model], names: tuple[str, ...], match: tuple[str, ...]) -> str:
    table = model._meta.db_table
    given = {name: f"given.column{n}" if _is_sqlite() else f'given."{name}"' for n, name in enumerate(names, 1)}
    changes = ", ".join(f'"{name}" = {given[name]}' for name in names if name not in match)
    matches = " AND ".join(f'{table}."{name}" = {given[name]}' for name in match)
    return f"UPDATE {table} SET {changes} FROM ({{}}) AS given WHERE {matches}"


@cache
def _select_sql(model: type[Model], columns: tuple[str, ...], max_bytes: int) -> tuple[str, Decoder[list[Row]]]:
    table, fields = model._meta.db_table, {name: _field(model, name) for name in columns}

    def source(field: "Field[Any, Any]") -> str:
        other = field.model._meta
        if other.db_table == table:
            return f'"{field.column}"'
        own_key = f'{table}."{model._meta.pk.column}"'
        where = f'"{other.pk.column}" = {own_key}'
        if max_bytes and _kind(field) == "TextField":
            where += f' AND {"length" if _is_sqlite() else "octet_length"}("{field.column}") <= {max_bytes}'
        return f'(SELECT "{field.column}" FROM {other.db_table} WHERE {where})'

    sources = ", ".join(f'{source(field)} AS "{name}"' for name, field in fields.items())
    whole = "json_agg(chosen)::text"
    if _is_sqlite():
        pairs = (f"'{name}', " + _FROM_SQLITE.get(_kind(f), "{}").format(f'"{name}"') for name, f in fields.items())
        whole = f"json_group_array(json_object({', '.join(pairs)}))"
    # The decoder is not strict, because SQLite stores booleans as numbers.
    decoder = Decoder(cast(Any, list)[row_type(model, columns)], strict=False)
    return f"SELECT {whole} FROM (SELECT {sources} FROM {table} WHERE {{}}) AS chosen", decoder


def row_type(model: type[Model], columns: tuple[str, ...], *, total: bool = True) -> Any:
    """Returns the type with which msgspec reads these columns from JSON."""
    kinds = {name: _kind(_field(model, name)) for name in columns}
    types = {name: _READ_AS[kind] | None if kind in _READ_AS else Any for name, kind in kinds.items()}
    return cast(Any, TypedDict)("Row", types, total=total)


@cache
def _sqlite_converters(model: type[Model], names: tuple[str, ...]) -> list[tuple[int, Callable[[Any], str]]]:
    kinds = (_kind(_field(model, name)) for name in names)
    return [(index, _TO_SQLITE[kind]) for index, kind in enumerate(kinds) if kind in _TO_SQLITE]


@cache
def _column_list(names: tuple[str, ...]) -> str:
    return ", ".join(f'"{name}"' for name in names)


@cache
def _field(model: type[Model], name: str) -> "Field[Any, Any]":
    relation, _, column = name.rpartition("__")
    owner: Any = model._meta.get_field(relation).related_model if relation else model
    return next(field for field in owner._meta.fields if field.column == column)


def _kind(field: "Field[Any, Any]") -> str:
    return getattr(field, "target_field", field).get_internal_type()


@cache
def _is_sqlite() -> bool:
    return connection.vendor == "sqlite"
