"""Follows a rule through its renames. Calls and audit events keep the name that it had at their time."""

from datetime import UTC, datetime
from typing import NamedTuple

from django.db.models import Q, QuerySet

from policies.models import AuditEvent, Rule

_RULE_ACTIONS = ("rule.created", "rule.updated", "rule.deleted")


class FormerName(NamedTuple):
    name: str
    since: datetime
    until: datetime


def _naming_event(name: str, before_id: int | None) -> AuditEvent | None:
    """Returns the latest event in which a rule got this name."""
    events = AuditEvent.objects.filter(target=name, action__in=_RULE_ACTIONS[:2])
    earlier = events.filter(pk__lt=before_id) if before_id else events
    return next((event for event in earlier if not event.before or event.before["name"] != name), None)


def former_names(name: str) -> list[FormerName]:
    """Returns the earlier names of the rule that has this name, the latest first."""
    found, event = [], _naming_event(name, None)
    while event and event.before:
        name, until = event.before["name"], event.at
        event = _naming_event(name, event.pk)
        found.append(FormerName(name, event.at if event else datetime.min.replace(tzinfo=UTC), until))
    return found


def rule_events(name: str) -> Q:
    periods = (Q(target=former.name, at__range=(former.since, former.until)) for former in former_names(name))
    return Q(action__in=_RULE_ACTIONS) & Q(Q(target=name), *periods, _connector=Q.OR)


def rule_once_named(name: str, at: datetime) -> Rule | None:
    """Returns the rule that had this name at that time, unless it has been deleted."""
    later: QuerySet[AuditEvent] = AuditEvent.objects.filter(action__in=_RULE_ACTIONS[1:], at__gt=at).order_by("id")
    for target, action, old_name in later.values_list("target", "action", "before__name"):
        if old_name == name:
            if action == "rule.deleted":
                return None
            name = target
    return Rule.objects.filter(name=name).first()
