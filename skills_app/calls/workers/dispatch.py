"""Starts calls in a worker. Each version has its own queue, so a busy version does not hold up the others.

The worker claims a call when it is under its own limit and the skill's `max_concurrency`. Until then the call stays
queued in the database, where it can still be cancelled, or claimed by another worker.
"""

import asyncio
import contextlib
import heapq
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

from django.conf import settings

from skills_app.calls.errors import DATABASE_UNAVAILABLE, log_unexpected, with_retry
from skills_app.calls.execution.execute import execute
from skills_app.calls.execution.results import record_erased
from skills_app.calls.live import QueuedCall, now
from skills_app.calls.queue.capacity import Capacity
from skills_app.calls.queue.slots import Permit, SlotLimits, limits_of, slot_deadline
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.records import claim_calls
from skills_app.formats.jsontext import from_json
from skills_app.infra.encryption import decrypt
from skills_app.models import Status
from skills_app.runners.base import Job
from skills_app.schemas.redaction import Secrets


@dataclass
class _VersionQueue:
    # A heap. Ids begin with their time, so the oldest call is first.
    calls: list[QueuedCall] = field(default_factory=list)
    # The time until which each call may wait for a slot.
    deadlines: dict[QueuedCall, float] = field(default_factory=dict)


class Dispatcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._capacity = Capacity(settings.WORKER_CONCURRENCY)
        self._queues: dict[tuple[str, str], _VersionQueue] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unstarted: list[QueuedCall] = []

    async def enqueue(self, queued_calls: list[QueuedCall]) -> None:
        # Refresh the snapshot first, since the calls' concurrency limits may have just changed.
        with contextlib.suppress(*DATABASE_UNAVAILABLE):
            await self._runtime.catalog.current()
        for queued_call in queued_calls:
            key = queued_call.skill_name, queued_call.skill_version
            if key not in self._queues:
                self._queues[key] = _VersionQueue()
                self._track(asyncio.create_task(self._run_queue(*key)))
            if queued_call not in (queue := self._queues[key]).deadlines:
                queue.deadlines[queued_call] = slot_deadline()
                heapq.heappush(queue.calls, queued_call)
        if self._runtime.stopping:
            self._empty_queues()

    async def drain(self, consumer_stopped: Callable[[], Awaitable[object]]) -> None:
        """Sends the unstarted calls back to the broker, so that they need not wait for the sweeper."""
        self._empty_queues()
        if self._unstarted:
            await consumer_stopped()  # Otherwise this worker could receive the calls again, and drop them.
            self._runtime.queue.enqueue_all(self._unstarted)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _empty_queues(self) -> None:
        for queue in self._queues.values():
            self._unstarted += queue.calls
            queue.calls.clear()

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._untrack)

    def _untrack(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            log_unexpected(error)

    async def _run_queue(self, name: str, number: str) -> None:
        queue, runtime = self._queues[name, number], self._runtime
        try:
            while queue.calls:
                await self._capacity.wait_for_room(name)
                if not queue.calls:
                    break
                async with contextlib.AsyncExitStack() as held:
                    held.enter_context(self._capacity.holding(name))
                    held.push_async_callback(runtime.slots.free, permit := Permit(queue.deadlines[queue.calls[0]]))
                    # A call that gets no slot starts too, so that it is refused in the same way as by any other check.
                    await runtime.slots.take(permit, f"{name}@{number}", partial(self._limits, name, number))
                    if queue.calls:
                        permit.deadline = queue.deadlines.pop(queued_call := heapq.heappop(queue.calls))
                        self._track(asyncio.create_task(self._start(queued_call, permit, held.pop_all())))
        finally:
            del self._queues[name, number]

    def _limits(self, name: str, number: str) -> SlotLimits:
        """Returns the version's concurrency limits, or none if its calls are only going to be refused."""
        if self._runtime.stopping:
            return {}
        snapshot = self._runtime.catalog.latest
        version = snapshot.version(name, number)
        if version is None or not snapshot.skills[name].enabled or version.status == Status.INACTIVE:
            return {}
        return {} if version.breaker.blocks_at(now()) else limits_of(snapshot, version)

    async def _start(self, queued_call: QueuedCall, permit: Permit, held: contextlib.AsyncExitStack) -> None:
        runtime = self._runtime
        async with held:
            if claimed := await with_retry(partial(runtime.journal.write, claim_calls, UUID(queued_call.call_id))):
                call, encrypted = claimed
                call.note("claim", "ok", (now() - call.released_at).total_seconds())
                if encrypted is None:
                    await record_erased(runtime, call)
                    return
                job = Job(from_json(decrypt(encrypted)), call.context(), Secrets())
                await asyncio.wait([runtime.leases.hold(call, execute(runtime, call, job, permit=permit))])
