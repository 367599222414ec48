"""The job that sends alerts, and tries again later where a channel fails."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef

from skills_app.alerts.channels import SEND_TIMEOUT_SECONDS, Notice, NotSentError, send
from skills_app.alerts.raising import ADMIN_PATH
from skills_app.infra import clock
from skills_app.infra.database import Database
from skills_app.infra.outbound import Outbound
from skills_app.messages import msg, translated
from skills_app.models import AlertKind, ChannelKind, Delivery, DeliveryState

logger = logging.getLogger(__name__)

_SECONDS_UNTIL_RETRY = (2, 10, 60, 300, 1800, 7200)
_CLAIM_DURATION = timedelta(seconds=6 * SEND_TIMEOUT_SECONDS)
_MAX_DELIVERIES_AT_ONCE = 500
# More alerts of one kind than this are sent as one digest, since an import may ask for hundreds of reviews at once.
_MAX_SENT_SINGLY, _MAX_DIGEST_TITLES = 3, 10
_MAX_MESSAGES_AT_ONCE = 50


async def deliver_alerts(database: Database, outbound: Outbound) -> None:
    async def deliver(group: list[Delivery]) -> None:
        problem = ""
        try:
            await send(group[0].channel, _notice(group), outbound)
        except NotSentError as error:
            problem = error.args[0]
        except Exception as error:  # Only the type is recorded, since the message may quote the URL.
            problem = msg("It could not be sent ({why}). Check the channel's URL.", why=type(error).__name__)
        await database.run(_record_attempt, group, problem)

    await asyncio.gather(*map(deliver, await database.run(_claim_due)))


def _claim_due() -> list[list[Delivery]]:
    """Claims the due deliveries, as one list for each message. If this worker dies, they come due again."""
    now = clock.now()
    due = Delivery.objects.filter(due_at__lte=now).select_related("alert", "channel").order_by("alert_id")
    if not due.exists():
        return []
    # A skill's breaker alerts must arrive in order, so a later alert waits for an earlier one that is not yet sent.
    # To keep that wait short, the earlier alert is retried at once if its next attempt is far off.
    same_values = {name: OuterRef(name) for name in ("channel", "alert__kind", "alert__skill_name")}
    breaker_alerts = Delivery.objects.filter(**same_values).filter(alert__kind=AlertKind.BREAKER)
    later_and_due = breaker_alerts.filter(due_at__lte=now, alert__gt=OuterRef("alert"))
    earlier_and_not_due = breaker_alerts.filter(due_at__gt=now, alert__lt=OuterRef("alert"))
    with transaction.atomic():
        Delivery.objects.filter(Exists(later_and_due), due_at__gt=now + 2 * _CLAIM_DURATION).update(due_at=now)
        ready = due.exclude(Exists(earlier_and_not_due)).select_for_update(skip_locked=True, of=["self"])
        groups = list(_group_by_message(ready[:_MAX_DELIVERIES_AT_ONCE]))[:_MAX_MESSAGES_AT_ONCE]
        claimed = [each.pk for group in groups for each in group]
        Delivery.objects.filter(pk__in=claimed).update(due_at=now + _CLAIM_DURATION)
    return groups


def _group_by_message(deliveries: Iterable[Delivery]) -> Iterator[list[Delivery]]:
    by_kind = defaultdict(list)
    for delivery in deliveries:
        by_kind[delivery.channel, delivery.alert.kind].append(delivery)
    for (channel, kind), found in by_kind.items():
        if len(found) > _MAX_SENT_SINGLY and channel.kind != ChannelKind.WEBHOOK:
            yield found
        elif kind == AlertKind.BREAKER:  # Messages are sent in parallel, so take only each skill's oldest alert.
            yield from {each.alert.skill_name: [each] for each in reversed(found)}.values()
        else:
            yield from ([each] for each in found)


def _notice(group: list[Delivery]) -> Notice:
    channel, alert = group[0].channel, group[0].alert
    title, detail, path = alert.title, translated(alert.detail, channel.language), alert.path
    if len(group) > 1:
        title, path = msg("{first}, and {more} more", first=alert.title, more=len(group) - 1), ADMIN_PATH
        detail = "\n".join(translated(each.alert.title, channel.language) for each in group[1:_MAX_DIGEST_TITLES])
    url = (settings.PUBLIC_URL or channel.admin_url) + path
    title = translated(title, channel.language)
    return Notice(str(group[0].pk), alert.kind, alert.skill_name, alert.at, title, detail, url)


def _record_attempt(group: list[Delivery], problem: str) -> None:
    now = clock.now()
    for delivery in group:
        state, due_at = DeliveryState.FAILED if problem else DeliveryState.SENT, None
        if problem and delivery.attempts < len(_SECONDS_UNTIL_RETRY) and delivery.alert.kind != AlertKind.TEST:
            state = DeliveryState.PENDING
            due_at = now + timedelta(seconds=_SECONDS_UNTIL_RETRY[delivery.attempts])
        elif problem:
            logger.warning("An alert was not sent to the channel %s. %s", delivery.channel.name, problem)
        changes = {"state": state, "due_at": due_at, "attempts": delivery.attempts + 1, "problem": problem}
        Delivery.objects.filter(pk=delivery.pk).update(**changes)
