"""The transactions in which actions run: `change` for the catalog, and `row_change` for what no snapshot holds."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import F

from policies.models import Actor, AuditEvent
from skills_app.changes.invalidations import append_invalidations
from skills_app.infra.database import writers_turn
from skills_app.infra.encryption import sign
from skills_app.infra.rows import deferring, update_rows
from skills_app.infra.store import shared_store
from skills_app.models import Installation, Rollout, Skill
from skills_app.models.instances import insert_models

_SECONDS_UNTIL_POLLED = 1


@dataclass
class RowChange:
    actor: Actor
    # The audit events of the whole transaction, which an action shares with the actions that it calls.
    events: list[AuditEvent] = field(default_factory=list)
    invalidated: set[str] = field(default_factory=set)
    _is_recording_together: bool = False

    def record(self, action: str, target: object, before: Any = None, after: Any = None, reason: str = "") -> None:
        self.record_each(action, [(target, before, after)], reason)

    def record_each(self, action: str, changes: Iterable[tuple[object, Any, Any]], reason: str = "") -> None:
        """Writes an audit event for each target, with its `before` and `after`."""
        events = [
            AuditEvent(actor=self.actor.name, action=action, target=str(target), before=old, after=new, reason=reason)
            for target, old, new in changes
        ]
        if not self._is_recording_together:
            _insert_events(events)
        self.events += events

    @contextmanager
    def recording_together(self) -> Iterator[None]:
        """Writes the block's audit events at its end, in one round trip. No query in the block will find them."""
        self._is_recording_together = True
        yield
        self._is_recording_together = False
        _insert_events([event for event in self.events if event.pk is None])

    def invalidate(self, *keys: str) -> None:
        """Makes every process drop its cached copies of these rows. `RowKind.key` gives a row's key."""
        self.invalidated.update(keys)


def _insert_events(events: list[AuditEvent]) -> None:
    # A preview reads its events from the list, and would only roll their rows back.
    if not is_preview():
        insert_models(AuditEvent, events)
        update_rows(AuditEvent, [{"id": event.pk, "mark": sign("mark", event.pk)} for event in events])


@dataclass(kw_only=True)
class Change(RowChange):
    revision: int

    def touch_skill(self, *skills: Skill) -> None:
        """Makes every process read a skill again. Call it on changing its versions, reviews, rollout or grants."""
        Skill.objects.filter(pk__in=[skill.pk for skill in skills]).update(revision=self.revision)

    def begin_period(self, *skills: Skill) -> int:
        """Starts a period of a skill's rollout, so that later calls are totalled separately from earlier ones."""
        Rollout.objects.filter(pk__in=[skill.pk for skill in skills]).update(period=self.revision)
        self.touch_skill(*skills)
        return self.revision

    def touch_access(self) -> None:
        Installation.objects.update(access_revision=self.revision)

    def touch_rules(self) -> None:
        Installation.objects.update(rules_revision=self.revision)


class PreviewRolledBack(Exception):  # noqa: N818  It is how a preview ends, and no error.
    """Ends a previewed action where its transaction would commit, so that nothing after the commit runs either."""


@dataclass(frozen=True)
class Observer:
    # This wraps the body of each transaction. It runs under the lock, and may raise to refuse the change.
    around: Callable[[RowChange], AbstractContextManager[None]]
    # This gets the ids of accounts that are about to change, since the snapshot may not hold them.
    before_accounts_change: Callable[[Collection[int]], None] | None = None
    is_preview: bool = False


_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
_outermost: ContextVar[RowChange | None] = ContextVar("outermost", default=None)


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def observed_by(observer: Observer) -> AbstractContextManager[None]:
    return _set(_observer, observer)


def show_accounts_to_observer(ids: Collection[int]) -> None:
    if (observer := _observer.get()) and observer.before_accounts_change:
        observer.before_accounts_change(ids)


def is_preview() -> bool:
    """Returns whether the running action will be rolled back. If so, it must contact nothing and change no file."""
    return bool((observer := _observer.get()) and observer.is_preview)


@contextmanager
def change(actor: Actor) -> Iterator[Change]:
    """Opens a transaction and locks out other changes to the catalog. It gives each process a new snapshot.

    Read rows inside it, as an earlier read may be out of date.
    """
    with transaction.atomic():
        Installation.objects.update(revision=F("revision") + 1)
        with _running(current := Change(actor, revision=Installation.objects.get().revision)):
            yield current
        transaction.on_commit(_publish)


@contextmanager
def row_change(actor: Actor, *, exclusive: bool = False) -> Iterator[RowChange]:
    """Opens a transaction that leaves the snapshot alone. Unless it is `exclusive`, it locks out no other action."""
    with writers_turn(), deferring(), transaction.atomic():
        if exclusive or _observer.get():
            Installation.objects.select_for_update().get()
        with _running(current := RowChange(actor)):
            yield current
        if current.invalidated:
            transaction.on_commit(partial(_publish, current.invalidated))


@contextmanager
def _running(current: RowChange) -> Iterator[None]:
    if outer := _outermost.get():
        current.events, current.invalidated = outer.events, outer.invalidated
        yield
        return
    observer = _observer.get()
    with _set(_outermost, current), observer.around(current) if observer else nullcontext():
        yield
    if observer and observer.is_preview:
        raise PreviewRolledBack
    if current.invalidated:
        append_invalidations(current.invalidated)


def _publish(only_rows: set[str] | None = None) -> None:
    store = shared_store()
    if not (store.publish_rows(only_rows) if only_rows else store.publish_change()):
        time.sleep(_SECONDS_UNTIL_POLLED)
