"""Copies old links and their calls to archive files, and says where an archived call is."""

from collections.abc import Generator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Max, QuerySet

from skills_app.audit.archive_files import (
    ARCHIVED_COLUMNS,
    ArchiveDraft,
    ArchiveError,
    ArchivePage,
    archived_position,
    path_of,
)
from skills_app.audit.chain import StoredLinks, call_ids_of, links_after
from skills_app.infra.ids import first_id_at
from skills_app.infra.rows import select_rows
from skills_app.messages import msg
from skills_app.models import ArchiveFile, Call

_LINKS_IN_A_FILE = 20_000
# A file that is not full waits this long for more calls, so that a quiet installation writes one file a day.
_MAX_WAIT = timedelta(days=1)


def prepare_folder() -> None:
    """Refuses a folder without the latest file. Its disk is not mounted, is not the shared one, or did not last."""
    latest = ArchiveFile.objects.order_by("last_position").last()
    if latest is None:
        Path(settings.ARCHIVE_PATH).mkdir(mode=0o700, exist_ok=True)
    elif not path_of(latest).exists():
        raise ArchiveError(msg("The latest archive file, {path}, is not there.", path=path_of(latest)))


def next_file_end(at: datetime) -> int | None:
    """Returns the position at which the next file would end, or None if no file is due."""
    age = timedelta(seconds=settings.ARCHIVE_SECONDS)
    old, overdue = first_id_at(at - age), first_id_at(at - age - min(age, _MAX_WAIT))
    start = end = archived_position()
    is_overdue = False
    while page := links_after(end):
        for links in page:
            newest = max(call_ids_of(links), default=None)
            if newest and newest >= old:
                return end if is_overdue else None
            end, is_overdue = links.position, is_overdue or bool(newest and newest < overdue)
        if end - start >= _LINKS_IN_A_FILE:
            return end
    return end if is_overdue else None


def write_file(end: int, at: datetime) -> Generator[None, None, int]:
    """Writes and records the next file, and returns how many calls it has. Call it with the folder's lock.

    It yields after each page. Rows are copied as they are. Verifying still names one that was altered or deleted.
    """
    start = position = archived_position()
    with ArchiveDraft(start + 1) as draft:
        while page := [links for links in links_after(position) if links.position <= end]:
            draft.add(_with_calls(page))
            position = page[-1].position
            yield
        # Without a lock that all hosts see, another archiver may have been quicker, and be deleting these rows.
        if position == start or archived_position() != start:
            return 0
        file = draft.finish()
    file.delete_at = at
    try:
        with transaction.atomic():
            file.save(force_insert=True)
    except IntegrityError:
        if not ArchiveFile.objects.filter(name=file.name).exists():
            path_of(file).unlink(missing_ok=True)
        return 0
    return file.calls


def _with_calls(page: list[StoredLinks]) -> ArchivePage:
    calls = select_rows(Call, ARCHIVED_COLUMNS, [call_id for links in page for call_id in call_ids_of(links)])
    return ArchivePage(page, {call["id"]: call for call in sorted(calls, key=lambda call: call["id"].int)})


def archived_until() -> datetime | None:
    """Returns when the last archived call ended."""
    latest: datetime | None = ArchiveFile.objects.aggregate(at=Max("last_ended_at"))["at"]
    return latest


def files_that_may_hold(call_id: UUID) -> QuerySet[ArchiveFile]:
    return ArchiveFile.objects.filter(first_call_id__lte=call_id, last_call_id__gte=call_id)


def may_be_archived(given: Any) -> UUID | None:
    """Returns the id, if it is no call's in the database and is from a time whose calls are archived."""
    try:
        call_id = UUID(str(given))
    except ValueError:
        return None
    is_in_range = call_id.version == 7 and files_that_may_hold(call_id).exists()
    return call_id if is_in_range and not Call.objects.filter(pk=call_id).exists() else None
