"""Which skills need which."""

from collections.abc import Iterator
from dataclasses import dataclass

import semantic_version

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
        return semantic_version.Version(number) in semantic_version.NpmSpec(self.range)

    def met_by(self) -> list[Version]:
        return [v for v in Version.objects.filter(skill__name=self.name, status__in=RELEASED) if self.accepts(v.number)]


def needs_of(version: Version) -> Iterator[Need]:
    for index, needed in enumerate(version.manifest.dependencies):
        yield Need(version, index, needed["name"], needed.get("version", "*"), needed.get("required", True))


def dependents_of(skill: Skill) -> list[Need]:
    """What other skills' versions in use need of this one."""
    naming_it = Version.objects.filter(status__in=_IN_USE, document__contains=f'"{skill.name}"').exclude(skill=skill)
    return [
        need for version in naming_it.select_related("skill") for need in needs_of(version) if need.name == skill.name
    ]


def stranded_without(skill: Skill, version: Version | None = None) -> list[Version]:
    """The versions that lack a required dependency without this version or, with none, without the whole skill."""
    if version and version.activation is None:
        return []
    stranded = []
    for need in dependents_of(skill):
        if need.required and (version is None or (need.accepts(version.number) and need.met_by() in ([], [version]))):
            stranded.append(need.version)
    return list(dict.fromkeys(stranded))


def cycle_through(version: Version) -> list[str] | None:
    """A chain of skills that leads from this version back to its own skill."""
    own, seen = version.skill.name, set()
    pending = [([own], version)]
    while pending:
        chain, current = pending.pop(0)
        for need in needs_of(current):
            if need.name == own:
                return [*chain, own]
            others = Version.objects.filter(skill__name=need.name).exclude(status=Status.INACTIVE)
            in_range = [other for other in others if need.accepts(other.number)]
            # Someone's draft counts only while nothing further along could be meant.
            for other in [other for other in in_range if other.status != Status.DEV] or in_range:
                if other.pk not in seen:
                    seen.add(other.pk)
                    pending.append(([*chain, need.name], other))
    return None
