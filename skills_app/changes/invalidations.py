"""A numbered log of the cached rows that have changed. Each process reads it, and drops its copies of those rows."""

from collections.abc import Collection
from typing import NamedTuple

from django.db import connection
from django.db.models import Subquery

from skills_app.changes.locks import AdvisoryLock
from skills_app.infra.rows import execute_write, in_batches
from skills_app.models import Invalidation

# A process that falls further behind than this drops all its copies.
KEPT_ENTRIES = 10_000
# The key that makes every process drop all its copies.
EVERY_ROW = "*"
_TABLE = Invalidation._meta.db_table


class LogEntry(NamedTuple):
    id: int = 0
    key: str = ""


def append_invalidations(keys: Collection[str]) -> None:
    """Call it last in a transaction. It holds a lock until the commit, so that entries appear in order."""
    AdvisoryLock.INVALIDATIONS.take()
    last = f"(SELECT COALESCE(MAX(id), 0) FROM {_TABLE})"
    for batch in in_batches(keys):
        rows = ", ".join(f"({number}, %s)" for number in range(1, len(batch) + 1))
        select = f"SELECT {last} + column1, column2 FROM (VALUES {rows}) AS given"
        execute_write(f'INSERT INTO {_TABLE} (id, "key") {select}', batch)


def read_invalidations(known: LogEntry) -> tuple[LogEntry, list[str] | None]:
    """Returns the last entry, and the keys after `known`. They are None if `known` is gone, as after a restore."""
    entries = _latest_entries(known.id, KEPT_ENTRIES)
    if known.id == 0 and (not entries or entries[-1].id == 1):
        entries.append(known)
    if entries and entries[-1] == known:
        return entries[0], [entry.key for entry in entries[:-1]]
    return next(iter(entries or _latest_entries(0, 1)), LogEntry()), None


def _latest_entries(first_id: int, count: int) -> list[LogEntry]:
    with connection.cursor() as cursor:
        cursor.execute(f'SELECT id, "key" FROM {_TABLE} WHERE id >= %s ORDER BY id DESC LIMIT %s', [first_id, count])
        return [LogEntry(*row) for row in cursor.fetchall()]


def erase_old_invalidations() -> None:
    last = Subquery(Invalidation.objects.order_by("-id").values("id")[:1])
    Invalidation.objects.filter(id__lte=last - KEPT_ENTRIES).delete()
