"""The job that moves old calls to archive files. It deletes only rows that it has read back from a recorded file."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, Min, OuterRef, Q

from policies.models import Rule
from skills_app.alerts.raising import ADMIN_PATH, raise_alert
from skills_app.audit.archive import next_file_end, prepare_folder, write_file
from skills_app.audit.archive_files import ArchiveError, archived_position, folder_lock, is_given_up, read_pages
from skills_app.calls.ownership import DEFAULT_HISTORY, IN_HISTORY, is_default_context
from skills_app.detection.kinds import FoundKinds
from skills_app.infra.clock import now
from skills_app.infra.rows import delete_rows, select_rows
from skills_app.messages import joined, msg
from skills_app.models import (
    AlertKind,
    ArchivedHistory,
    ArchiveFile,
    Call,
    CallPayload,
    IdempotencyKey,
    Link,
    Segment,
    ShadowSample,
    StepResult,
)
from skills_app.models.calls import UNSETTLED

logger = logging.getLogger(__name__)

_CALLS_AT_ONCE = 250
_MAX_FAULTS_NAMED = 5
_RETRY_AFTER = timedelta(days=1)
_HISTORY_KEY = ("context_id", "agent_id", "user_id", "skill_name", "skill_version", "state")


@dataclass
class ArchiveSummary:
    """What one run has done so far."""

    copied: int = 0
    deleted: int = 0
    # The files that are lost for good, and whose calls therefore cannot leave the database.
    given_up: list[ArchiveFile] = field(default_factory=list)


def archive_or_alert() -> Iterator[None]:
    try:
        yield from archive_old_calls(ArchiveSummary())
    except ArchiveError as error:
        logger.error("Old calls cannot be archived. %s", error)
        detail = joined((error.args[0], msg("They stay in the database until this is corrected.")))
        path, key = f"{ADMIN_PATH}skills_app/call/", f"archive {now():%Y-%m-%d}"
        raise_alert(AlertKind.ARCHIVE, msg("Old calls cannot be archived"), detail, path, key=key)


def archive_old_calls(summary: ArchiveSummary, *, on_request: bool = False) -> Iterator[None]:
    """Yields after each short step. `on_request` does not wait for the time to look again at calls that stayed."""
    at, archived_before = now(), archived_position()
    faults: dict[int, str] = {}
    if on_request:
        ArchiveFile.objects.filter(delete_at__gt=at).update(delete_at=at)
    due = ArchiveFile.objects.filter(delete_at__lte=at).order_by("first_position")
    while (end := next_file_end(at)) or due.exclude(pk__in=faults).exists():
        try:
            prepare_folder()
            with folder_lock(to_write=True) as is_locked:
                if not is_locked and on_request:
                    raise ArchiveError(msg("Another process is archiving or exporting calls. Try again later."))
                if not is_locked:
                    return
                if end:
                    summary.copied += yield from write_file(end, at)
        except OSError as error:
            facts = {"path": settings.ARCHIVE_PATH, "why": error.strerror}
            raise ArchiveError(msg("The folder {path} cannot be written to ({why}).", **facts)) from None
        if file := due.exclude(pk__in=faults).last():
            try:
                yield from _delete_rows_of(file, at, summary)
            except ArchiveError as error:
                if file.first_position > archived_before:
                    raise  # The disk has lost what was just written, so it gets no more.
                if is_given_up(file):
                    summary.given_up.append(file)
                    ArchiveFile.objects.filter(pk=file.pk).update(delete_at=at + _RETRY_AFTER)
                else:
                    faults[file.pk] = error.args[0]  # The other files' calls can still leave.
    if faults:
        raise ArchiveError(joined(list(faults.values())[:_MAX_FAULTS_NAMED]))


def _delete_rows_of(file: ArchiveFile, at: datetime, summary: ArchiveSummary) -> Iterator[None]:
    next_times = []
    for page in read_pages(file, only_ids=True):
        ids = list(page.calls)
        for start in range(0, len(ids), _CALLS_AT_ONCE):
            if kept := _delete_calls(ids[start : start + _CALLS_AT_ONCE], at, summary):
                next_times.append(_next_try(kept, at))
            yield
        for model in (Link, Segment):
            model.objects.filter(position__range=(page.links[0].position, page.links[-1].position)).delete()
        yield
    ArchiveFile.objects.filter(pk=file.pk).update(delete_at=min(next_times, default=None))


def _next_try(kept: set[UUID], at: datetime) -> datetime:
    """Waits for a payload's retention if all these calls have one, so that their file is not read again every day."""
    payloads = CallPayload.objects.filter(pk__in=kept)
    erase_at = payloads.aggregate(first=Min("erase_at"))["first"] if payloads.count() == len(kept) else None
    return max(erase_at or at, at) + _RETRY_AFTER


