"""The job that sends alerts, and tries again later where a channel fails."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from skills_app.alerts.channels import SECONDS_TO_SEND, Notice, NotSentError, send
from skills_app.alerts.raising import HOME
from skills_app.infra.database import Database
from skills_app.infra.outbound import Outbound
from skills_app.messages import msg, translated
from skills_app.models import AlertKind, ChannelKind, Delivery, DeliveryState

logger = logging.getLogger(__name__)

_SECONDS_UNTIL_RETRY = (2, 10, 60, 300, 1800, 7200)
_CLAIM = timedelta(seconds=6 * SECONDS_TO_SEND)
_MAX_AT_ONCE = 500
# More of one kind than this go to people as one message. An import may ask for hundreds of reviews at once.
_MAX_SENT_SINGLY, _TITLES_IN_A_DIGEST = 3, 10
_REQUESTS_AT_ONCE = 50


async def deliver_alerts(database: Database, outbound: Outbound) -> None:
    async def deliver(group: list[Delivery]) -> None:
        problem = ""
        try:
            await send(group[0].channel, _notice(group), outbound)
        except NotSentError as error:
            problem = error.args[0]
        except Exception as error:  # Its text may quote the URL.
            problem = msg("It could not be sent ({why}). Check the channel's URL.", why=type(error).__name__)
        await database.run(_record, group, problem)

    await asyncio.gather(*map(deliver, await database.run(_claim_due)))


def _claim_due() -> list[list[Delivery]]:
    """In groups that are each one message. Should this worker die, they come due again."""
    now = timezone.now()
    due = Delivery.objects.filter(due_at__lte=now).select_related("alert", "channel").order_by("alert_id")
    if not due.exists():
        return []
    # A breaker's opening must not come after its closing, nor hold that up for hours.
    alike = {name: OuterRef(name) for name in ("channel", "alert__kind", "alert__skill_name")}
    of_its_breakers = Delivery.objects.filter(**alike).filter(alert__kind=AlertKind.BREAKER)
    waiting_behind = of_its_breakers.filter(due_at__lte=now, alert__gt=OuterRef("alert"))
    waiting_ahead = of_its_breakers.filter(due_at__gt=now, alert__lt=OuterRef("alert"))
    with transaction.atomic():
        Delivery.objects.filter(Exists(waiting_behind), due_at__gt=now + 2 * _CLAIM).update(due_at=now)
        free = due.exclude(Exists(waiting_ahead)).select_for_update(skip_locked=True, of=["self"])
        groups = list(_messages(free[:_MAX_AT_ONCE]))[:_REQUESTS_AT_ONCE]
        Delivery.objects.filter(pk__in=[each.pk for group in groups for each in group]).update(due_at=now + _CLAIM)
    return groups


def _messages(deliveries: Iterable[Delivery]) -> Iterator[list[Delivery]]:
    by_kind = defaultdict(list)
    for delivery in deliveries:
        by_kind[delivery.channel, delivery.alert.kind].append(delivery)
    for (channel, kind), found in by_kind.items():
        if len(found) > _MAX_SENT_SINGLY and channel.kind != ChannelKind.WEBHOOK:
            yield found
        elif kind == AlertKind.BREAKER:  # Each skill's first, since a round's messages race.
            yield from {each.alert.skill_name: [each] for each in reversed(found)}.values()
        else:
            yield from ([each] for each in found)


def _notice(group: list[Delivery]) -> Notice:
    channel, alert = group[0].channel, group[0].alert
    title, detail, path = alert.title, translated(alert.detail, channel.language), alert.path
    if len(group) > 1:
        title, path = msg("{first}, and {more} more", first=alert.title, more=len(group) - 1), HOME
        detail = "\n".join(translated(each.alert.title, channel.language) for each in group[1:_TITLES_IN_A_DIGEST])
    url = (settings.PUBLIC_URL or channel.admin_url) + path
    title = translated(title, channel.language)
    return Notice(str(group[0].pk), alert.kind, alert.skill_name, alert.at, title, detail, url)


def _record(group: list[Delivery], problem: str) -> None:
    now = timezone.now()
    for delivery in group:
        state, due_at = DeliveryState.FAILED if problem else DeliveryState.SENT, None
        if problem and delivery.attempts < len(_SECONDS_UNTIL_RETRY) and delivery.alert.kind != AlertKind.TEST:
            state = DeliveryState.PENDING
            due_at = now + timedelta(seconds=_SECONDS_UNTIL_RETRY[delivery.attempts])
        elif problem:
            logger.warning("An alert was not sent to the channel %s. %s", delivery.channel.name, problem)
        facts = {"state": state, "due_at": due_at, "attempts": delivery.attempts + 1, "problem": problem}
        Delivery.objects.filter(pk=delivery.pk).update(**facts)
