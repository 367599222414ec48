"""The transaction in which an action runs. It raises the revision, which makes each process refresh its snapshot."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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

    def record(self, action: str, target: object, before: Any = None, after: Any = None, reason: str = "") -> None:
        event = AuditEvent.objects.create(
            actor=self.actor.name, action=action, target=str(target), before=before, after=after, reason=reason
        )
        AuditEvent.objects.filter(pk=event.pk).update(mark=sign("mark", event.pk))

    def touch_skill(self, skill: Skill) -> None:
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


@contextmanager
def change(actor: Actor) -> Iterator[Change]:
    """Opens a transaction and locks out other actions. Read rows inside it, as an earlier read may be out of date."""
    with transaction.atomic():
        Installation.objects.update(revision=F("revision") + 1)
        yield Change(actor, Installation.objects.get().revision)
        transaction.on_commit(_publish)


def _publish() -> None:
    if not shared_store().publish_change():
        time.sleep(_SECONDS_UNTIL_POLLED)
