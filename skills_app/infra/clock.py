"""Reads PostgreSQL's clock, which every process goes by, so that a host whose own clock is off does no harm."""

import time
from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Now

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


def get_and_measure(rows: QuerySet[Any], *columns: str) -> tuple[Any, ...]:
    """Returns these columns of the only row, and reads the database's clock in the same query."""
    if connection.vendor != "postgresql":
        return rows.values_list(*columns).get()
    with_time, asked = rows.values_list(Now(), *columns), uptime()
    row = with_time.get()
    correct(row[0], asked, uptime())
    return row[1:]
