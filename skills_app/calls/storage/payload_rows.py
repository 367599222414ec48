"""Writes `CallPayload` rows: small ones in bulk, and a large one with a plain statement of its own.

A bulk statement copies or escapes each value several times, which would take far longer than writing a large one.
"""

import contextlib
from collections.abc import Iterator

from django.db import connection

from skills_app.calls.storage.payloads import is_large_payload
from skills_app.infra.rows import Row, insert_rows, update_rows
from skills_app.models import CallPayload

# PostgreSQL's default compression is many times slower. A server may have been built without LZ4.
_USE_LZ4 = (
    "SELECT set_config(name, 'lz4', true) FROM pg_settings"
    " WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
)


def insert_payloads(rows: list[Row]) -> None:
    if len(rows) == 1 and is_large_payload(rows[0]):
        with _large_values():
            CallPayload.objects.bulk_create([CallPayload(**rows[0])], ignore_conflicts=True)
    else:
        insert_rows(CallPayload, rows)


def update_payloads(rows: list[Row]) -> None:
    if len(rows) == 1 and is_large_payload(rows[0]):
        changes = dict(rows[0])
        with _large_values():
            CallPayload.objects.filter(pk=changes.pop("call_id")).update(**changes)
    else:
        update_rows(CallPayload, rows)


@contextlib.contextmanager
def _large_values() -> Iterator[None]:
    """On PostgreSQL, sends values apart from the statement. Django would escape them into it, holding the GIL."""
    if connection.vendor == "sqlite":
        yield
        return
    from psycopg import Cursor

    with connection.cursor() as cursor:
        cursor.execute(_USE_LZ4)
    driver = connection.connection
    usual, driver.cursor_factory = driver.cursor_factory, Cursor
    try:
        yield
    finally:
        driver.cursor_factory = usual
