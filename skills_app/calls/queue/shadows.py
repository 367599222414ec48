"""Sends shadows to workers, and lets a worker run one only while it has room to spare.

Unlike a call, a shadow has no row. Its message holds the encrypted copy, and nobody sends a lost one again.
"""

import asyncio
import contextlib
import math
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from django.conf import settings
from msgspec import Struct, convert
from msgspec.structs import asdict

from skills_app.calls.live import LiveCall, Outcome
from skills_app.calls.queue.broker import CALLS_PER_MESSAGE, send_task
from skills_app.calls.queue.capacity import Capacity
from skills_app.calls.queue.workers import WorkerDirectory
from skills_app.calls.storage.pending_shadows import mark_pending
from skills_app.calls.storage.shadow_records import ShadowRecords
from skills_app.errors import Code
from skills_app.formats.jsontext import checked_to_json, from_json
from skills_app.infra import large_payloads
from skills_app.infra.batching import Batcher
from skills_app.infra.clock import timestamp
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.threads import Threads
from skills_app.stats.shadow_counts import BUSY, COPY_TOO_LARGE

SHADOW_TASK = "skillward.shadow"
MAX_COPY_BYTES = 256 * 1024
# The caller has its reply within this time, and the copies that are made meanwhile share a message.
_SEND_DELAY_SECONDS = 0.1
# The limits of one process: on shadows and their bytes in memory, and on the shadows of one skill that run at once.
_MAX_HELD, _MAX_HELD_BYTES, _MAX_RUNNING = 2000, 32 * 1024 * 1024, 16
# After this long, the data behind an original may well have changed.
_MAX_WAIT_SECONDS = 10
# Once a real call has waited this much longer than the quickest to start, no shadow starts for `_BUSY_SECONDS`.
_LONG_WAIT_MS, _BUSY_SECONDS = 20, 0.25
# So many may wait for a short peak to pass. Under a lasting overload, even copying more would slow real calls.
_MAX_HELD_WHILE_BUSY = 200
# Shadows that start together wait for each other's CPU, and seem slower than originals that ran alone. On a worker
# with several real calls they do start together, since they then delay fewer of those.
_SECONDS_BETWEEN_STARTS = 0.002


class CallCopy(Struct, frozen=True):
    """What a shadow needs of its original. `input` has the active version's defaults."""

    call: LiveCall
    input: dict[str, Any]
    context: dict[str, Any]
    # Its outcome as the caller got it, and then, if a rule masked something, as it was before.
    outcomes: list[Outcome]
    # For a workflow: what each step gave, as its own caller would get it.
    step_results: dict[str, Any]
    # The values that are masked in the original's record.
    hidden: list[str]
    # The latest erasure of the call's user, when the call was checked.
    erasure: int | None

    @classmethod
    def decrypted(cls, text: str) -> "CallCopy":
        fields = from_json(decrypt(text))
        return cls(**fields | {"call": convert(fields["call"], LiveCall)})

    def encrypted(self) -> str | None:
        text = checked_to_json(self)
        return encrypt(text) if len(text) <= MAX_COPY_BYTES else None


class QueuedShadow(NamedTuple):
    skill_name: str
    version_id: int
    copied_at: float
    encrypted: str


class SkippedError(Exception):
    """A shadow was not run, or says nothing about its version. The argument is the reason, such as an error code."""


