"""Decides whether this worker or another one should run a version, and refuses a call that none can run."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, partial
from uuid import UUID, uuid4

from django.conf import settings

from policies.destinations import CALLS_QUEUE
from skills_app.calls.queue.capacity import Capacity
from skills_app.calls.queue.routing import Needs, needs_of, needs_with_children
from skills_app.calls.snapshot.catalog import Catalog
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import Code, SkillwardError
from skills_app.infra.clock import now
from skills_app.infra.database import Database
from skills_app.infra.variables import variables_token
from skills_app.infra.waiting_queues import waiting_queue
from skills_app.messages import listed, msg
from skills_app.models import Process
from skills_app.processes.problems import SET_VARIABLES_THERE
from skills_app.processes.reports import unset_variables
from skills_app.processes.status import SERVED_FOR, Workers, read_workers
from skills_app.runners.targets import MissingVariableError, is_set


@dataclass
class ThisWorker:
    """The worker in this process. Celery's remote control can change its queues and its capacity."""

    name: str
    queues: frozenset[str]
    capacity: Capacity
    id: UUID = field(default_factory=uuid4)
    ticked_at: datetime | None = None
    # The waiting queues that are thought to have messages.
    waiting_queues: set[str] = field(default_factory=set)
    # Celery's thread holds this from when it finds room for a call until it has taken that room.
    starting: threading.Lock = field(default_factory=threading.Lock)
    on_room_freed: Callable[[], object] = lambda: None

    def take_room(self, name: str, number: str) -> bool:
        """Takes room for a new call, unless it would pass waiting calls. It never blocks the event loop."""
        if self.waiting_queues and waiting_queue(name, number) in self.waiting_queues:
            return False
        if not self.starting.acquire(blocking=False):
            return False
        if has_room := self.capacity.has_room(name):
            self.capacity.take(name)
        self.starting.release()
        return has_room

    def free_room(self, name: str) -> None:
        self.capacity.free(name)
        if self.waiting_queues:
            self.on_room_freed()


class WorkerDirectory:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database, self._catalog = database, catalog
        self.this: ThisWorker | None = None
        # Each heartbeat reads this again.
        self.latest = Workers((), now())
        self._started, self._read_started, self._lock = time.monotonic(), -math.inf, asyncio.Lock()

    async def reread(self) -> Workers:
        """Callers share a read that began after they asked."""
        asked = time.monotonic()
        async with self._lock:
            if self._read_started <= asked:
                started = time.monotonic()
                self.latest, self._read_started = await self._database.run(read_workers), started
        return self.latest

    def is_for_this_worker(self, snapshot: Snapshot, version: VersionEntry | None, *, is_child: bool = False) -> bool:
        """Returns whether this worker serves the version's queue, and no other has more of what the version needs."""
        wanted = needs_with_children(snapshot, version) if version else (Needs(),)
        queue = wanted[0].queue or ("" if is_child else CALLS_QUEUE)
        if self.this is None or (queue and queue not in self.this.queues):
            return False
        lacked = self._lacked_here(wanted)
        return not any(lacked) or all(lacked <= _lacked_by(other, wanted) for other in self._others(queue))

    async def confirm_for_this_worker(
        self, snapshot: Snapshot, version: VersionEntry | None, *, is_child: bool = False
    ) -> bool:
        """As `is_for_this_worker`, but a worker that lacks something first looks for one that has just started."""
        if version and settings.REDIS_URL and not self.has_all(needs_with_children(snapshot, version)):
            await self.reread()
        return self.is_for_this_worker(snapshot, version, is_child=is_child)

    @property
    def _queues(self) -> Collection[str]:
        """A web process that runs a read itself does so in place of a worker of the default queue."""
        return self.this.queues if self.this else (CALLS_QUEUE,)

    def serves(self, needs: Needs) -> bool:
        return needs.queue in self._queues

    def has_all(self, wanted: Sequence[Needs]) -> bool:
        return not any(self._lacked_here(wanted))

    def _lacked_here(self, wanted: Sequence[Needs]) -> tuple[int, int]:
        return _lacked(wanted, self._queues, partial(_any_unset_here, variables_token()))

    def _others(self, queue: str) -> list[Process]:
        return [row for row in self.latest.recent(queue) if not (self.this and row.pk == self.this.id)]

    async def require_served(self, queue: str, name: str) -> None:
        """Raises if no worker serves the queue. Without Redis this process is the worker, and serves every queue."""
        if not settings.REDIS_URL or self.latest.is_served(queue):
            return
        # Workers need time to report after a database outage, and when a whole installation starts at once.
        since = max(self._catalog.database_back_at, self._started if queue == CALLS_QUEUE else -math.inf)
        if time.monotonic() - since > SERVED_FOR.total_seconds() and not (await self.reread()).is_served(queue):
            raise unserved_queue(queue, name)

    async def require_variables(self, needs: Needs, missing: MissingVariableError) -> None:
        """Raises unless another process may have the variables that this one lacks."""
        if not settings.REDIS_URL:
            raise missing
        if any(all(map(other.variables.get, needs.variables)) for other in self._others(needs.queue)):
            return
        await self.reread()
        others = self._others(needs.queue)
        if any(not unset_variables(other, needs.variables) for other in others):
            return
        if self.this and self.serves(needs):
            raise missing_on([self.this.name, *(other.name for other in others)], missing)
        if others:
            name = unset_variables(others[0], needs.variables)[0]
            lacking = [other.name for other in others if unset_variables(other, [name])]
            raise missing_on(lacking, MissingVariableError.for_name(name))

    async def require_step_variables(self, needs: Needs) -> None:
        if needs.variables and _any_unset_here(variables_token(), needs.variables):
            name = min(needs.variables, key=lambda each: (is_set(each), each))
            await self.require_variables(needs, MissingVariableError.for_name(name))

    def naming_this_worker(self, error: SkillwardError) -> SkillwardError:
        is_shared = isinstance(error, MissingVariableError) and settings.REDIS_URL
        return missing_on([self.this.name], error) if is_shared and self.this else error


