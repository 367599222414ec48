"""Many-row statements for the call path, where the ORM's cost for each row would halve throughput."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from django.db import connections
from django.db.models import Field, Model

from skills_app.contracts.jsontext import to_json

Row = dict[str, Any]

_AS_THEY_ARE = {"CharField", "TextField", "BooleanField"}
_ROWS_PER_STATEMENT = 200


def insert_rows(model: type[Model], rows: Sequence[Row], *, replacing: Sequence[str] = ()) -> None:
    """The rows have the same keys, which are column names. Of one that is there, only `replacing` is changed."""
    changes = ", ".join(f'"{name}" = excluded."{name}"' for name in replacing)
    conflict = f'("{model._meta.pk.column}") DO UPDATE SET {changes}' if replacing else "DO NOTHING"
    for names, values, parameters in _statements(model, rows, cast=False):
        with connections["default"].cursor() as cursor:
            columns = ", ".join(f'"{name}"' for name in names)
            cursor.execute(
                f"INSERT INTO {model._meta.db_table} ({columns}) VALUES {values} ON CONFLICT {conflict}", parameters
            )


def update_rows(model: type[Model], rows: Sequence[Row], *, match: Sequence[str], condition: str = "TRUE") -> set[Any]:
    """Sets the other columns where those in `match` are equal, and returns the primary keys of those rows."""
    table, primary_key = model._meta.db_table, model._meta.pk
    updated: set[Any] = set()
    for names, values, parameters in _statements(model, rows, cast=connections["default"].vendor == "postgresql"):
        given = {name: f"given.column{index}" for index, name in enumerate(names, 1)}
        changes = ", ".join(f'"{name}" = {given[name]}' for name in names if name not in match)
        matches = " AND ".join(f'{table}."{name}" = {given[name]}' for name in match)
        with connections["default"].cursor() as cursor:
            cursor.execute(
                f"UPDATE {table} SET {changes} FROM (VALUES {values}) AS given "
                f'WHERE {matches} AND {condition} RETURNING "{primary_key.column}"',
                parameters,
            )
            updated.update(primary_key.to_python(key) for (key,) in cursor.fetchall())
    return updated


def select_rows(model: type[Model], columns: Sequence[str], keys: Sequence[Any]) -> list[Row]:
    """By primary key. The ORM would take longer to write this query than the database takes to answer it."""
    if not keys:
        return []
    connection, primary_key = connections["default"], model._meta.pk
    readers = [(name, _readers(model, name)) for name in columns]
    names, marks = ", ".join(f'"{name}"' for name in columns), ", ".join(["%s"] * len(keys))
    with connection.cursor() as cursor:
        cursor.execute(
            f'SELECT {names} FROM {model._meta.db_table} WHERE "{primary_key.column}" IN ({marks})',
            [primary_key.get_db_prep_value(key, connection) for key in keys],
        )
        rows = [dict(zip(columns, values, strict=True)) for values in cursor.fetchall()]
    for row in rows:
        for name, (column, converters) in readers:
            for convert in converters:
                row[name] = convert(row[name], column, connection)
    return rows


@cache
def _readers(model: type[Model], name: str) -> tuple[Any, list[Callable[..., Any]]]:
    connection, column = connections["default"], _field(model, name).get_col(model._meta.db_table)
    return column, connection.ops.get_db_converters(column) + column.get_db_converters(connection)


def _statements(model: type[Model], rows: Sequence[Row], cast: bool) -> Iterator[tuple[list[str], str, list[Any]]]:
    if not rows:
        return
    connection = connections["default"]
    names = list(rows[0])
    columns = [(name, _preparer(model, name)) for name in names]
    marks = (f"%s::{_field(model, name).cast_db_type(connection)}" if cast else "%s" for name in names)
    one_row = f"({', '.join(marks)})"
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        chunk = rows[start : start + _ROWS_PER_STATEMENT]
        parameters = [
            prepare(row[name], connection) if prepare else row[name] for row in chunk for name, prepare in columns
        ]
        yield names, ", ".join([one_row] * len(chunk)), parameters


@cache
def _field(model: type[Model], column: str) -> "Field[Any, Any]":
    return next(field for field in model._meta.fields if field.column == column)


@cache
def _preparer(model: type[Model], column: str) -> Callable[[Any, Any], Any] | None:
    field = _field(model, column)
    kind = field.get_internal_type()
    if kind == "JSONField":
        return lambda value, _: to_json(value)
    return None if kind in _AS_THEY_ARE or kind.endswith("IntegerField") else field.get_db_prep_value
