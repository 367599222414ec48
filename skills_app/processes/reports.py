"""What the workers have reported, for code that must know whether they can run a skill."""

import time
from collections.abc import Collection, Iterable
from functools import lru_cache

from django.conf import settings

from policies.destinations import CALLS_QUEUE
from skills_app.models import Process
from skills_app.processes.status import Workers, read_workers


def separate_workers() -> Workers | None:
    """Returns the workers, or None without Redis, where this process runs every call itself."""
    return read_workers() if settings.REDIS_URL else None


def recent_workers() -> Workers | None:
    """Returns the same, up to a second old, so that a page can ask about many skills with one query."""
    return _workers_at(int(time.monotonic()))


@lru_cache(maxsize=1)
def _workers_at(second: int) -> Workers | None:
    return separate_workers()


def unset_variables(worker: Process, names: Iterable[str]) -> list[str]:
    """A variable that was listed a moment ago has not been reported yet, and counts as set."""
    return sorted(name for name in names if not worker.variables.get(name, True))


def needed_queues(named: Collection[str]) -> set[str]:
    """Returns the queues that need a worker, given those that the destinations name."""
    return {CALLS_QUEUE, *filter(None, named if settings.REDIS_URL else ())}
