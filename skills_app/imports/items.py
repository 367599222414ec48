"""Queries about an import's items: which earlier import each continues, and what each needs before it can be called."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import semantic_version
from django.db.models import Q, QuerySet

from policies.models import Actor, AuditEvent
from skills_app.access.setup import setup_of
from skills_app.calls.runtime import current_snapshot
from skills_app.calls.snapshot.entries import read_destinations
from skills_app.imports.drafts import SkipError
from skills_app.manifests.endpoints import origin_of, variables_in
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.models import PLANNED, Import, ImportItem, ItemState, Skill, Status, Version
from skills_app.processes.reports import separate_workers
from skills_app.registry.impact import changes_of
from skills_app.releases.review_state import REVIEWABLE, ReviewState, reviews_of_each
from skills_app.rights import may_develop
from skills_app.schemas.differences import Difference, DifferenceKind


def saved_imports() -> QuerySet[Import]:
    return Import.objects.filter(is_complete=True)


def highest_version(skill: Skill) -> Version:
    return max(skill.versions.all(), key=lambda version: semantic_version.Version(version.number))


def last_imported(skill: Skill) -> ImportItem | None:
    items = ImportItem.objects.filter(name=skill.name, version__skill=skill, state=ItemState.IMPORTED)
    return items.select_related("batch", "version").last()


def predecessor(actor: Actor, item: ImportItem, skill: Skill) -> ImportItem:
    """Returns the item's last import, which made the skill that has its name. Raises SkipError if none did."""
    if not may_develop(actor, skill):
        raise SkipError(msg("{name} is another author's skill. Import it with another prefix.", name=item.name))
    earlier = last_imported(skill)
    source = item.kind, item.source, item.batch.kind
    is_same_source = earlier and (earlier.kind, earlier.source, earlier.batch.kind) == source
    if earlier and is_same_source and (earlier.batch.title == item.batch.title or earlier.endpoint == item.endpoint):
        return earlier
    raise SkipError(msg("{name} is a skill from another source. Import it with another prefix.", name=item.name))


def standing_version(earlier: ImportItem) -> Version:
    """Returns the version that stands for an operation which has not changed: the import's own, or a later release."""
    assert earlier.version
    later = earlier.version.skill.versions.filter(pk__gt=earlier.version.pk, activation__isnull=False)
    return later.order_by("-activation").first() or earlier.version


# The same as `ItemOutline.is_chosen_by_default`, for the items that have a version.
CHOSEN_BY_DEFAULT = ~Q(state=ItemState.UNCHANGED) | Q(version__status__in=(Status.DEV, Status.STAGING), notes=[])


def _is_as_imported(version: Version) -> bool:
    """Returns whether the version has been registered only once, as an import registers it."""
    # The action is not in the query, because SQLite would then read the index of every registration.
    events = AuditEvent.objects.filter(target=str(version)).values_list("action", "before")
    return next((before for action, before in events if action == "version.registered"), None) is None


def notes_on_unchanged(version: Version) -> list[str]:
    """Describes what was registered by hand since the skill was imported, which "unchanged" would otherwise hide."""
    drafts = version.skill.versions.filter(pk__gt=version.pk, status__in=(Status.DEV, Status.STAGING))
    notes: list[str] = [
        msg("{draft} was registered by hand, and is not part of this import.", draft=draft) for draft in drafts
    ]
    if version.status in (Status.DEV, Status.STAGING) and not _is_as_imported(version):
        notes.append(msg("{version} was edited by hand, so it may differ from the source.", version=version))
    return notes


def is_concern(finding: dict[str, Any]) -> bool:
    return bool(finding["severity"] == "blocker" or finding["code"] == "suspect_wording")


@dataclass(frozen=True)
class ItemSummary:
    """An import item, with what a reviewer needs in order to decide on it."""

    item: ImportItem
    document: dict[str, Any]
    execution: Execution
    reviews: ReviewState
    # The skill's newer active version, if this item's version is on its way to replace it.
    live: Version | None = None

    @property
    def serious_changes(self) -> list[Difference]:
        if (version := self.item.version) is None or version.status not in REVIEWABLE:
            return []
        changes = changes_of(current_snapshot().toolsets.values(), version, self.live)
        return [change for change in changes if change.kind is not DifferenceKind.OTHER]

    @property
    def concerns(self) -> list[dict[str, Any]]:
        version = self.item.version
        stored = version.findings if version else []
        found = list(filter(is_concern, stored))
        if version and version.probe_problem:
            found.append({"severity": "blocker", "message": version.probe_problem})
        return found


def listed_items(batch: Import) -> QuerySet[ImportItem]:
    """Returns the items, except those that were skipped or removed, or whose version is deleted."""
    items = batch.items.exclude(state__in=(ItemState.SKIPPED, ItemState.REMOVED))
    return items.filter(Q(state__in=PLANNED) | Q(version__isnull=False))


def item_summaries(rows: QuerySet[ImportItem], *, with_findings: bool = True) -> list[ItemSummary]:
    """Returns a summary of each of these listed items."""
    rows = rows.select_related("version__skill", "version__breaker").defer("checked")
    items = list((rows if with_findings else rows.defer("version__findings")).iterator(200))
    reviews, entries = reviews_of_each([item.version for item in items if item.version]), []
    coming = {item.version.skill_id for item in items if item.version and item.version.status in REVIEWABLE}
    active = Version.objects.filter(skill__in=coming, status=Status.ACTIVE).order_by("activation")
    live = {version.skill_id: version for version in active}
    for item in items:
        document = json.loads(item.version.document if item.version else item.generated)
        review_state = reviews[item.version] if item.version else ReviewState([])
        replaced = live.get(item.version.skill_id) if item.version else None
        entries.append(ItemSummary(item, document, Execution(**document["execution"]), review_state, replaced))
    return entries


def variables_needed(executions: list[Execution]) -> list[str]:
    return sorted({name for each in executions for name in (*variables_in(each.endpoint), *each.auth_variables)})


def setup_needed(executions: list[Execution]) -> Iterator[str]:
    """Yields what must be set up on the server before these skills can be called, for each origin and credential."""
    destinations, workers = read_destinations(), separate_workers()
    for execution in {(origin_of(each.endpoint), repr(each.auth)): each for each in executions}.values():
        setup = setup_of(execution, destinations, workers)
        if problem := setup.error or setup.warning:
            yield problem.full_message
