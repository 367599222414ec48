"""Finds the skill through which a caller reads a URI."""

from collections.abc import Mapping
from typing import NamedTuple

from skills_app.calls.checks.resource_uris import versions_covering
from skills_app.calls.checks.routing import Audience, routed_version
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.discovery.skills import SkillQuery
from skills_app.errors import Code, SkillwardError
from skills_app.messages import listed, msg


class ResourceMatch(NamedTuple):
    version: VersionEntry
    input: dict[str, str]


def find_resource(
    snapshot: Snapshot, audience: Audience, query: SkillQuery, pins: Mapping[str, str], uri: str
) -> ResourceMatch | None:
    """Returns the narrowest match among the caller's skills. Raises SkillwardError if several are equally narrow.

    A skill that is switched off or denied counts too, so that the read is refused and not answered by another.
    """
    found = []
    for narrowness, (skill, version, template) in versions_covering(snapshot, uri):
        # Admission refuses a pin that the caller may not use.
        is_pinned = skill.name in pins
        is_chosen = version.number == pins[skill.name] if is_pinned else version is routed_version(skill, audience)
        is_offered = is_chosen and skill.is_open_to(audience.caller) and query.matches(version)
        if is_offered and (given := template.match(uri)) is not None:
            found.append((narrowness, ResourceMatch(version, given)))
    best = max((narrowness for narrowness, _ in found), default=None)
    matches = [match for narrowness, match in found if narrowness == best]
    if len(matches) > 1:
        names = listed(match.version.manifest.name for match in matches)
        suggestion = msg("Tell the user to narrow this MCP server's URL with tags or a toolset, so that it has one.")
        raise SkillwardError(Code.BAD_REQUEST, msg("Several skills have this URI: {names}.", names=names), suggestion)
    return matches[0] if matches else None
