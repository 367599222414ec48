"""`max_concurrency`, of versions and of destinations, across all processes."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from weakref import WeakValueDictionary

from django.conf import settings

from skills_app.calls.snapshot import Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.infra.store import Store
from skills_app.runners.targets import Reach, resolve_execution

# A slot that another process frees is noticed this late at most.
_POLL_SECONDS = 0.05

Limits = dict[str, int]


def limits_of(snapshot: Snapshot, version: VersionEntry) -> Limits:
    execution = version.manifest.execution
    limits = {str(version.manifest): execution.max_concurrency} if execution.max_concurrency else {}
    if execution.is_http and snapshot.destinations.has_limits:
        with contextlib.suppress(SkillwardError):  # The call's own check will refuse it.
            destination = resolve_execution(execution, Reach(snapshot.destinations))[0].destination
            if destination.max_concurrency:
                limits[destination.origin] = destination.max_concurrency
    return limits


class Ticket:
    """The slots that one call holds."""

    def __init__(self) -> None:
        self.holder = ""
        self.names: set[str] = set()

    def covers(self, limits: Limits) -> bool:
        return self.names.issuperset(limits)


class Slots:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: set[Ticket] = set()
        self._freed = asyncio.Event()
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def take(self, ticket: Ticket, line: str, limits_now: Callable[[], Limits]) -> None:
        """Waits for the slots. Only the first of a line asks the store, and limits may change while it waits."""
        if ticket.covers(limits_now()):
            return
        await self.free(ticket)
        async with self._lines.setdefault(line, asyncio.Lock()):
            ticket.holder = secrets.token_hex(8)
            while limits := limits_now():
                if await self._store.take_slots(ticket.holder, limits, settings.LEASE_SECONDS):
                    ticket.names = set(limits)
                    self._held.add(ticket)
                    return
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._freed.wait()

    async def free(self, ticket: Ticket) -> None:
        if ticket.names:
            names, ticket.names = ticket.names, set()
            self._held.remove(ticket)
            await self._store.free_slots(ticket.holder, names)
            self._freed.set()
            self._freed.clear()

    async def renew_forever(self) -> None:
        while True:
            await asyncio.sleep(settings.LEASE_SECONDS / 3)
            if held := [(ticket.holder, name) for ticket in self._held for name in ticket.names]:
                await self._store.renew_slots(held, settings.LEASE_SECONDS)
