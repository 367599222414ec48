"""Counts where a skill's latest results did not match its output schema. It reads records, and never a payload."""

from collections import Counter
from typing import NamedTuple

from skills_app.models import Call, Skill

CALLS_READ = 1000
_MAX_LISTED = 20


class MismatchCount(NamedTuple):
    version: str
    # The field's name in the schema, such as items[].owner, and the keyword that it broke.
    path: str
    keyword: str
    calls: int


def commonest_mismatches(skill: Skill) -> list[MismatchCount]:
    latest = Call.objects.filter(skill_name=skill.name).values_list("skill_version", "digest", "mismatched_fields")
    # A dev version that has been registered again has a new digest, and its earlier mismatches no longer apply.
    digests = {version.digest for version in skill.versions.all()}
    counts = Counter(
        (version, path, keyword)
        for version, digest, fields in latest[:CALLS_READ]
        if digest in digests
        for path, keyword in fields.items()
    )
    return [MismatchCount(*key, calls) for key, calls in counts.most_common(_MAX_LISTED)]
