"""Splits a large change into short transactions. On SQLite, no call can be recorded while a transaction is open."""

import threading
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from django.db import connection

from skills_app.changes.transaction import PreviewRolledBack

T = TypeVar("T")

_MAX_CHUNK = 100
_CPU_SECONDS_A_CHUNK = 0.025
# A writer that finds SQLite locked sleeps before it tries again, so it would miss a shorter pause.
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.05, 0.5

# Large changes in one process take turns, or each would fill the others' pauses.
_turn = threading.Lock()


def for_each_chunk(items: Iterable[T], write: Callable[[list[T]], object], min_size: int = _MAX_CHUNK) -> None:
    """Calls `write` with one chunk of the items after another. It should open one transaction.

    Chunks grow from `min_size` while they are cheap. Slow work that needs no lock belongs in the iterator.
    In a preview every chunk is rolled back, and PreviewRolledBack is raised after the last.
    """
    remaining, size, was_rolled_back = iter(items), min_size, False

    def write_chunk(chunk: list[T]) -> None:
        nonlocal size, was_rolled_back
        began = time.thread_time()
        try:
            write(chunk)
        except PreviewRolledBack:
            was_rolled_back = True
        affordable = int(size * _CPU_SECONDS_A_CHUNK / max(time.thread_time() - began, 1e-6))
        size = max(min_size, min(affordable, 2 * size, _MAX_CHUNK))

    while chunk := list(islice(remaining, size)):
        # The last chunk need not pause, and one inside a transaction would hold its lock while it paused.
        if len(chunk) < size or connection.in_atomic_block:
            write_chunk(chunk)
            continue
        with _turn:
            began = time.monotonic()
            write_chunk(chunk)
            # The calls that waited must now read the change and commit, which is slow beside a thread that computes.
            time.sleep(min(max(2 * (time.monotonic() - began), _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS))
    if was_rolled_back:
        raise PreviewRolledBack
