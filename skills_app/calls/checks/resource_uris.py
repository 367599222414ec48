"""Finds the skills that cover a URI. Only the narrowest of one server's skills may read it.

Otherwise a broad template would get round the grants, the rules and the kill switch of a resource within it.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from skills_app.calls.snapshot.entries import SkillEntry, Snapshot, VersionEntry
from skills_app.errors import Code, SkillwardError
from skills_app.formats.uri_templates import Narrowness, UriTemplate, path_key, template_of
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.messages import msg
from skills_app.models import Status
from skills_app.runners.mcp.reads import uri_for


class ResourceVersion(NamedTuple):
    skill: SkillEntry
    version: VersionEntry
    template: UriTemplate


def _resource_versions(skill: SkillEntry) -> list[ResourceVersion]:
    if ResourceVersion not in skill.cache:
        skill.cache[ResourceVersion] = [
            ResourceVersion(skill, each, template_of(each.manifest.execution.resource))
            for each in skill.versions.values()
        ]
    return list(skill.cache[ResourceVersion])


def _by_path(snapshot: Snapshot) -> dict[str | None, list[ResourceVersion]]:
    """Those whose path has a variable are under None."""
    if _by_path not in snapshot.cache:
        found = defaultdict(list)
        for skill in snapshot.skills_by_name:
            for each in _resource_versions(skill) if skill.kind is SkillKind.RESOURCE else ():
                found[each.template.fixed_path].append(each)
        snapshot.cache[_by_path] = dict(found)
    index: dict[str | None, list[ResourceVersion]] = snapshot.cache[_by_path]
    return index


def versions_covering(snapshot: Snapshot, uri: str) -> Iterator[tuple[Narrowness, ResourceVersion]]:
    index = _by_path(snapshot)
    for each in (*index.get(path_key(uri), ()), *index.get(None, ())):
        if narrowness := each.template.narrowness(uri):
            yield narrowness, each


def _keeps_its_uris(skill: SkillEntry, version: VersionEntry) -> bool:
    """Any author can register a dev version, so that takes nothing away. A retired skill's URIs stay closed."""
    return not skill.versions_in_use() if version.status == Status.INACTIVE else version.status != Status.DEV


def require_narrowest(snapshot: Snapshot, manifest: Manifest, given: dict[str, Any]) -> None:
    """Refuses a read whose URI belongs to a narrower skill. That skill is not named, as the caller may not know it."""
    execution = manifest.execution
    uri = uri_for(execution, given)
    own = template_of(execution.resource).narrowness(uri) or ()
    for narrowness, (skill, version, _) in versions_covering(snapshot, uri):
        is_same_server = version.manifest.execution.endpoint.rstrip("/") == execution.endpoint.rstrip("/")
        if narrowness > own and is_same_server and skill.name != manifest.name and _keeps_its_uris(skill, version):
            cause = msg("{name} cannot read this URI, which has a skill of its own.", name=manifest.name)
            suggestion = msg("Use that skill if it is in your list of resources. Otherwise tell the user.")
            raise SkillwardError(Code.SKILL_NOT_FOUND, cause, suggestion)
