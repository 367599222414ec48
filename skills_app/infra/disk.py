"""Knows whether the database's disk is full. A failed write says so, and `check` says when there is room again."""

import errno
import logging
import math
import os
import sqlite3
import time
from pathlib import Path

from django.db import OperationalError, connection, transaction

logger = logging.getLogger(__name__)

# With less room than this, new calls are refused. What is left is for the results of running calls, and for actions.
_MIN_FREE_BYTES = 2 * 1024 * 1024
# A write that is too large for the room that is left is tried again sooner than this, so the state stays steady.
_MIN_SECONDS_FULL = 1
_POSTGRESQL_DISK_FULL = "53100"
# PostgreSQL cannot be asked for its free space. This makes it write a temporary file of 2 MB, which it then deletes.
_POSTGRESQL_PROBE = "SET LOCAL work_mem = '64kB'; SELECT count(*) FROM unnest(array_fill(repeat('x', 1000), '{2000}'))"

_is_full = False
_last_full_at = -math.inf


def is_full() -> bool:
    return _is_full


def last_full_at() -> float:
    """Returns the `time.monotonic` at which the disk was last known to be full."""
    return time.monotonic() if _is_full else _last_full_at


def is_out_of_space(error: BaseException | None) -> bool:
    """Returns whether a full disk caused this error, or one that it was raised from."""
    if error is None:
        return False
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        # SQLite reports only an I/O error if it is the index of its log that cannot grow.
        is_io_error = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        return code == sqlite3.SQLITE_FULL or (is_io_error and _home_lacks_room())
    if getattr(error, "sqlstate", None) == _POSTGRESQL_DISK_FULL:
        return True
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return is_out_of_space(error.__cause__ or error.__context__)


def note_failure(error: BaseException) -> None:
    """Takes note if the database failed because its disk is full."""
    if isinstance(error, OperationalError) and is_out_of_space(error):
        _set_full()


def check() -> None:
    """Looks at the free space. On PostgreSQL that takes a write, so it is done only while the disk counts as full."""
    global _is_full, _last_full_at
    if _home_lacks_room():
        _set_full()
    elif _is_full and time.monotonic() - _last_full_at >= _MIN_SECONDS_FULL and _postgresql_has_room():
        _is_full, _last_full_at = False, time.monotonic()
        logger.warning("The database's disk has room again.")


def _set_full() -> None:
    global _is_full, _last_full_at
    if not _is_full:
        logger.warning("The database's disk is full. New calls are refused until it has room.")
    _is_full, _last_full_at = True, time.monotonic()


def _home_lacks_room() -> bool:
    if connection.vendor != "sqlite":
        return False
    try:
        found = os.statvfs(Path(connection.settings_dict["NAME"]).parent)
    except OSError:
        return False
    # Some file systems keep blocks for root, and some report no size at all.
    free_blocks = found.f_bfree if os.geteuid() == 0 else found.f_bavail
    return found.f_blocks > 0 and free_blocks * found.f_frsize < _MIN_FREE_BYTES


def _postgresql_has_room() -> bool:
    if connection.vendor != "postgresql":
        return True
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(_POSTGRESQL_PROBE)
    except OperationalError as error:
        # Any other refusal, such as `temp_file_limit`, says nothing about the disk. No answer at all has no code.
        return getattr(error.__cause__, "sqlstate", None) not in (_POSTGRESQL_DISK_FULL, None)
    return True
