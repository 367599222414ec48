"""Enforces the `max_concurrency` of versions and of destinations, across all processes."""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from django.conf import settings

from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.infra.store.base import Store
from skills_app.messages import msg
from skills_app.runners.base import too_busy_error
from skills_app.runners.targets import DestinationAccess, resolve_execution

# How often a waiting call looks for a slot that another process has freed.
_POLL_SECONDS = 0.05

SlotLimits = dict[str, int]


def limits_of(snapshot: Snapshot, version: VersionEntry) -> SlotLimits:
    execution = version.manifest.execution
    limits = {str(version.manifest): execution.max_concurrency} if execution.max_concurrency else {}
    if execution.has_destination and snapshot.destinations.has_limits:
        with contextlib.suppress(SkillwardError):  # The call's destination check will refuse it.
            destination = resolve_execution(execution, DestinationAccess(snapshot.destinations))[0].destination
            if destination.max_concurrency:
                limits[destination.origin] = destination.max_concurrency
    return limits


def slot_deadline() -> float:
    return time.monotonic() + settings.SLOT_WAIT_SECONDS


def no_free_slot(name: str) -> SkillwardError:
    return too_busy_error(msg("{name}, or its destination,", name=name))


class Permit:
    """The slots that one call holds, and the deadline of its wait for them."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.holder = ""
        self.names: set[str] = set()

    def covers(self, limits: SlotLimits) -> bool:
        return self.names.issuperset(limits)


class Slots:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: set[Permit] = set()
        self._freed = asyncio.Event()
        # A store outage extends each call's wait for a slot until this time.
        self._outage_deadline = -math.inf
        self._queue_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def take(self, permit: Permit, queue_name: str, current_limits: Callable[[], SlotLimits]) -> bool:
        """Waits for the slots, or returns False at the deadline. Only the first call in each queue polls the store."""
        if permit.covers(current_limits()):
            return True
        await self.free(permit)
        lock = self._queue_locks.setdefault(queue_name, asyncio.Lock())
        try:
            async with asyncio.timeout(None if permit.deadline == math.inf else permit.deadline - time.monotonic()):
                await lock.acquire()
        except TimeoutError:
            return False
        try:
            return await self._poll_for_slots(permit, current_limits)
        finally:
            lock.release()

    async def _poll_for_slots(self, permit: Permit, current_limits: Callable[[], SlotLimits]) -> bool:
        permit.holder = secrets.token_hex(8)
        while limits := current_limits():
            taken = await self._store.take_slots(permit.holder, limits, settings.LEASE_SECONDS)
            if taken:
                permit.names = set(limits)
                self._held.add(permit)
                return True
            if taken is None:
                self._outage_deadline = slot_deadline()
            elif time.monotonic() >= max(permit.deadline, self._outage_deadline):
                return False
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._freed.wait()
        return True

    async def free(self, permit: Permit) -> None:
        if permit.names:
            names, permit.names = permit.names, set()
            self._held.remove(permit)
            await self._store.free_slots(permit.holder, names)
            self._freed.set()
            self._freed.clear()

    async def renew_forever(self) -> None:
        while True:
            await asyncio.sleep(settings.LEASE_SECONDS / 3)
            if held := [(permit.holder, name) for permit in self._held for name in permit.names]:
                await self._store.renew_slots(held, settings.LEASE_SECONDS)
