"""Writes and erases the rows in which processes report themselves."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q

from skills_app.infra.clock import now
from skills_app.models import Process
from skills_app.processes.status import LOST_AFTER, SERVED_FOR

# A process that has stopped or been lost stays listed for this long, so that an operator can see what happened.
_LISTED_FOR = timedelta(minutes=10)


def erase_predecessors(process: Process) -> None:
    """Erases the rows of the processes that this one replaces. Without Redis there is only ever one process."""
    gone = Q(name=process.name) & (Q(stopped=True) | Q(seen_at__lt=now() - LOST_AFTER))
    Process.objects.filter(gone if settings.REDIS_URL else Q()).exclude(pk=process.pk).delete()


def erase_old_processes(at: datetime) -> None:
    # A process that stopped cleanly is not listed for long, or a rolling restart would fill the list.
    Process.objects.filter(Q(seen_at__lt=at - _LISTED_FOR) | Q(stopped=True, seen_at__lt=at - SERVED_FOR)).delete()
