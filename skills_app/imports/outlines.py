"""The few facts about each of an import's items that its page needs for the whole import.

They are read as plain values, because making models of thousands of items takes seconds.
"""

import json
from collections import defaultdict
from typing import Any, NamedTuple, TypedDict

from django.db.models import TextField
from django.db.models.functions import Cast, Coalesce
from msgspec.json import Decoder

from skills_app.imports.items import is_concern, item_summaries, listed_items
from skills_app.manifests.manifest import Execution
from skills_app.models import Import, ItemState, Review, ReviewDecision, ReviewRole, Status, Version
from skills_app.models.reviews import COUNTED_REVIEWS
from skills_app.releases.review_state import REVIEWABLE


class _ExecutionOnly(TypedDict):
    execution: dict[str, Any]


# This skips a manifest's schemas. A draft has not been checked, and may hold what only `json` can read.
_read_registered = Decoder(_ExecutionOnly).decode


class ItemProgress(NamedTuple):
    # Empty if the item has no version yet.
    status: str
    is_asked: bool
    has_security_approval: bool
    has_owner_approval: bool


class ItemOutline(NamedTuple):
    id: int
    name: str
    state: str
    version_id: int | None
    digest: str
    execution: Execution
    progress: ItemProgress
    is_requested: bool
    is_rejected: bool
    has_notes: bool
    has_concerns: bool

    @property
    def is_open(self) -> bool:
        """Returns whether the item can still be acted on: it has not been rejected, and its version is not retired."""
        return not self.is_rejected and self.progress.status not in (Status.DEPRECATED, Status.INACTIVE)

    @property
    def is_chosen_by_default(self) -> bool:
        """Returns whether an action on the whole import covers the item.

        An unchanged item is covered only while an earlier import's version still waits, just as that import made it.
        """
        return self.state != ItemState.UNCHANGED or (self.progress.status in REVIEWABLE and not self.has_notes)


def item_outlines(batch: Import) -> list[ItemOutline]:
    approvals, rejected = defaultdict(set), set()
    reviews = Review.objects.filter(COUNTED_REVIEWS, digest__in=batch.items.values("version__digest"))
    for digest, role, decision in reviews.order_by().values_list("digest", "role", "decision"):
        rejected.add(digest) if decision == ReviewDecision.REJECT else approvals[digest].add(role)
    rows = listed_items(batch).values_list(
        *("pk", "name", "state", "version", "version__digest", "version__status"),
        *("version__review_requested_at", "version__probe_problem", Coalesce("version__document", "generated")),
        *(Cast(column, TextField()) for column in ("notes", "version__findings")),
    )
    outlines = []
    for pk, name, state, version, digest, status, asked_at, problem, document, notes, findings in rows.iterator(200):
        roles, is_rejected = approvals.get(digest, ()), digest in rejected
        is_asked = bool(version and (asked_at or status != Status.DEV or roles or is_rejected))
        outline = ItemOutline(
            *(pk, name, state, version, digest or ""),
            execution=Execution(**(_read_registered if version else json.loads)(document)["execution"]),
            progress=ItemProgress(status or "", is_asked, ReviewRole.SECURITY in roles, ReviewRole.OWNER in roles),
            is_requested=bool(asked_at),
            is_rejected=is_rejected,
            has_notes=notes != "[]",
            has_concerns=bool(problem) or _has_concern(findings or ""),
        )
        outlines.append(outline)
    return outlines


def _has_concern(findings: str) -> bool:
    """Most versions have only advice, which a search of the JSON text shows without parsing it."""
    return ("blocker" in findings or "suspect_wording" in findings) and any(map(is_concern, json.loads(findings)))


def items_with_warnings(batch: Import, outlines: list[ItemOutline]) -> set[int]:
    """Returns the ids of the items whose row has a concern, a serious change, or a note about an edit by hand."""
    found = {
        each.id for each in outlines if each.has_concerns or (each.has_notes and each.state == ItemState.UNCHANGED)
    }
    if any(each.progress.status in REVIEWABLE for each in outlines):
        live = Version.objects.filter(status=Status.ACTIVE).values("skill")
        replacing = listed_items(batch).filter(version__status__in=REVIEWABLE, version__skill__in=live)
        found |= {each.item.pk for each in item_summaries(replacing, with_findings=False) if each.serious_changes}
    return found
