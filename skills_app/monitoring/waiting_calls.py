"""Counts each queue's calls in the database. Redis cannot tell, since a message may be lost or repeated."""

from datetime import datetime

from django.db.models import Count, Exists, Min, OuterRef
from django.db.models.functions import Coalesce

from skills_app.calls.queue.capacity import unfinished_calls
from skills_app.calls.queue.routing import queue_of
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.models import CallState
from skills_app.models.calls import steps_of


def waiting_calls(snapshot: Snapshot) -> dict[str, tuple[int, datetime]]:
    """Returns, for each queue that has calls, their number and the time since which the oldest has been free to run."""
    # A workflow whose step is queued waits for the step's queue, so the step is counted in its place.
    has_queued_step = Exists(steps_of(OuterRef("pk")).filter(state=CallState.QUEUED))
    calls = unfinished_calls().filter(~has_queued_step, state=CallState.QUEUED)
    free_since = Min(Coalesce("resumed_at", "decided_at", "created_at"))
    found: dict[str, tuple[int, datetime]] = {}
    for name, number, count, since in calls.values_list("skill_name", "skill_version").annotate(
        Count("pk"), since=free_since
    ):
        length, oldest = found.get(queue := queue_of(snapshot, name, number), (0, since))
        found[queue] = length + count, min(oldest, since)
    return found
