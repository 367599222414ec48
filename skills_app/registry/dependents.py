"""Checks whether the skills that depend on a skill would keep working with a given version of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from skills_app.manifests.composition import check_composition
from skills_app.manifests.diff import diff_manifests
from skills_app.manifests.footprints import Footprint
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import in_range
from skills_app.messages import listed, msg
from skills_app.models import Version
from skills_app.registry.dependencies import Dependency, dependents_of, find_manifests
from skills_app.schemas.differences import DifferenceKind


@dataclass(frozen=True)
class Compatibility:
    dependent: str
    range: str
    # Whether the dependent's range includes the version.
    would_use_it: bool
    problems: list[str]


def compatibility_with_dependents(version: Version) -> list[Compatibility]:
    results, find = [], cache(find_manifests)
    for dependency in dependents_of(version.skill):
        would_use_it = dependency.accepts(version.number)
        problems = _problems(dependency, version, find) if would_use_it else []
        results.append(Compatibility(str(dependency.version), dependency.range, would_use_it, problems))
    return results


def _problems(dependency: Dependency, version: Version, find: Callable[[str, str], list[Manifest]]) -> list[str]:
    caller, new = dependency.version.manifest, version.manifest

    def find_after(name: str, wanted: str) -> list[Manifest]:
        return [new] if name == new.name and in_range(new.version, wanted) else find(name, wanted)

    in_use = [other for other in find(new.name, dependency.range) if other.version != new.version]
    problems: list[str] = []
    if caller.calls_others and (more := Footprint.of(new).beyond(Footprint.of(caller))):
        problems.append(msg("It has {more}, so calls to it would end as STALE.", more=listed(more)))
    if not caller.steps:
        # Only a workflow's steps show which fields are used, so for any other skill every breaking change counts.
        changes = (change for other in in_use for change in diff_manifests(other, new))
        breaking = [change.message for change in changes if change.kind is DifferenceKind.BREAKING]
        return problems + list(dict.fromkeys(breaking))

    def find_before(name: str, wanted: str) -> list[Manifest]:
        return in_use if name == new.name else find(name, wanted)

    before = {(finding.severity, finding.path) for finding in check_composition(caller, find_before)}
    return problems + [f.message for f in check_composition(caller, find_after) if (f.severity, f.path) not in before]
