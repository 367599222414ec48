"""What every connection that writes to Skillward's own SQLite file must set."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

# These make a commit survive a power cut, so that a write which was marked as sent is never sent again. With a
# write-ahead log, any level below FULL syncs only at checkpoints. On macOS, only fullfsync empties the drive's cache.
DURABLE_PRAGMAS = "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA checkpoint_fullfsync=ON"
_PAUSE_FACTOR, _MAX_PAUSE_SECONDS = 2, 0.25


@contextlib.contextmanager
def durable_connection(database: Path, timeout: float) -> Iterator[sqlite3.Connection]:
    """Opens the file outside Django, in autocommit mode."""
    with contextlib.closing(sqlite3.connect(database, timeout, isolation_level=None)) as connection:
        connection.executescript(DURABLE_PRAGMAS)
        yield connection


@contextlib.contextmanager
def then_let_others_write() -> Iterator[None]:
    """Pauses after one batch of a long job. SQLite has no queue for writers, and one that waits only polls."""
    began = time.monotonic()
    yield
    time.sleep(min(_PAUSE_FACTOR * (time.monotonic() - began), _MAX_PAUSE_SECONDS))
