"""Raises one alert each time that a queue is left without a worker."""

from datetime import datetime, timedelta

from django.db import transaction

from policies.models import Destination
from skills_app.alerts.raising import ADMIN_PATH, raise_alert
from skills_app.models import AlertKind, QueueOutage
from skills_app.processes.problems import unserved_queue
from skills_app.processes.reports import needed_queues, separate_workers

# After a restart or an outage of the database, every heartbeat is stale for a few seconds.
_ALERT_AFTER = timedelta(seconds=15)
# A longer pause between two checks suggests such an outage, so the wait begins again.
_MAX_PAUSE = timedelta(seconds=10)


def alert_on_unserved_queues() -> None:
    if (workers := separate_workers()) is None:
        return
    needed = needed_queues(Destination.objects.values_list("queue", flat=True))
    unserved = {queue for queue in needed if not workers.is_served(queue)}
    if ended := set(QueueOutage.objects.values_list("queue", flat=True)) - unserved:
        QueueOutage.objects.filter(queue__in=ended).delete()
    for queue in unserved:
        _note_outage(queue, workers.read_at)


@transaction.atomic
def _note_outage(queue: str, now: datetime) -> None:
    outage, _ = QueueOutage.objects.select_for_update().get_or_create({"since": now, "checked_at": now}, queue=queue)
    if outage.alerted:
        return
    if now - outage.checked_at > _MAX_PAUSE:
        outage.since = now
    outage.checked_at, outage.alerted = now, now - outage.since >= _ALERT_AFTER
    outage.save()
    if outage.alerted:
        problem = unserved_queue(queue)
        raise_alert(AlertKind.QUEUE, problem.message, problem.fix, f"{ADMIN_PATH}workers/")
