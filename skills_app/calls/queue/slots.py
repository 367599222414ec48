"""Enforces the `max_concurrency` of versions and of destinations, across all processes."""

import asyncio
import bisect
import contextlib
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any
from urllib.parse import quote, unquote

from django.conf import settings

from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.infra.store.base import Store
from skills_app.messages import msg
from skills_app.runners.base import too_busy_error
from skills_app.runners.targets import DestinationAccess, resolve_execution

# How often a waiting call looks for a slot that another process has freed.
_POLL_SECONDS = 0.05
# An announcement that begins with this names a limit for which a real call waits. Shadows then leave it for a while.
SLOT_WANTED, _WANTED_SECONDS = "wanted", 1
_SHADOW_WAIT_SECONDS = 2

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

    def __init__(self, deadline: float, call_id: str = "", *, is_shadow: bool = False) -> None:
        """Ids begin with their time, so the oldest call gets a slot first. A call that has started gives no id."""
        self.deadline, self.call_id, self.is_shadow = deadline, call_id, is_shadow
        self.holder = ""
        self.names: set[str] = set()

    @cached_property
    def is_first(self) -> asyncio.Event:
        """Is set when the call becomes the first in its queue. Most calls never wait, and so never make it."""
        return asyncio.Event()

    def covers(self, limits: SlotLimits) -> bool:
        return self.names.issuperset(limits)


class Slots:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: set[Permit] = set()
        self._freed = asyncio.Event()
        # A store outage extends each call's wait for a slot until this time.
        self._outage_deadline = -math.inf
        self._queues: dict[str, list[Permit]] = {}
        self._wanted_until: defaultdict[str, float] = defaultdict(float)
        self._shadow_tasks: dict[Permit, asyncio.Task[Any]] = {}

    async def take(self, permit: Permit, queue_name: str, current_limits: Callable[[], SlotLimits]) -> bool:
        """Waits for the slots, or returns False at the deadline. Only the first call in each queue polls the store."""
        if permit.covers(current_limits()):
            return True
        await self.free(permit)
        if permit.is_shadow:
            return await self._take_spare(permit, current_limits())
        queue = self._queues.setdefault(queue_name, [])
        bisect.insort(queue, permit, key=attrgetter("call_id"))
        try:
            return await self._wait_for_slots(permit, queue, current_limits)
        finally:
            queue.remove(permit)
            if queue:
                queue[0].is_first.set()
            else:
                del self._queues[queue_name]

    async def _wait_for_slots(self, permit: Permit, queue: list[Permit], limits_now: Callable[[], SlotLimits]) -> bool:
        permit.holder = secrets.token_hex(8)
        while limits := limits_now():
            is_first = queue[0] is permit
            taken = await self._store.take_slots(permit.holder, limits, settings.LEASE_SECONDS) if is_first else False
            if taken:
                permit.names = set(limits)
                self._held.add(permit)
                return True
            if is_first:
                await self._announce_wait(limits)
            if taken is None:
                self._outage_deadline = slot_deadline()
            if (seconds_left := max(permit.deadline, self._outage_deadline) - time.monotonic()) <= 0:
                return False
            permit.is_first.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if is_first else min(seconds_left, settings.LEASE_SECONDS)):
                    await (self._freed if is_first else permit.is_first).wait()
        return True

    async def _take_spare(self, permit: Permit, limits: SlotLimits) -> bool:
        """Takes slots for a shadow, only while less than half of each limit is in use and no real call waits."""
        halves, task = {name: max(limit // 2, 1) for name, limit in limits.items()}, asyncio.current_task()
        permit.holder, deadline = secrets.token_hex(8), time.monotonic() + _SHADOW_WAIT_SECONDS
        while task and time.monotonic() < deadline:
            is_wanted = any(self._wanted_until[name] > time.monotonic() for name in limits)
            if not is_wanted and await self._store.take_slots(permit.holder, halves, settings.LEASE_SECONDS):
                permit.names, self._shadow_tasks[permit] = set(limits), task
                self._held.add(permit)
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def _announce_wait(self, limits: SlotLimits) -> None:
        for name in limits:
            if self._wanted_until[name] - time.monotonic() < _WANTED_SECONDS / 2:
                self.drop_shadows(quote(name))
                await self._store.announce([f"{SLOT_WANTED}:{quote(name)}"])

    def drop_shadows(self, quoted_name: str) -> None:
        """Cancels the shadows that hold a slot of this limit, since a real call in some process waits for one."""
        self._wanted_until[name := unquote(quoted_name)] = time.monotonic() + _WANTED_SECONDS
        for permit in [each for each in self._shadow_tasks if name in each.names]:
            self._shadow_tasks.pop(permit).cancel()

    async def free(self, permit: Permit) -> None:
        if permit.names:
            names, permit.names = permit.names, set()
            self._held.remove(permit)
            self._shadow_tasks.pop(permit, None)
            await self._store.free_slots(permit.holder, names)
            self._freed.set()
            self._freed.clear()

    async def renew_forever(self) -> None:
        while True:
            await asyncio.sleep(settings.LEASE_SECONDS / 3)
            if held := [(permit.holder, name) for permit in self._held for name in permit.names]:
                await self._store.renew_slots(held, settings.LEASE_SECONDS)
