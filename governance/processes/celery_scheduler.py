"""Celery's scheduler, changed to keep no file and to skip a job that cannot be sent or that no worker is taking."""

import logging
from collections.abc import Callable
from typing import Any

from celery import beat

from policies.destinations import JOBS_QUEUE
from skills_app.calls.queue.broker import queue_lengths, send_task
from skills_app.tasks import SCHEDULED_JOBS

logger = logging.getLogger(__name__)

# This keeps the queue short. Celery's `expires` cannot, because it compares the clocks of two hosts.
_MAX_WAITING_JOBS = 50


class Scheduler(beat.Scheduler):
    # Celery's own producer would connect before the first tick, and wait for as long as the broker is away.
    producer = None
    on_close: Callable[[], None] | None = None
    _failing = False

    def setup_schedule(self) -> None:
        jobs = SCHEDULED_JOBS.items()
        self.merge_inplace({name: {"task": name, "schedule": job.interval_seconds} for name, job in jobs})

    def close(self) -> None:
        if self.on_close:
            self.on_close()

    def adjust(self, n: float, drift: float = 0) -> float:
        """Celery would wake 10 ms before each job, and spin until it is due."""
        return n

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        try:
            if queue_lengths([JOBS_QUEUE])[JOBS_QUEUE] < _MAX_WAITING_JOBS:
                send_task(entry.task, JOBS_QUEUE)
        except Exception as error:
            if not self._failing:
                logger.warning("Scheduled jobs wait for the broker (%s).", type(error).__name__)
            self._failing = True
        else:
            self._failing = False
