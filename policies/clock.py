"""The time that all processes agree on. skills_app/infra/clock.py sets it from the database's clock.

It is here because the models of both apps need it. Until it is set, and always on SQLite, it is the host's time.
"""

import math
import time
from datetime import UTC, datetime

# Setting the host's clock does not move this one. Unlike time.monotonic, it runs while the machine is suspended.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_MIN_JUMP_SECONDS = 1

# The database's time minus the uptime.
_offset: float | None = None
_jumped_at = -math.inf


def uptime() -> float:
    return time.clock_gettime(_UPTIME)


def timestamp() -> float:
    return time.time() if _offset is None else time.clock_gettime(_UPTIME) + _offset


def now() -> datetime:
    return datetime.now(UTC) if _offset is None else datetime.fromtimestamp(timestamp(), UTC)


def correct(database_time: datetime, asked: float, answered: float) -> None:
    """Takes a time that the database read between two values of `uptime`.

    The offset moves only as far as the reading proves it wrong, so a slow round trip cannot make it worse.
    """
    global _offset, _jumped_at
    believed = time.time() - uptime() if _offset is None else _offset
    corrected = min(max(believed, database_time.timestamp() - answered), database_time.timestamp() - asked)
    if _offset is not None and abs(corrected - _offset) > _MIN_JUMP_SECONDS:
        _jumped_at = time.monotonic()
    _offset = corrected


def jumped_at() -> float:
    """Returns the value of `time.monotonic` when the database's clock was last seen to jump."""
    return _jumped_at
