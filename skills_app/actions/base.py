"""What every action shares: its transaction, its audit event, and the revision that tells processes of it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import F

from policies.models import Actor, AuditEvent
from policies.roles import Power
from skills_app.errors import Code, SkillwardError
from skills_app.infra.store import shared_store
from skills_app.messages import msg
from skills_app.models import Installation, Rollout, Skill

_SECONDS_UNTIL_POLLED = 1


@dataclass
class Change:
    actor: Actor
    revision: int

    def record(self, action: str, target: object, before: Any = None, after: Any = None, reason: str = "") -> None:
        AuditEvent.objects.create(
            actor=self.actor.name, action=action, target=str(target), before=before, after=after, reason=reason
        )

    def touch_skill(self, skill: Skill) -> None:
        Skill.objects.filter(pk=skill.pk).update(revision=self.revision)

    def begin_period(self, skill: Skill) -> int:
        """Calls from here on are totalled apart from earlier ones."""
        Rollout.objects.filter(skill=skill).update(period=self.revision)
        self.touch_skill(skill)
        return self.revision

    def touch_access(self) -> None:
        Installation.objects.update(access_revision=self.revision)


@contextmanager
def change(actor: Actor) -> Iterator[Change]:
    """Actions take turns from here, so each reads its rows again inside and decides on what it finds."""
    with transaction.atomic():
        Installation.objects.update(revision=F("revision") + 1)
        yield Change(actor, Installation.objects.get().revision)
        transaction.on_commit(_publish)


def _publish() -> None:
    if not shared_store().publish_change():
        time.sleep(_SECONDS_UNTIL_POLLED)


def require(actor: Actor, power: Power) -> None:
    if not actor.may(power):
        raise SkillwardError(
            Code.FORBIDDEN,
            msg("{name} may not {do}.", name=actor.name, do=power.label),
            msg("Use an account with the role {roles}.", roles=" or ".join(power.roles)),
        )


def blocked(cause: str, suggestion: str, reasons: Sequence[dict[str, Any]] = ()) -> SkillwardError:
    return SkillwardError(Code.RELEASE_BLOCKED, cause, suggestion, details=reasons)


def stale(cause: str) -> SkillwardError:
    return SkillwardError(Code.STALE, cause, msg("Look at it as it is now, and decide again."))


def invalid(field: str, problem: str, suggestion: str) -> SkillwardError:
    details = [{"path": f"/{field}", "message": problem}]
    return SkillwardError(Code.VALIDATION_FAILED, problem, suggestion, details=details)