class ShadowQueue:
    def __init__(self, workers: WorkerDirectory, records: ShadowRecords) -> None:
        self._workers, self._records = workers, records
        self._publisher, self._unsent = Threads(1, "shadow-publisher"), Batcher(self._send, _MAX_HELD)
        self._held, self._held_bytes = Capacity(_MAX_HELD), 0
        self._running = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_MAX_RUNNING))
        self._tasks: set[asyncio.Task[Any]] = set()
        self._paused_until: dict[str, float] = {}
        self._is_closed, self._busy_until, self._shortest_wait_ms = False, 0.0, math.inf
        self._starting = asyncio.Lock()

    def _has_room(self, name: str) -> bool:
        worker = self._workers.this
        is_paused = self._is_closed or self._paused_until.get(name, 0) > time.monotonic()
        return not is_paused and (worker is None or worker.capacity.has_room(name))

    def pause(self, name: str, seconds: float) -> None:
        self._paused_until[name] = time.monotonic() + seconds

    def note_wait(self, milliseconds: int) -> None:
        """Takes how long a real call waited for its worker, which grows when the CPU or the database is overloaded."""
        self._shortest_wait_ms = min(self._shortest_wait_ms, max(milliseconds, 0))
        if milliseconds > self._shortest_wait_ms + _LONG_WAIT_MS:
            self._busy_until = time.monotonic() + _BUSY_SECONDS

    def enqueue(self, version_id: int, queue: str, copy: CallCopy) -> None:
        is_overloaded = self._held.used >= _MAX_HELD_WHILE_BUSY and time.monotonic() < self._busy_until
        if not is_overloaded and self._held.has_room(name := copy.call.skill_name):
            self._held.take(name)
            self._unsent.add((version_id, queue, copy, time.monotonic() + _SEND_DELAY_SECONDS))
        else:
            self._records.skip(version_id, BUSY)

    async def _send(self, copies: list[tuple[int, str, CallCopy, float]]) -> None:
        await asyncio.sleep(copies[-1][-1] - time.monotonic())
        by_queue = defaultdict(list)
        for version_id, queue, copy, _ in copies:
            self._held.free(name := copy.call.skill_name)
            if not self._has_room(name):
                self._records.skip(version_id, BUSY)
            elif encrypted := await large_payloads.process(asdict(copy), copy.encrypted):
                by_queue[queue].append(QueuedShadow(name, version_id, timestamp(), encrypted))
            else:
                self._records.skip(version_id, COPY_TOO_LARGE)
        for queue, shadows in by_queue.items():
            await self._publish(queue, shadows)

    async def _publish(self, queue: str, shadows: list[QueuedShadow]) -> None:
        try:
            while shadows and await self._is_served(queue):
                await self._send_message(queue, shadows[:CALLS_PER_MESSAGE])
                del shadows[:CALLS_PER_MESSAGE]
            reason_if_unsent: str = Code.NOT_CONFIGURED
        except Exception:  # The broker or the database is away.
            reason_if_unsent = BUSY
        for shadow in shadows:
            self._records.skip(shadow.version_id, reason_if_unsent)

    async def _send_message(self, queue: str, shadows: list[QueuedShadow]) -> None:
        await mark_pending(message_id := secrets.token_hex(8), {shadow.version_id for shadow in shadows})
        await self._publisher.run(send_task, SHADOW_TASK, queue, shadows, message_id)

    async def _is_served(self, queue: str) -> bool:
        """Copies would stay in Redis for ever on a queue with no worker. One may have started since the last read."""
        workers = self._workers
        return not settings.REDIS_URL or workers.latest.is_served(queue) or (await workers.reread()).is_served(queue)

    @contextlib.asynccontextmanager
    async def room_for(self, shadow: QueuedShadow) -> AsyncIterator[None]:
        """Waits until the shadow may run, or raises SkippedError. It takes none of the worker's room for calls."""
        name, size, task = shadow.skill_name, len(shadow.encrypted), asyncio.current_task()
        if not (task and self._held.has_room(name)) or self._held_bytes + size > _MAX_HELD_BYTES:
            raise SkippedError(BUSY)
        self._tasks.add(task)
        self._held_bytes += size
        try:
            with self._held.holding(name):
                async with self._running[name]:
                    async with self._starting:
                        await self._until_idle(shadow)
                        if (worker := self._workers.this) and worker.capacity.used <= 1:
                            await asyncio.sleep(_SECONDS_BETWEEN_STARTS)
                    yield
        finally:
            self._tasks.remove(task)
            self._held_bytes -= size

    async def _until_idle(self, shadow: QueuedShadow) -> None:
        while self._has_room(shadow.skill_name) and timestamp() - shadow.copied_at < _MAX_WAIT_SECONDS:
            if (seconds := self._busy_until - time.monotonic()) <= 0:
                return
            await asyncio.sleep(seconds)
        raise SkippedError(BUSY)

    async def close(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, self._unsent.flush(1), return_exceptions=True)
        self._publisher.close()
