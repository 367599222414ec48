"""The versions that are in review. There may be thousands, so a skill's are read again only after it has changed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from skills_app.calls.snapshot.entries import Snapshot
from skills_app.models import Review, ReviewRole, Status, Version
from skills_app.releases.review_state import COUNTED_REVIEWS

# With more changed skills than this, it is quicker to read them all than to name each.
_MAX_NAMED = 500


@dataclass(frozen=True)
class VersionInReview:
    id: int
    skill_id: int
    title: str
    status: str
    status_since: datetime
    review_requested_at: datetime | None
    is_superseded: bool
    author_ids: list[int]
    # The reviews that count, as named tuples with the role, decision, at, reviewer_id and id.
    reviews: list[Any]
    # The columns that its gate needs, once an owner has reviewed it.
    for_gate: Version | None


def versions_in_review(snapshot: Snapshot) -> list[VersionInReview]:
    """Returns the staging versions, and the dev versions whose review has been asked for or has begun."""
    if unread := {name: skill for name, skill in snapshot.skills.items() if VersionInReview not in skill.cache}:
        found = defaultdict(list)
        versions = Version.objects.filter(skill__name__in=unread) if len(unread) <= _MAX_NAMED else Version.objects
        for name, version in _read(versions.order_by()):
            found[name].append(version)
        for name, skill in unread.items():
            skill.cache[VersionInReview] = found[name]
    return [version for skill in snapshot.skills.values() for version in skill.cache[VersionInReview]]


def _read(versions: QuerySet[Version]) -> Iterator[tuple[str, VersionInReview]]:
    reviewed = Exists(Review.objects.filter(version=OuterRef("pk"), void=False))
    begun = Q(review_requested_at__isnull=False) | Q(reviewed)
    candidates = versions.filter(Q(status=Status.STAGING) | (Q(status=Status.DEV) & begun))
    later = Exists(Version.objects.filter(skill=OuterRef("skill"), pk__gt=OuterRef("pk")))
    columns = ("id", "skill_id", "title", "status", "status_since", "review_requested_at", "is_superseded")
    rows = list(candidates.annotate(is_superseded=later).values("skill__name", "digest", *columns))
    reviews, authors = defaultdict(list), defaultdict(list)
    counted = Review.objects.filter(COUNTED_REVIEWS, digest__in=candidates.values("digest"))
    for review in counted.values_list("digest", "role", "decision", "at", "reviewer_id", "id", named=True):
        reviews[review.digest].append(review)
    for pk, author_id in candidates.values_list("pk", "authors"):
        authors[pk].append(author_id)
    by_owner = [row["id"] for row in rows if any(each.role == ReviewRole.OWNER for each in reviews[row["digest"]])]
    needed = ("number", "status_since", "status_period", "skill__name", "skill__rollout")
    gated = Version.objects.select_related("skill__rollout").only(*needed).in_bulk(by_owner)
    for row in rows:
        name, pk, digest = row["skill__name"], row["id"], row["digest"]
        own: dict[str, Any] = {column: row[column] for column in columns}
        yield name, VersionInReview(**own, author_ids=authors[pk], reviews=reviews[digest], for_gate=gated.get(pk))
