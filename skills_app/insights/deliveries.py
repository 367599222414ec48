"""The job that sends alerts, and tries again later where a channel fails."""

import asyncio
import logging
from collections import defaultdict
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from skills_app.infra.database import Database
from skills_app.infra.outbound import Outbound
from skills_app.insights.alerts import HOME
from skills_app.insights.channels import SECONDS_TO_SEND, Notice, NotSentError, send
from skills_app.messages import msg, translated
from skills_app.models import AlertKind, ChannelKind, Delivery, DeliveryState

logger = logging.getLogger(__name__)

_SECONDS_UNTIL_RETRY = (2, 10, 60, 300, 1800, 7200)
_MOST_AT_ONCE = 500
# More of one kind than this go to people as one message. An import may ask for hundreds of reviews at once.
_MOST_SENT_SINGLY, _TITLES_IN_A_DIGEST = 3, 10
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
    due = Delivery.objects.filter(due_at__lte=timezone.now()).select_related("alert", "channel").order_by("alert_id")
    # Or a breaker's opening, on its next try, could come after its closing.
    alike = {name: OuterRef(name) for name in ("channel", "alert__kind", "alert__skill_name")}
    retried = Delivery.objects.filter(due_at__isnull=False, attempts__gt=0, alert__lt=OuterRef("alert"), **alike)
    if not (due := due.exclude(Exists(retried))).exists():
        return []
    with transaction.atomic():
        by_kind = defaultdict(list)
        for delivery in due.select_for_update(skip_locked=True, of=["self"])[:_MOST_AT_ONCE]:
            by_kind[delivery.channel, delivery.alert.kind].append(delivery)
        groups = []
        for (channel, _), found in by_kind.items():
            is_digest = len(found) > _MOST_SENT_SINGLY and channel.kind != ChannelKind.WEBHOOK
            groups += [found] if is_digest else [[delivery] for delivery in found]
        claimed = [delivery.pk for group in groups[:_REQUESTS_AT_ONCE] for delivery in group]
        Delivery.objects.filter(pk__in=claimed).update(due_at=timezone.now() + timedelta(seconds=6 * SECONDS_TO_SEND))
    return groups[:_REQUESTS_AT_ONCE]


def _notice(group: list[Delivery]) -> Notice:
    channel, alert = group[0].channel, group[0].alert
    title, detail, path = alert.title, translated(alert.detail, channel.language), alert.path
    if len(group) > 1:
        title, path = msg("{first}, and {more} more", first=alert.title, more=len(group) - 1), HOME
        detail = "\n".join(translated(each.alert.title, channel.language) for each in group[1:_TITLES_IN_A_DIGEST])
    url = (settings.PUBLIC_URL or channel.admin_url) + path
    return Notice(
        str(group[0].pk), alert.kind, alert.skill_name, alert.at, translated(title, channel.language), detail, url
    )


def _record(group: list[Delivery], problem: str) -> None:
    for delivery in group:
        state, due_at = DeliveryState.FAILED if problem else DeliveryState.SENT, None
        if problem and delivery.attempts < len(_SECONDS_UNTIL_RETRY) and delivery.alert.kind != AlertKind.TEST:
            state = DeliveryState.PENDING
            due_at = timezone.now() + timedelta(seconds=_SECONDS_UNTIL_RETRY[delivery.attempts])
        elif problem:
            logger.warning("An alert was not sent to the channel %s. %s", delivery.channel.name, problem)
        facts = {"state": state, "due_at": due_at, "attempts": delivery.attempts + 1, "problem": problem}
        Delivery.objects.filter(pk=delivery.pk).update(**facts)
