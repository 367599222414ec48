"""Starts the calls that a worker has been told of. Each version has its own lane, so none waits behind another's.

A call stays queued in the database until its turn has come, so it can still be cancelled, or taken by another worker.
"""

import asyncio
import contextlib
import heapq
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

from django.conf import settings

from skills_app.calls.errors import DATABASE_UNAVAILABLE, unexpected, with_retry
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
    offers: list[QueuedCall] = field(default_factory=list)
    # Until when each waits for a slot.
    deadlines: dict[QueuedCall, float] = field(default_factory=dict)


class Dispatcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._places = Capacity(settings.WORKER_CONCURRENCY)
        self._queues: dict[tuple[str, str], _VersionQueue] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unstarted: list[QueuedCall] = []

    async def offer(self, offers: list[QueuedCall]) -> None:
        # Its limits may be newer than this process's snapshot.
        with contextlib.suppress(*DATABASE_UNAVAILABLE):
            await self._runtime.catalog.current()
        for offer in offers:
            key = offer.skill_name, offer.skill_version
            if key not in self._queues:
                self._queues[key] = _VersionQueue()
                self._keep(asyncio.create_task(self._run_queue(*key)))
            if offer not in (queue := self._queues[key]).deadlines:
                queue.deadlines[offer] = slot_deadline()
                heapq.heappush(queue.offers, offer)
        if self._runtime.stopping:
            self._empty_queues()

    async def drain(self, consumer_stopped: Callable[[], Awaitable[object]]) -> None:
        """Hands back the calls that it will not start, to spare them the wait for the sweeper."""
        self._empty_queues()
        if self._unstarted:
            await consumer_stopped()  # Or it could take them again, and drop them as it stops.
            self._runtime.queue.enqueue_all(self._unstarted)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _empty_queues(self) -> None:
        for queue in self._queues.values():
            self._unstarted += queue.offers
            queue.offers.clear()

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            unexpected(error)

    async def _run_queue(self, name: str, number: str) -> None:
        queue, runtime = self._queues[name, number], self._runtime
        try:
            while queue.offers:
                await self._places.wait_for_room(name)
                if not queue.offers:
                    break
                async with contextlib.AsyncExitStack() as held:
                    held.enter_context(self._places.holding(name))
                    held.push_async_callback(runtime.slots.free, permit := Permit(queue.deadlines[queue.offers[0]]))
                    # One that got no slot starts too, to be refused where any other check would refuse it.
                    await runtime.slots.take(permit, f"{name}@{number}", partial(self._limits, name, number))
                    if queue.offers:
                        permit.deadline = queue.deadlines.pop(offer := heapq.heappop(queue.offers))
                        self._keep(asyncio.create_task(self._start(offer, permit, held.pop_all())))
        finally:
            del self._queues[name, number]

    def _limits(self, name: str, number: str) -> SlotLimits:
        """No limit holds back a call that is only going to be refused."""
        if self._runtime.stopping:
            return {}
        snapshot = self._runtime.catalog.latest
        version = snapshot.version(name, number)
        if version is None or not snapshot.skills[name].enabled or version.status == Status.INACTIVE:
            return {}
        return {} if version.breaker.blocks_at(now()) else limits_of(snapshot, version)

    async def _start(self, offer: QueuedCall, permit: Permit, held: contextlib.AsyncExitStack) -> None:
        runtime = self._runtime
        async with held:
            if claimed := await with_retry(partial(runtime.journal.write, claim_calls, UUID(offer.call_id))):
                call, sealed = claimed
                call.note("claim", "ok", (now() - call.released_at).total_seconds())
                if sealed is None:
                    await record_erased(runtime, call)
                    return
                job = Job(from_json(decrypt(sealed)), call.context(), Secrets())
                await asyncio.wait([runtime.leases.hold(call, execute(runtime, call, job, permit=permit))])
