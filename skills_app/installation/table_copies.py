"""Copies every model's table from an SQLite file to PostgreSQL. Both must have had the same migrations."""

import contextlib
import json
import sqlite3
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from django.apps import apps
from django.db import connection
from django.db.models import CharField, Field, Model

from skills_app.formats.jsontext import check_value

# jsonb has no negative zero. This number is too small for a float, so Python reads it as one.
_NEGATIVE_ZERO = "-1e-400"
_MAX_JSON_DEPTH = 1000


class UnfitValueError(Exception):
    """SQLite holds a value that PostgreSQL cannot. The message names its table, row and column."""


def stored_models() -> list[type[Model]]:
    models = apps.get_models(include_auto_created=True)
    return [model for model in models if model._meta.managed and not model._meta.proxy]


def replace_all_rows(source: Path) -> int:
    """Empties every table, fills it from `source`, and returns the number of rows. Call it inside a transaction."""
    models = stored_models()
    tables = ", ".join(connection.ops.quote_name(model._meta.db_table) for model in models)
    with contextlib.closing(sqlite3.connect(source)) as sqlite, connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {tables} RESTART IDENTITY")
        # The order of the tables does not matter, because Django defers foreign keys to the end of the transaction.
        rows = sum(_copy_table(model, sqlite) for model in models)
        _copy_sequences(sqlite, models)
        cursor.execute(f"ANALYZE {tables}")
    return rows


def _copy_table(model: type[Model], sqlite: sqlite3.Connection) -> int:
    """Streams the stored values one row at a time. Models would convert them, and set their automatic times."""
    table, quote = model._meta.db_table, connection.ops.quote_name
    fields = [field for field in model._meta.local_fields if field.concrete and not field.generated]
    columns = ", ".join(quote(str(field.column)) for field in fields)
    converters, key, count = [_converter(field) for field in fields], fields.index(model._meta.pk), 0
    with (
        connection.cursor() as cursor,
        connection.wrap_database_errors,
        cursor.copy(f"COPY {quote(table)} ({columns}) FROM STDIN") as copy,
    ):
        for row in sqlite.execute(f"SELECT {columns} FROM {quote(table)}"):
            values: list[Any] = []
            try:
                for convert, value in zip(converters, row, strict=True):
                    values.append(None if value is None else convert(value))
            except ValueError as error:
                column = fields[len(values)].column
                raise UnfitValueError(f"{table}.{column} in the row {row[key]!r}: {error}") from None
            copy.write_row(values)
            count += 1
    return count


def _copy_sequences(sqlite: sqlite3.Connection, models: list[type[Model]]) -> None:
    """Continues after the last id that SQLite gave out. The highest stored id would let a deleted row's be reused."""
    last_ids = dict(sqlite.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"))
    with connection.cursor() as cursor:
        for model in models:
            if last := last_ids.get(table := model._meta.db_table):
                names = [connection.ops.quote_name(table), model._meta.pk.column]
                cursor.execute("SELECT setval(pg_get_serial_sequence(%s, %s), %s)", [*names, last])


def _converter(field: "Field[Any, Any]") -> Callable[[Any], Any]:
    """Returns a function from SQLite's form of the field's values to one that PostgreSQL reads as the same value."""
    match field.get_internal_type():
        case "JSONField":
            return _as_jsonb
        case "DateTimeField":
            return "{}+00".format
        case "DurationField":
            return lambda microseconds: timedelta(microseconds=microseconds)
    max_length = field.max_length if isinstance(field, CharField) else None

    def checked(value: Any) -> Any:
        if isinstance(value, str) and "\0" in value:
            raise ValueError("it holds the NUL character")
        if max_length and len(value) > max_length:
            raise ValueError(f"it is longer than {max_length} characters")
        return value

    return checked


def _as_jsonb(text: str) -> str:
    if "\\u" in text:
        check_value(json.loads(text), _MAX_JSON_DEPTH)
    return msgspec.json.encode(_read_json(text)).decode()


def _still_a_float(text: str) -> msgspec.Raw:
    """Keeps a float a float, since the audit chain's hashes depend on it. jsonb would turn 1e+16 into an integer."""
    number = Decimal(text)
    if number.is_zero() and number.is_signed():
        return msgspec.Raw(_NEGATIVE_ZERO)
    digits = f"{number:f}"
    return msgspec.Raw(digits if "." in digits else f"{digits}.0")


_read_json = json.JSONDecoder(parse_float=_still_a_float).decode
