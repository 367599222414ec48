"""Removes an erased user's data from SQLite's files.

Deleting a row is not enough, even with `secure_delete`: copies stay in the write-ahead log, and in the unused parts of
pages that the row was moved from. Only rewriting the database with VACUUM and emptying the log removes those copies.
"""

import contextlib
import logging
import sqlite3
from pathlib import Path

from django.conf import settings
from django.db import connection

from skills_app.infra.clock import timestamp
from skills_app.infra.sqlite import durable_connection, then_let_others_write

logger = logging.getLogger(__name__)

# VACUUM blocks every call. So a larger database waits until no calls are being made, or else until the next start.
_MAX_BYTES_WHILE_BUSY, _MAX_BYTES_WHILE_IDLE = 8 * 1024 * 1024, 256 * 1024 * 1024
_SECONDS_FOR_READERS, _CHECKPOINT_ATTEMPTS = 0.05, 15
_SECONDS_BETWEEN_VACUUMS = 60
# These marker files stay beside the database for as long as the step that they name is still to be done.
_NEEDS_VACUUM, _NEEDS_CHECKPOINT = "erasure-needs-vacuum", "erasure-needs-checkpoint"
_CALLS = "call_id IN (SELECT id FROM skills_app_call WHERE user_id = ?)"
_USERS_ROWS = {
    "skills_app_callpayload": _CALLS,
    "skills_app_stepresult": _CALLS,
    "skills_app_shadowsample": _CALLS,
    "policies_consent": "user_id = ?",
    "policies_connection": "user_id = ?",
    "policies_enduser": "user_id = ?",
}


def erase_from_files(user_id: str, *, is_idle: bool) -> None:
    """Removes the traces of a user whose rows have been deleted, also from the databases that a restore set aside."""
    if connection.vendor != "sqlite":
        return
    _erase_from_replaced(_own_database().parent, user_id)
    vacuum_while_serving(is_idle=is_idle)


def vacuum_while_serving(*, is_idle: bool) -> None:
    database = _own_database()
    (database.parent / _NEEDS_VACUUM).touch(mode=0o600)
    compact(database, in_full=database.stat().st_size <= (_MAX_BYTES_WHILE_IDLE if is_idle else _MAX_BYTES_WHILE_BUSY))


def is_vacuum_due() -> bool:
    """Returns whether a VACUUM was postponed that an idle server may run. Its marker has the time of the last try."""
    if connection.vendor != "sqlite" or not (marker := _own_database().parent / _NEEDS_VACUUM).exists():
        return False
    has_waited = timestamp() - marker.stat().st_mtime > _SECONDS_BETWEEN_VACUUMS
    return has_waited and _own_database().stat().st_size <= _MAX_BYTES_WHILE_IDLE


def _erase_from_replaced(home: Path, user_id: str) -> None:
    for path in home.glob("replaced-*/db.sqlite3"):
        try:
            with durable_connection(path, timeout=5) as replaced:
                # It may be an older release's database, which lacks some of the tables.
                tables = _USERS_ROWS.keys() & {name for (name,) in replaced.execute("SELECT name FROM sqlite_master")}
                deletions = (f"DELETE FROM {table} WHERE {_USERS_ROWS[table]}" for table in tables)
                if sum(replaced.execute(statement, (user_id,)).rowcount for statement in deletions):
                    replaced.execute("VACUUM")
        except sqlite3.Error as error:
            logger.error("A user could not be erased from %s (%s). Delete that folder.", path.parent, error)


def finish_erasures(database: Path) -> None:
    """Runs a postponed VACUUM. It is called at startup, when there are no calls to block."""
    if (database.parent / _NEEDS_VACUUM).exists():
        compact(database, in_full=True)


def retry_checkpoint() -> None:
    """Empties the write-ahead log, if a reader of the database blocked an earlier attempt."""
    if connection.vendor == "sqlite" and (_own_database().parent / _NEEDS_CHECKPOINT).exists():
        _empty_log(_own_database())


def _own_database() -> Path:
    return Path(settings.DATABASES["default"]["NAME"])


def compact(database: Path, *, in_full: bool) -> None:
    is_vacuumed = False
    if in_full:
        try:
            with durable_connection(database, timeout=20) as db:
                db.execute("VACUUM")
            is_vacuumed = True
        except sqlite3.Error as error:
            logger.warning("The database could not be written anew: %s", error)
    (database.parent / _NEEDS_CHECKPOINT).touch(mode=0o600)
    if is_vacuumed:
        (database.parent / _NEEDS_VACUUM).unlink(missing_ok=True)
    else:
        logger.warning("Traces of an erased user may stay in the database's files until it is written anew.")
    for _ in range(_CHECKPOINT_ATTEMPTS):
        with then_let_others_write():
            if _empty_log(database):
                return


def _empty_log(database: Path) -> bool:
    """Truncates the write-ahead log, and says if it could. All writes are blocked while this waits for readers."""
    with contextlib.suppress(sqlite3.Error), durable_connection(database, timeout=_SECONDS_FOR_READERS) as db:
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")  # This copies most of the log, and blocks nobody.
        is_busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not is_busy:
            (database.parent / _NEEDS_CHECKPOINT).unlink(missing_ok=True)
            return True
    return False
