"""Dependencies between skills, and the versions that satisfy them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import semantic_version

from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import in_range
from skills_app.models import Skill, Status, Version

# Anyone who may call a skill can reach its versions in these statuses.
RELEASED = (Status.ACTIVE, Status.DEPRECATED)
_IN_USE = (Status.STAGING, *RELEASED)


@dataclass(frozen=True)
class Dependency:
    # The version that declares the dependency, and the entry's position in its manifest's `dependencies`.
    version: Version
    index: int
    name: str
    range: str
    required: bool

    def accepts(self, number: str) -> bool:
        return in_range(number, self.range)

    def met_by(self) -> list[Version]:
        return [v for v in Version.objects.filter(skill__name=self.name, status__in=RELEASED) if self.accepts(v.number)]


def dependencies_of(version: Version) -> Iterator[Dependency]:
    for index, entry in enumerate(version.manifest.dependencies):
        yield Dependency(version, index, entry["name"], entry.get("version", "*"), entry.get("required", True))


def dependents_of(skill: Skill) -> list[Dependency]:
    """Returns the dependencies on this skill that other skills' staging, active and deprecated versions declare."""
    others = Version.objects.filter(status__in=_IN_USE).exclude(skill=skill).select_related("skill")
    candidates = others.filter(document__contains=f'"{skill.name}"')
    return [
        dependency for version in candidates for dependency in dependencies_of(version) if dependency.name == skill.name
    ]


def dependents_broken_without(skill: Skill, version: Version | None = None) -> list[Version]:
    """Returns the versions that would lose a required dependency without `version` or, if it is None, the skill."""
    if version and version.activation is None:
        return []
    stranded = []
    for each in dependents_of(skill):
        if each.required and (version is None or (each.accepts(version.number) and each.met_by() in ([], [version]))):
            stranded.append(each.version)
    return list(dict.fromkeys(stranded))


def reachable_versions(name: str, wanted: str) -> list[Version]:
    """Returns the versions in the range that a step could resolve to. A dev version counts only as a last resort."""
    versions = Version.objects.filter(skill__name=name).select_related("skill").order_by("-activation")
    by_status = defaultdict(list)
    for version in versions:
        if in_range(version.number, wanted):
            by_status[version.status].append(version)
    active, drafts = by_status[Status.ACTIVE], by_status[Status.DEV]
    if active and active[0].traffic_ratio == 1:
        active = active[:1]
    return [*(active or _highest(by_status[Status.DEPRECATED])), *by_status[Status.STAGING]] or _highest(drafts)


def with_steps(skills: Iterable[Skill]) -> list[Skill]:
    """Returns the skills, followed by those that their versions call as steps or dependencies, at any depth."""
    found = list(skills)
    names = {skill.name for skill in found}
    for skill in found:
        callers = skill.versions.filter(inherited__isnull=False).exclude(status=Status.INACTIVE)
        # A draft's steps count only until a version is in use, so that an unreviewed draft widens no grant.
        if skill.versions.filter(status__in=_IN_USE).exists():
            callers = callers.filter(status__in=_IN_USE)
        called = {needed.name for version in callers for needed in dependencies_of(version)} - names
        found += Skill.objects.filter(name__in=called)
        names |= called
    return found


def _highest(versions: list[Version]) -> list[Version]:
    return sorted(versions, key=lambda version: semantic_version.Version(version.number))[-1:]


def find_manifests(name: str, wanted: str) -> list[Manifest]:
    """Looks up manifests in the database. It is the `Find` function that `check_composition` is given."""
    return [version.manifest for version in reachable_versions(name, wanted)]
