"""`max_concurrency`, of versions and of destinations, across all processes."""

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
from skills_app.runners.base import too_busy
from skills_app.runners.targets import DestinationAccess, resolve_execution

# A slot that another process frees is noticed this late at most.
_POLL_SECONDS = 0.05

SlotLimits = dict[str, int]


def limits_of(snapshot: Snapshot, version: VersionEntry) -> SlotLimits:
    execution = version.manifest.execution
    limits = {str(version.manifest): execution.max_concurrency} if execution.max_concurrency else {}
    if execution.has_destination and snapshot.destinations.has_limits:
        with contextlib.suppress(SkillwardError):  # The call's own check will refuse it.
            destination = resolve_execution(execution, DestinationAccess(snapshot.destinations))[0].destination
            if destination.max_concurrency:
                limits[destination.origin] = destination.max_concurrency
    return limits


def slot_deadline() -> float:
    return time.monotonic() + settings.SLOT_WAIT_SECONDS


def no_free_slot(name: str) -> SkillwardError:
    return too_busy(msg("{name}, or its destination,", name=name))


class Permit:
    """The slots that one call holds, and until when it waits for them."""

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
        # An outage of the store is no part of a call's wait.
        self._outage_deadline = -math.inf
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def take(self, permit: Permit, line: str, limits_now: Callable[[], SlotLimits]) -> bool:
        """False if the ticket's deadline comes first. Only the first of a line asks the store."""
        if permit.covers(limits_now()):
            return True
        await self.free(permit)
        turn = self._lines.setdefault(line, asyncio.Lock())
        try:
            async with asyncio.timeout(None if permit.deadline == math.inf else permit.deadline - time.monotonic()):
                await turn.acquire()
        except TimeoutError:
            return False
        try:
            return await self._take_in_turn(permit, limits_now)
        finally:
            turn.release()

    async def _take_in_turn(self, permit: Permit, limits_now: Callable[[], SlotLimits]) -> bool:
        permit.holder = secrets.token_hex(8)
        while limits := limits_now():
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
