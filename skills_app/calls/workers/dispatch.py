"""Runs the calls of a Celery task, within this worker's concurrency and each version's `max_concurrency`.

Until a call has a slot it stays queued in the database, where it can still be cancelled.
"""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from uuid import UUID

from django.conf import settings

from skills_app.calls.errors import DATABASE_UNAVAILABLE, log_unexpected, with_retry
from skills_app.calls.execution.execute import execute
from skills_app.calls.execution.recording import record_erased
from skills_app.calls.live import LiveCall, QueuedCall, now
from skills_app.calls.queue.slots import Permit, SlotLimits, limits_of
from skills_app.calls.queue.workers import ThisWorker
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.records import claim_calls
from skills_app.formats.jsontext import from_json
from skills_app.formats.known_json import KnownJson
from skills_app.infra import large_payloads
from skills_app.infra.clock import timestamp
from skills_app.infra.encryption import decrypt
from skills_app.models import Status
from skills_app.runners.base import Job
from skills_app.schemas.redaction import Secrets

# A call that has spent its time waiting for a worker still gets its turn to try for a slot.
_MIN_SLOT_WAIT_SECONDS = 0.5
_IDLE_POLL_SECONDS = 0.02
_started: "Dispatcher | None" = None


class Dispatcher:
    """`can_start`, `start` and `start_claimed` are called from Celery's thread. The rest runs on the event loop."""

    def __init__(self, runtime: Runtime, worker: ThisWorker) -> None:
        global _started
        self._runtime, self.worker, _started = runtime, worker, self
        self._loop = asyncio.get_running_loop()
        # Keeps a later message's calls from passing those that wait for the snapshot to be refreshed.
        self._in_order = asyncio.Lock()
        runtime.workers.this = worker
        runtime.drain_steps.append(self._until_idle)

    def can_start(self, versions: Sequence[tuple[str, str]]) -> bool:
        """Returns whether this worker should start one call for each of these skill names and version numbers."""
        runtime, snapshot = self._runtime, self._runtime.catalog.latest
        if runtime.stopping or not self.worker.capacity.has_room_for_all([name for name, _ in versions]):
            return False
        return all(runtime.workers.is_for_this_worker(snapshot, snapshot.version(*each)) for each in set(versions))

    def start(self, queued_calls: list[QueuedCall]) -> Future[None]:
        for queued_call in queued_calls:
            self.worker.capacity.take(queued_call.skill_name)
        return self._runtime.submit(self._run_all(queued_calls))

    def start_claimed(self, call_ids: list[str]) -> Future[None]:
        """Starts calls that admission claimed for this worker. They have their room, and are still in memory."""
        self._loop.call_soon_threadsafe(self._run_claimed, call_ids, all_ended := Future[None]())
        return all_ended

    def _run_claimed(self, call_ids: list[str], all_ended: Future[None]) -> None:
        runtime, running = self._runtime, dict[asyncio.Task[object], str]()

        def on_ended(task: asyncio.Task[object]) -> None:
            self.worker.free_room(running.pop(task))
            if not task.cancelled() and (error := task.exception()):
                log_unexpected(error)
            if not running:
                all_ended.set_result(None)

        for call, run in filter(None, [runtime.queue.claimed.pop(call_id, None) for call_id in call_ids]):
            call.note("claim", "ok", (now() - call.queued_at).total_seconds())
            running[task := runtime.leases.hold(call, run())] = call.skill_name
            task.add_done_callback(on_ended)
        if not running:
            all_ended.set_result(None)

    async def _until_idle(self) -> None:
        while self.worker.capacity.used:
            # Celery reads no more messages, and no other worker can run a claimed call before its lease has run out.
            self.start_claimed(list(self._runtime.queue.claimed))
            await asyncio.sleep(_IDLE_POLL_SECONDS)

    async def _run_all(self, queued_calls: list[QueuedCall]) -> None:
        # If the sender has seen a change that this worker has not, the calls' queues or limits may be new.
        async with self._in_order:
            if max(each.revision for each in queued_calls) > self._runtime.catalog.latest.revision:
                with contextlib.suppress(*DATABASE_UNAVAILABLE):
                    await self._runtime.catalog.current()
        if len(queued_calls) == 1:
            await self._run(queued_calls[0])
        else:
            await asyncio.gather(*map(self._run, queued_calls))

    async def _run(self, queued_call: QueuedCall) -> None:
        runtime, name, number = self._runtime, queued_call.skill_name, queued_call.skill_version
        waited = timestamp() - queued_call.waiting_since if queued_call.waiting_since else 0
        permit = Permit(
            time.monotonic() + max(settings.SLOT_WAIT_SECONDS - waited, _MIN_SLOT_WAIT_SECONDS), queued_call.call_id
        )
        try:
            snapshot = runtime.catalog.latest
            confirm = partial(runtime.workers.confirm_for_this_worker, snapshot, snapshot.version(name, number))
            is_for_this_worker = await with_retry(confirm)
            if is_for_this_worker and not queued_call.names_step:
                # A call that gets no slot starts too, so that it is refused in the same way as by any other check.
                await runtime.slots.take(permit, f"{name}@{number}", partial(self._limits, name, number))
            if is_for_this_worker and not runtime.stopping:
                await self._claim_and_execute(queued_call, permit)
            else:
                runtime.queue.put_back(queued_call)
        except Exception as error:
            log_unexpected(error)
        finally:
            await runtime.slots.free(permit)
            self.worker.free_room(name)

    def _limits(self, name: str, number: str) -> SlotLimits:
        """Returns the version's concurrency limits, or none if its calls are only going to be refused or put back."""
        if self._runtime.stopping:
            return {}
        snapshot = self._runtime.catalog.latest
        version = snapshot.version(name, number)
        if version is None or not snapshot.skills[name].enabled or version.status == Status.INACTIVE:
            return {}
        return {} if version.breaker.blocks_at(now()) else limits_of(snapshot, version)

    async def _claim_and_execute(self, queued_call: QueuedCall, permit: Permit) -> None:
        runtime = self._runtime
        if claimed := await with_retry(partial(runtime.journal.write, claim_calls, UUID(queued_call.call_id))):
            call, encrypted = claimed
            call.note("claim", "ok", (now() - call.queued_at).total_seconds())
            if encrypted is None:
                await record_erased(runtime, call)
                return
            await asyncio.wait([runtime.leases.hold(call, self._execute(call, encrypted, permit))])

    async def _execute(self, call: LiveCall, encrypted: str, permit: Permit) -> None:
        runtime = self._runtime
        text = await large_payloads.parse(len(encrypted), lambda: decrypt(encrypted).encode())
        is_large = len(text) >= large_payloads.LARGE_BYTES
        async with runtime.running_inputs.holding(call.skill_name, text) if is_large else contextlib.nullcontext():
            job = await large_payloads.parse(len(text), _job_for, call, text)
            await execute(runtime, call, job, permit=permit)


def _job_for(call: LiveCall, text: bytes) -> Job:
    job = Job(from_json(text), call.context(), Secrets())
    if len(text) >= large_payloads.LARGE_BYTES:
        job.known_json = KnownJson()
        job.known_json.remember(job.input)
    return job


def current_dispatcher() -> Dispatcher:
    if _started is None:
        raise RuntimeError("This process is no worker.")
    return _started
