"""What every connection that writes to Skillward's own SQLite file must set."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

# These make a commit survive a power cut, so that a write which was marked as sent is never sent again. With a
# write-ahead log, any level below FULL syncs only at checkpoints. On macOS, only fullfsync empties the drive's cache.
DURABLE_PRAGMAS = "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA checkpoint_fullfsync=ON"


@contextlib.contextmanager
def durable_connection(database: Path, timeout: float) -> Iterator[sqlite3.Connection]:
    """Opens the file outside Django, in autocommit mode."""
    with contextlib.closing(sqlite3.connect(database, timeout, isolation_level=None)) as connection:
        connection.executescript(DURABLE_PRAGMAS)
        yield connection
