"""Reads PostgreSQL's clock, which every process goes by, so that a host whose own clock is off does no harm."""

import time
from typing import Any

from django.db import connection
from django.db.models import Model

from policies.clock import correct, jumped_at, now, timestamp, uptime

__all__ = ["get_and_measure", "jumped_at", "measure", "now", "skew_seconds", "timestamp"]

# The quickest reading decides how exact the clock is.
_READINGS = 3


def skew_seconds() -> float:
    """Returns how far this host's clock is ahead of the database's."""
    return time.time() - timestamp() if connection.vendor == "postgresql" else 0.0


def measure() -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            for _ in range(_READINGS):
                asked = uptime()
                cursor.execute("SELECT statement_timestamp()")
                correct(cursor.fetchone()[0], asked, uptime())


def get_and_measure(model: type[Model], *columns: str) -> tuple[Any, ...]:
    """Returns these plain columns of the only row, and reads the database's clock in the same query.

    It is plain SQL because every process runs it after each change, while its new calls wait.
    """
    has_clock = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        clock = "statement_timestamp()" if has_clock else "NULL"
        asked = uptime()
        cursor.execute(f"SELECT {clock}, {', '.join(columns)} FROM {model._meta.db_table}")
        moment, *values = cursor.fetchone()
    if has_clock:
        correct(moment, asked, uptime())
    return tuple(values)
