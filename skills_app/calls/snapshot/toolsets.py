"""Toolsets as a snapshot holds them, and which versions are their members."""

from collections import defaultdict
from dataclasses import dataclass

from skills_app.manifests.manifest import Manifest
from skills_app.models import Toolset
from skills_app.rights import HolderKey, key_of, toolset_grants


@dataclass(frozen=True)
class ToolsetEntry:
    name: str
    skills: frozenset[str]
    tags: frozenset[str]
    read_only: bool
    max_chars: int | None
    # The names of the accounts and groups that it is granted to.
    holders: dict[HolderKey, str]

    def has(self, manifest: Manifest, *, is_released: bool) -> bool:
        """Returns whether a version is a member. An author chooses the tags, so they count only after the review."""
        is_chosen = manifest.name in self.skills or (is_released and not self.tags.isdisjoint(manifest.tags))
        return is_chosen and (manifest.execution.read_only or not self.read_only)


def read_toolsets() -> dict[str, ToolsetEntry]:
    if not (rows := sorted(Toolset.objects.all(), key=str)):
        return {}
    skills, holders = defaultdict(set), defaultdict[int, dict[HolderKey, str]](dict)
    for toolset_id, name in Toolset.skills.through.objects.values_list("toolset", "skill__name"):
        skills[toolset_id].add(name)
    for grant in toolset_grants():
        holders[grant.toolset.pk][key_of(grant.holder)] = grant.holder.name
    return {
        row.name: ToolsetEntry(
            row.name, frozenset(skills[row.pk]), frozenset(row.tags), row.read_only, row.max_chars, holders[row.pk]
        )
        for row in rows
    }
