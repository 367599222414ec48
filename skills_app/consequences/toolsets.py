"""What a change means for toolsets: what joins or leaves one, now or once it is released."""

from policies.models import AuditEvent
from skills_app.access.toolsets import future_members_of, members_of, toolsets_joined
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.calls.snapshot.toolsets import ToolsetEntry
from skills_app.consequences.sentences import About, ConsequenceKind, ConsequenceList
from skills_app.messages import phrase
from skills_app.models import ReviewRole, Status, Tag

_WARNING = ConsequenceKind.WARNING


def add_toolset_consequences(
    found: ConsequenceList, before: Snapshot, after: Snapshot, events: list[AuditEvent]
) -> None:
    for name in {event.target for event in events if event.action.startswith("toolset.")}:
        _add_members(found, before, after, name)
        _add_unused_tags(found, before, after, name)
        if name not in after.toolsets:
            text = phrase("Clients that use /mcp/{toolset} are refused.")
            found.add(About.AGENTS, ConsequenceKind.LOSS, text, toolset=name)
        elif after.toolsets[name].holders:
            for version in future_members_of(after, name):
                if _is_news(before.toolsets.get(name), after.toolsets[name], version):
                    _add_joining(found, after.toolsets[name], version)
    for event in events if after.toolsets else ():
        if event.action == "review.approved" and event.after["role"] == ReviewRole.SECURITY:
            name, _, number = event.target.partition("@")
            version, active = after.skills[name].versions[number], after.skills[name].active
            for toolset in toolsets_joined(
                after.toolsets.values(), version.manifest, active[0].manifest if active else None
            ):
                if toolset.holders:
                    _add_joining(found, toolset, version)


def _add_unused_tags(found: ConsequenceList, before: Snapshot, after: Snapshot, name: str) -> None:
    old, new = (each.toolsets[name].tags if name in each.toolsets else frozenset() for each in (before, after))
    unused = (
        new - old - set(Tag.objects.filter(name__in=new - old).exclude(versions=None).values_list("name", flat=True))
    )
    # A plan has rolled back the dev versions that it registered, so only its snapshot has their tags.
    drafts = (v for skill in after.skills.values() for v in skill.versions.values() if v.status == Status.DEV)
    for tag in sorted(unused and unused.difference(*(version.content.labels.tags for version in drafts))):
        found.add(About.VERSIONS, _WARNING, phrase("No version has the tag {tag} yet."), tag=tag)


def _is_news(old: ToolsetEntry | None, new: ToolsetEntry, version: VersionEntry) -> bool:
    return not (old and old.has(version.manifest, is_released=True) and new.holders.keys() <= old.holders.keys())


def _add_joining(found: ConsequenceList, toolset: ToolsetEntry, version: VersionEntry) -> None:
    """This is a warning, so that the admin has security confirm it. The owner who releases it will not ask again."""
    text = phrase("Once released, {skills} can be called by {names}, through the toolset {toolset}.")
    found.add(About.AGENTS, _WARNING, text, version.manifest, toolset.holders.values(), toolset=toolset.name)


def _add_members(found: ConsequenceList, before: Snapshot, after: Snapshot, name: str) -> None:
    old, new = ({str(version.manifest) for version in members_of(each, name)} for each in (before, after))
    for version in new - old:
        text = phrase("The toolset {toolset} now has {skills}.")
        found.add(About.VERSIONS, ConsequenceKind.GAIN, text, version, toolset=name)
    for version in old - new if name in after.toolsets else ():
        text = phrase("The toolset {toolset} no longer has {skills}.")
        found.add(About.VERSIONS, ConsequenceKind.LOSS, text, version, toolset=name)


def add_toolsets_left(found: ConsequenceList, after: Snapshot, old: VersionEntry, new: VersionEntry) -> None:
    for name in old.toolsets - new.toolsets:
        if name in after.toolsets:
            text = phrase("Users who move to {skills} no longer get it through the toolset {toolset}.")
            found.add(About.USERS, ConsequenceKind.LOSS, text, new.manifest, toolset=name)
