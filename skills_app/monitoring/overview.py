"""Each process and each queue, and what is wrong with them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from django.conf import settings
from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from policies.destinations import JOBS_QUEUE
from skills_app.access.setup import variable_problems
from skills_app.calls.queue.routing import execution_needs
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.infra import clock
from skills_app.infra.variables import variables_token
from skills_app.models import Process
from skills_app.monitoring.waiting_calls import waiting_calls
from skills_app.processes.problems import (
    ProcessProblem,
    mixed_releases,
    no_ticks,
    redis_problems,
    skewed_clocks,
    unserved_queue,
)
from skills_app.processes.reports import needed_queues, unset_variables
from skills_app.processes.status import LOST_AFTER, Workers

MAX_SKEW_SECONDS = 3


class ProcessState(TextChoices):
    RUNNING = "running", _("running")
    STOPPING = "stopping", _("stopping")
    STOPPED = "stopped", _("stopped")
    LOST = "lost", _("lost")


class ProcessRole(TextChoices):
    WEB = "web", _("web process")
    WORKER = "worker", _("worker")
    SCHEDULER = "scheduler", _("scheduler")


@dataclass(frozen=True)
class ProcessStatus:
    row: Process
    state: ProcessState
    # The variables that versions in use on a live worker's queues need, and that it lacks.
    missing_variables: list[str]

    @property
    def is_alive(self) -> bool:
        return self.state in (ProcessState.RUNNING, ProcessState.STOPPING)

    @property
    def roles(self) -> list[ProcessRole]:
        held = self.row.is_web, self.row.is_worker, self.row.is_scheduler
        return [role for role, is_held in zip(ProcessRole, held, strict=True) if is_held]

    @property
    def is_skewed(self) -> bool:
        return self.is_alive and abs(self.row.skew_seconds) > MAX_SKEW_SECONDS


@dataclass(frozen=True)
class QueueStatus:
    name: str
    length: int
    # How long its oldest call has been free to run, or 0 if it is empty.
    oldest_seconds: float
    workers: int


class Overview:
    """Reads the processes at once, and the queued calls only if `queues` is used."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, rows = snapshot, list(Process.objects.all())
        self._workers = Workers(tuple(row for row in rows if row.is_worker), clock.now())
        self._needed_queues = needed_queues([each.queue for each in snapshot.destinations.values()])
        self.processes = sorted(map(self._status_of, rows), key=lambda process: not process.is_alive)
        self.alive = [process for process in self.processes if process.is_alive]

    def _status_of(self, row: Process) -> ProcessStatus:
        if row.stopped or self._workers.read_at - row.seen_at >= LOST_AFTER:
            return ProcessStatus(row, ProcessState.STOPPED if row.stopped else ProcessState.LOST, [])
        missing = []
        # Finding what the versions need reads every manifest, so it is left out while nothing is unset.
        if row.is_worker and unset_variables(row, row.variables):
            needed = _variables_by_queue(self._snapshot)
            missing = unset_variables(row, {name for queue in row.queues for name in needed.get(queue, ())})
        return ProcessStatus(row, ProcessState.STOPPING if row.stopping else ProcessState.RUNNING, missing)

    @cached_property
    def queues(self) -> list[QueueStatus]:
        waiting = waiting_calls(self._snapshot)
        served = {queue for worker in self._workers.available for queue in worker.queues} - {JOBS_QUEUE}
        queues = []
        for name in sorted({*self._needed_queues, *served, *waiting}):
            length, since = waiting.get(name, (0, self._workers.read_at))
            queues.append(QueueStatus(name, length, self._age(since), len(self._workers.serving(name))))
        return queues

    @property
    def last_tick(self) -> datetime | None:
        return self._workers.last_tick

    @property
    def ticks_have_stopped(self) -> bool:
        return self._workers.ticks_have_stopped

    @property
    def seconds_without_tick(self) -> float | None:
        """Counts from the first worker's start if there has been no tick. Returns None if there is no worker either."""
        since = self.last_tick or min((worker.started_at for worker in self._workers.rows), default=None)
        return self._age(since) if since else None

    def _age(self, moment: datetime) -> float:
        return round(max((self._workers.read_at - moment).total_seconds(), 0), 3)

    @property
    def releases(self) -> list[str]:
        return sorted({process.row.release for process in self.alive})

    @cached_property
    def urgent_problems(self) -> list[ProcessProblem]:
        """Returns the problems that keep calls or jobs from running as they should, which the dashboard shows too."""
        # Without Redis, the process that answers this is itself the worker of every queue.
        queues = sorted(self._needed_queues) if settings.REDIS_URL else []
        redis = redis_problems([process.row for process in self.alive])
        # Ticks go through Redis, so starting a scheduler would not help while that is at fault.
        lacks_ticks = self.ticks_have_stopped and not redis
        return [
            *redis,
            *(unserved_queue(queue) for queue in queues if not self._workers.is_served(queue)),
            *variable_problems((process.row, process.missing_variables) for process in self.alive),
            *([no_ticks(is_jobs_queue_served=self._workers.is_served(JOBS_QUEUE))] if lacks_ticks else []),
        ]

    @property
    def problems(self) -> list[ProcessProblem]:
        skewed = [process.row for process in self.processes if process.is_skewed]
        return [
            *self.urgent_problems,
            *([skewed_clocks(skewed)] if skewed else []),
            *([mixed_releases(self.releases)] if len(self.releases) > 1 else []),
        ]


def _variables_by_queue(snapshot: Snapshot) -> dict[str, set[str]]:
    """Returns the variables that the versions in use need, by their queue."""
    if (found := snapshot.cache.get(key := (_variables_by_queue, variables_token()))) is None:
        executions = (each.manifest.execution for skill in snapshot.skills.values() for each in skill.versions_in_use())
        found = defaultdict(set)
        for execution in {each.destination_key: each for each in executions if each.has_destination}.values():
            needs = execution_needs(execution, snapshot.destinations)
            found[needs.queue] |= needs.variables
        snapshot.cache[key] = found
    return dict(found)