def _delete_calls(ids: list[UUID], at: datetime, summary: ArchiveSummary) -> set[UUID]:
    """Deletes the calls that nothing needs any more, and returns the ids of the others."""
    parents = {call["id"]: call["parent_id"] for call in select_rows(Call, ("id", "parent_id"), ids)}
    kept = _still_needed(parents, at) if parents else set()
    if unneeded := list(parents.keys() - kept):
        keeps_history = _a_rule_reads_history()
        with transaction.atomic():
            if keeps_history:
                _add_to_history(unneeded)
            delete_rows(Call, unneeded)
        summary.deleted += len(unneeded)
    return kept


def _still_needed(parents: dict[UUID, UUID | None], at: datetime) -> set[UUID]:
    """Returns those of the calls that must stay. A call stays together with its parent, its steps and its fallbacks."""
    family, added = dict(parents), parents
    while added:
        related = Q(parent__in=list(added)) | Q(pk__in=set(added.values()) - {None})
        found = Call.objects.filter(related).order_by().values_list("pk", "parent_id")
        family |= (added := {pk: parent for pk, parent in found if pk not in family})

    def root_of(call_id: UUID) -> UUID:
        seen = set()
        while call_id not in seen and (parent := family.get(call_id)):
            seen.add(call_id)
            call_id = parent
        return call_id

    members = list(family)
    batches = (members[start : start + _CALLS_AT_ONCE] for start in range(0, len(members), _CALLS_AT_ONCE))
    roots = {root_of(call_id) for batch in batches for call_id in _in_use(batch, at)}
    return {call_id for call_id in parents if root_of(call_id) in roots}


def _in_use(ids: Collection[UUID], at: datetime) -> list[UUID]:
    with_rows = (
        Exists(model.objects.filter(call=OuterRef("pk")))
        for model in (CallPayload, IdempotencyKey, StepResult, ShadowSample)
    )
    is_archived = Exists(ArchiveFile.objects.filter(last_position__gte=OuterRef("sequence")))
    # A default context's history is its last day, and has no `ArchivedHistory`. The margin is for calls that wait.
    is_recent = Q(context_id__startswith="mcp:", ended_at__gt=at - DEFAULT_HISTORY - timedelta(hours=2))
    in_use = Q(*with_rows, UNSETTLED, ~is_archived, is_recent, _connector=Q.OR)
    return list(Call.objects.filter(in_use, pk__in=ids).order_by().values_list("pk", flat=True))


def _a_rule_reads_history() -> bool:
    """It may wrongly say yes, such as for an input of that name, which only keeps more."""
    return any("history" in f"{when} {limit}" for when, limit in Rule.objects.values_list("when", "limit"))


def _add_to_history(ids: list[UUID]) -> None:
    """Adds calls that are about to be deleted to what is kept of their contexts. Call it inside a transaction."""
    # Archivers take turns on this lock, so that no call is counted twice.
    ArchiveFile.objects.select_for_update().order_by("pk").first()
    calls = Call.objects.filter(IN_HISTORY, pk__in=ids).order_by().values_list("created_at", "found", *_HISTORY_KEY)
    times, kinds = defaultdict(list), defaultdict[tuple[Any, ...], FoundKinds](FoundKinds)
    for created_at, found, context_id, agent_id, user_id, *rest in calls:
        if not is_default_context(context_id, agent_id, user_id):
            times[key := (context_id, agent_id, user_id, *rest)].append(created_at)
            kinds[key] = kinds[key].union(FoundKinds.from_stored(found))
    contexts, users = {key[0] for key in times}, {key[2] for key in times}
    earlier = ArchivedHistory.objects.filter(context_id__in=contexts, user_id__in=users)
    totals = {attrgetter(*_HISTORY_KEY)(row): (row.calls, row.last_at, row.found) for row in earlier}
    rows = []
    for key, added in times.items():
        count, last_at, found = totals.get(key, (0, added[0], ""))
        facts = dict(zip(_HISTORY_KEY, key, strict=True))
        facts["found"] = kinds[key].union(FoundKinds.from_stored(found)).as_stored()
        rows.append(ArchivedHistory(**facts, calls=count + len(added), last_at=max(last_at, *added)))
    ArchivedHistory.objects.bulk_create(
        rows, update_conflicts=True, update_fields=("calls", "last_at", "found"), unique_fields=_HISTORY_KEY
    )
