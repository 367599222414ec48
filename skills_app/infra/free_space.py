"""Gives the free pages of the SQLite file back to the file system, a few at a time."""

import logging
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from django.db import connection

from skills_app.infra.sqlite import durable_connection

logger = logging.getLogger(__name__)

_INCREMENTAL = 2
_PAGES_AT_ONCE = 500
# New rows soon reuse free pages, so the file is left alone until this share of it is free.
_MIN_FREE_SHARE = 0.1


def make_shrinkable(database: Path) -> None:
    """Rewrites a database that cannot shrink yet. It is called at startup, when there are no calls to block."""
    try:
        with durable_connection(database, timeout=20) as db:
            if db.execute("PRAGMA auto_vacuum").fetchone()[0] != _INCREMENTAL:
                try:
                    db.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
                finally:
                    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error as error:
        logger.warning("The database could not be rewritten (%s), so it cannot shrink until the next start.", error)


def shrink_database() -> Iterator[None]:
    """Yields after each short step."""
    if connection.vendor != "sqlite" or _pragma("auto_vacuum") != _INCREMENTAL:
        return
    if (free := _pragma("freelist_count")) < _MIN_FREE_SHARE * _pragma("page_count"):
        return
    for _ in range(0, free, _PAGES_AT_ONCE):
        with connection.cursor() as cursor, connection.wrap_database_errors:
            # Each step of this statement frees one page, and only a script is stepped to its end.
            cursor.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
        yield
    _pragma("wal_checkpoint(PASSIVE)")  # The file shrinks when the log is copied into it.


def _pragma(name: str) -> int:
    with connection.cursor() as cursor:
        return int(cursor.execute(f"PRAGMA {name}").fetchone()[0])
