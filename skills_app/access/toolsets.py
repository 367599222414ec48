"""Queries about toolsets: their members, and the toolsets that a version would join or leave."""

from collections.abc import Collection, Iterator

from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.calls.snapshot.toolsets import ToolsetEntry
from skills_app.manifests.manifest import Manifest
from skills_app.messages import listed, msg
from skills_app.models import Status, Version
from skills_app.schemas.differences import Difference, DifferenceKind

MAX_NAMED_SKILLS, MAX_TAGS, MAX_DESCRIPTION_LENGTH = 10_000, 200, 1000


def members_of(snapshot: Snapshot, name: str) -> list[VersionEntry]:
    """Returns the toolset's members that are in use, by their skills' names."""
    return [each for skill in snapshot.skills_by_name for each in skill.versions_in_use() if name in each.toolsets]


def future_members_of(snapshot: Snapshot, name: str) -> list[VersionEntry]:
    """Returns the dev and inactive versions that its holders could call once an owner had released them."""
    if (toolset := snapshot.toolsets.get(name)) is None:
        return []
    # The labels rule out most versions, whose manifests then need no parsing.
    candidates = (
        version
        for skill in snapshot.skills_by_name
        for version in skill.versions.values()
        if version.status in (Status.DEV, Status.INACTIVE)
        and (skill.name in toolset.skills or not toolset.tags.isdisjoint(version.content.labels.tags))
    )
    return [version for version in candidates if toolset.has(version.manifest, is_released=True)]


def toolsets_joined(toolsets: Collection[ToolsetEntry], new: Manifest, old: Manifest | None) -> list[ToolsetEntry]:
    """Returns the toolsets that a version is in once it is released, and that the released `old` one is not in."""
    joined = (each for each in toolsets if each.has(new, is_released=True))
    return [each for each in joined if not (old and each.has(old, is_released=True))]


def toolset_changes(
    toolsets: Collection[ToolsetEntry], version: Version, against: Version | None
) -> Iterator[Difference]:
    """A skill's first version has these too, though it has nothing else to be compared with."""
    old = against.manifest if against and against.left_dev else None
    for toolset in toolsets_joined(toolsets, version.manifest, old):
        if toolset.holders:
            facts = {"toolset": toolset.name, "names": listed(sorted(toolset.holders.values()))}
            text = msg("It joins the toolset {toolset}, and so can be called by {names}.", **facts)
            yield Difference("/tags", DifferenceKind.PRIVILEGE, text)
        else:
            text = msg("It joins the toolset {toolset}, which is granted to nobody.", toolset=toolset.name)
            yield Difference("/tags", DifferenceKind.OTHER, text)
    for toolset in toolsets_joined(toolsets, old, version.manifest) if old else ():
        text = msg("It leaves the toolset {toolset}, whose grants and URL do not cover it.", toolset=toolset.name)
        yield Difference("/tags", DifferenceKind.OTHER, text)


def granted_toolsets_of(snapshot: Snapshot, name: str) -> list[ToolsetEntry]:
    """Returns the granted toolsets that any version of the skill is in."""
    versions = snapshot.skills[name].versions.values() if name in snapshot.skills else ()
    toolsets = (snapshot.toolsets[each] for each in sorted({each for v in versions for each in v.toolsets}))
    return [toolset for toolset in toolsets if toolset.holders]