def _lacked(
    wanted: Sequence[Needs], queues: Collection[str], unset: Callable[[frozenset[str]], object]
) -> tuple[int, int]:
    """Counts the needs that a worker does not meet: the version's own, and then those of its children."""
    unmet = [bool(each.queue and (each.queue not in queues or unset(each.variables))) for each in wanted]
    return unmet[0], sum(unmet[1:])


def _lacked_by(worker: Process, wanted: Sequence[Needs]) -> tuple[int, int]:
    return _lacked(wanted, worker.queues, partial(unset_variables, worker))


@lru_cache(maxsize=4096)
def _any_unset_here(token: object, names: frozenset[str]) -> bool:
    """`token` changes with the file of variables, and so ends the cached answer."""
    return not all(map(is_set, names))


def missing_on(workers: Sequence[str], missing: SkillwardError) -> SkillwardError:
    cause = msg(
        "{cause} This concerns the workers: {workers}.", cause=missing.message, workers=listed(sorted(set(workers)))
    )
    return SkillwardError(missing.code, cause, SET_VARIABLES_THERE)


def unserved_queue(queue: str, name: str) -> SkillwardError:
    return SkillwardError(
        Code.UNAVAILABLE,
        msg("No worker serves the queue {queue}, which runs {name}.", queue=queue, name=name),
        msg("Try again later. An operator must start one: celery -A governance worker -Q {queue}", queue=queue),
        retryable=True,
        retry_after=15,
    )


def require_same_worker(directory: WorkerDirectory, snapshot: Snapshot, version: VersionEntry) -> None:
    """Raises unless this process serves the queue of a fallback or a dependency, which runs where its parent does."""
    needs = needs_of(snapshot, version)
    if needs.queue and not directory.serves(needs):
        cause = msg(
            "{name} runs on the queue {queue}, which the worker of the calling skill does not serve.",
            name=version.manifest.name,
            queue=needs.queue,
        )
        raise SkillwardError(
            Code.NOT_CONFIGURED, cause, msg("An operator must start a worker that serves both queues.")
        )
