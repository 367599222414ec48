"""Whether the released skills that need this one would go on working with a version of it."""

from dataclasses import dataclass

from skills_app.manifests.composition import check_composition
from skills_app.manifests.diff import diff_manifests
from skills_app.manifests.footprints import Footprint
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import in_range
from skills_app.messages import msg
from skills_app.models import Version
from skills_app.registry.dependencies import Need, dependents_of, in_catalog
from skills_app.schemas.differences import DifferenceKind


@dataclass(frozen=True)
class Fit:
    dependent: str
    range: str
    # False when its range keeps it on other versions.
    would_use_it: bool
    problems: list[str]


def fits_of(version: Version) -> list[Fit]:
    fits = []
    for need in dependents_of(version.skill):
        would_use_it = need.accepts(version.number)
        fits.append(Fit(str(need.version), need.range, would_use_it, _problems(need, version) if would_use_it else []))
    return fits


def _problems(need: Need, version: Version) -> list[str]:
    caller, new = need.version.manifest, version.manifest

    def with_it(name: str, wanted: str) -> list[Manifest]:
        return [new] if name == new.name and in_range(new.version, wanted) else in_catalog(name, wanted)

    in_use = [other for other in in_catalog(new.name, need.range) if other.version != new.version]
    problems: list[str] = []
    if caller.calls_others and (more := Footprint.of(new).beyond(Footprint.of(caller))):
        problems.append(msg("It has {more}, so calls to it would end as STALE.", more=", ".join(more)))
    if not caller.steps:
        # Nothing says which fields it uses.
        changes = (change for other in in_use for change in diff_manifests(other, new))
        breaking = [change.message for change in changes if change.kind is DifferenceKind.BREAKING]
        return problems + list(dict.fromkeys(breaking))

    def without_it(name: str, wanted: str) -> list[Manifest]:
        return in_use if name == new.name else in_catalog(name, wanted)

    before = {(finding.severity, finding.path) for finding in check_composition(caller, without_it)}
    return problems + [f.message for f in check_composition(caller, with_it) if (f.severity, f.path) not in before]
