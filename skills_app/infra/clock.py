"""The database's clock, which every process goes by, so that a host whose own clock is off does no harm."""

import time
from datetime import UTC, datetime

from django.db import connection

_offset = 0.0


def timestamp() -> float:
    return time.time() + _offset


def now() -> datetime:
    return datetime.fromtimestamp(timestamp(), UTC)


def skew_seconds() -> float:
    """Returns how far this host's clock is ahead of the database's."""
    return time.time() - timestamp()


def measure() -> None:
    global _offset
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            asked = time.time()
            cursor.execute("SELECT clock_timestamp()")
            _offset = cursor.fetchone()[0].timestamp() - (asked + time.time()) / 2
