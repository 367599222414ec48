"""Totals the requests that were throttled for a flood of refusals, and raises an alert for their agent."""

from collections import Counter
from collections.abc import Iterable
from urllib.parse import urlencode

from django.db import transaction

from skills_app.alerts.raising import ADMIN_PATH, raise_alert
from skills_app.infra import clock
from skills_app.messages import msg
from skills_app.models import AlertKind, ThrottledTotal

_SECONDS_BETWEEN_ALERTS = 3600


def record_throttled(agent_names: Iterable[str]) -> None:
    """Takes the agent's name of each throttled request."""
    for name, count in Counter(agent_names).items():
        with transaction.atomic():
            total, _ = ThrottledTotal.objects.select_for_update().get_or_create(agent_name=name)
            now = clock.now()
            if not total.alerted_at or (now - total.alerted_at).total_seconds() >= _SECONDS_BETWEEN_ALERTS:
                total.alerted_at = now
                _raise_flood_alert(name)
            total.requests += count
            total.save()


def _raise_flood_alert(name: str) -> None:
    detail = msg(
        "Its further refusals get 429 and are not recorded. The recorded ones show the cause. "
        "Correct the agent, or revoke its key."
    )
    path = f"{ADMIN_PATH}skills_app/call/?{urlencode({'agent_name': name, 'state': 'failed'})}"
    raise_alert(
        AlertKind.FLOOD, msg("{name} is throttled, because too many of its calls are refused", name=name), detail, path
    )
