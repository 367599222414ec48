"""Which workers are running, which queues they serve, and whether a scheduler is sending them jobs."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from policies.destinations import JOBS_QUEUE
from skills_app.infra.clock import now
from skills_app.models import Process

HEARTBEAT_SECONDS = 2
# A process that has been silent for this long is taken to be lost.
LOST_AFTER = timedelta(seconds=8)
# A queue counts as served for this long after its last worker was seen, so that a restart refuses no call.
SERVED_FOR = timedelta(seconds=15)
# A scheduler sends a job every second. After this long without one, a worker runs the jobs.
TICKS_STOPPED_AFTER = timedelta(seconds=6)


@dataclass(frozen=True)
class Workers:
    """The workers' rows, as they were at one moment."""

    rows: tuple[Process, ...]
    read_at: datetime

    @property
    def available(self) -> list[Process]:
        """Returns the workers that are taking calls."""
        return [row for row in self.rows if not row.stopping and self.read_at - row.seen_at < LOST_AFTER]

    def serving(self, queue: str) -> list[Process]:
        return [row for row in self.available if queue in row.queues]

    def recent(self, queue: str) -> list[Process]:
        """Returns the workers that serve the queue, or did so a moment ago and may be starting again."""
        return [row for row in self.rows if queue in row.queues and self.read_at - row.seen_at < SERVED_FOR]

    def is_served(self, queue: str) -> bool:
        return queue in self._served_queues

    @cached_property
    def _served_queues(self) -> set[str]:
        return {queue for row in self.rows if self.read_at - row.seen_at < SERVED_FOR for queue in row.queues}

    @property
    def last_tick(self) -> datetime | None:
        return max(filter(None, (row.ticked_at for row in self.rows)), default=None)

    @property
    def ticks_have_stopped(self) -> bool:
        """Returns whether the available workers have waited in vain for a scheduler's jobs."""
        if not self.available:
            return False
        waiting_since = min(row.started_at for row in self.available)
        return self.read_at - max(waiting_since, self.last_tick or waiting_since) > TICKS_STOPPED_AFTER

    @property
    def job_runner(self) -> Process | None:
        """Returns the worker that runs the scheduled jobs because the ticks have stopped, or None if they have not."""
        if not self.ticks_have_stopped:
            return None
        return min(self.serving(JOBS_QUEUE) or self.available, key=lambda row: (row.started_at, row.pk))


def read_workers() -> Workers:
    return Workers(tuple(Process.objects.filter(is_worker=True)), now())
