"""The transaction in which an action runs. It raises the revision, which makes each process refresh its snapshot."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.db.models import F

from policies.models import Actor, AuditEvent
from skills_app.infra.encryption import sign
from skills_app.infra.store import shared_store
from skills_app.models import Installation, Rollout, Skill

_SECONDS_UNTIL_POLLED = 1


@dataclass
class Change:
    actor: Actor
    revision: int
    # The audit events of the whole transaction, which an action shares with the actions that it calls.
    events: list[AuditEvent] = field(default_factory=list)

    def record(self, action: str, target: object, before: Any = None, after: Any = None, reason: str = "") -> None:
        event = AuditEvent.objects.create(
            actor=self.actor.name, action=action, target=str(target), before=before, after=after, reason=reason
        )
        AuditEvent.objects.filter(pk=event.pk).update(mark=sign("mark", event.pk))
        self.events.append(event)

    def touch_skill(self, skill: Skill) -> None:
        """Makes every process read the skill again. Call it on changing its versions, reviews, rollout or grants."""
        Skill.objects.filter(pk=skill.pk).update(revision=self.revision)

    def begin_period(self, skill: Skill) -> int:
        """Starts a period of the rollout, so that later calls are totalled separately from earlier ones."""
        Rollout.objects.filter(skill=skill).update(period=self.revision)
        self.touch_skill(skill)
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
    around: Callable[[Change], AbstractContextManager[None]]
    is_preview: bool = False


_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
_outermost: ContextVar[Change | None] = ContextVar("outermost", default=None)


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def observed_by(observer: Observer) -> AbstractContextManager[None]:
    return _set(_observer, observer)


def is_preview() -> bool:
    """Returns whether the running action will be rolled back. If so, it must contact nothing and change no file."""
    return bool((observer := _observer.get()) and observer.is_preview)


@contextmanager
def change(actor: Actor) -> Iterator[Change]:
    """Opens a transaction and locks out other actions. Read rows inside it, as an earlier read may be out of date."""
    outer = _outermost.get()
    observer = None if outer else _observer.get()
    with transaction.atomic():
        Installation.objects.update(revision=F("revision") + 1)
        current = Change(actor, Installation.objects.get().revision, outer.events if outer else [])
        with _set(_outermost, outer or current), observer.around(current) if observer else nullcontext():
            yield current
        if observer and observer.is_preview:
            raise PreviewRolledBack
        transaction.on_commit(_publish)


def _publish() -> None:
    if not shared_store().publish_change():
        time.sleep(_SECONDS_UNTIL_POLLED)
