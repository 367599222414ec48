"""Which skills need which."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import semantic_version

from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import in_range
from skills_app.models import Skill, Status, Version

# Reachable by anyone who may call the skill.
RELEASED = (Status.ACTIVE, Status.DEPRECATED)
_IN_USE = (Status.STAGING, *RELEASED)


@dataclass(frozen=True)
class Need:
    version: Version
    index: int
    name: str
    range: str
    required: bool

    def accepts(self, number: str) -> bool:
        return in_range(number, self.range)

    def met_by(self) -> list[Version]:
        return [v for v in Version.objects.filter(skill__name=self.name, status__in=RELEASED) if self.accepts(v.number)]


def needs_of(version: Version) -> Iterator[Need]:
    for index, needed in enumerate(version.manifest.dependencies):
        yield Need(version, index, needed["name"], needed.get("version", "*"), needed.get("required", True))


def dependents_of(skill: Skill) -> list[Need]:
    """What other skills' versions in use need of this one."""
    others = Version.objects.filter(status__in=_IN_USE).exclude(skill=skill).select_related("skill")
    candidates = others.filter(document__contains=f'"{skill.name}"')
    return [need for version in candidates for need in needs_of(version) if need.name == skill.name]


def stranded_without(skill: Skill, version: Version | None = None) -> list[Version]:
    """The versions that lack a required dependency without this version or, with none, without the whole skill."""
    if version and version.activation is None:
        return []
    stranded = []
    for need in dependents_of(skill):
        if need.required and (version is None or (need.accepts(version.number) and need.met_by() in ([], [version]))):
            stranded.append(need.version)
    return list(dict.fromkeys(stranded))


def reachable_versions(name: str, wanted: str) -> list[Version]:
    """Those that a step could resolve to. Someone's draft counts only while nothing further along could be meant."""
    versions = Version.objects.filter(skill__name=name).select_related("skill").order_by("-activation")
    by_status = defaultdict(list)
    for version in versions:
        if in_range(version.number, wanted):
            by_status[version.status].append(version)
    active, drafts = by_status[Status.ACTIVE], by_status[Status.DEV]
    if active and active[0].traffic_ratio == 1:
        active = active[:1]
    return [*(active or _highest(by_status[Status.DEPRECATED])), *by_status[Status.STAGING]] or _highest(drafts)


def _highest(versions: list[Version]) -> list[Version]:
    return sorted(versions, key=lambda version: semantic_version.Version(version.number))[-1:]


def in_catalog(name: str, wanted: str) -> list[Manifest]:
    """A `Find`."""
    return [version.manifest for version in reachable_versions(name, wanted)]
