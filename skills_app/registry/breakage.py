"""Finds out why a released version cannot work, by asking a snapshot what a real call would ask it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from skills_app.access.setup import setup_of, setup_token
from skills_app.calls.checks.routing import ANYONE, choose_in_range, served_shares
from skills_app.calls.checks.workflow_steps import require_reviewed
from skills_app.calls.snapshot.entries import SkillEntry, Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.manifests.composition import check_steps_fit
from skills_app.manifests.findings import Severity
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import in_range
from skills_app.messages import msg
from skills_app.models import Status
from skills_app.processes.reports import recent_workers
from skills_app.registry.dependencies import RELEASED
from skills_app.stats.gates import as_percent


class _BrokenError(Exception):
    pass


def destination_problem(snapshot: Snapshot, version: VersionEntry) -> str:
    error = setup_of(version.manifest.execution, snapshot.destinations, recent_workers()).error
    return error.message if error else ""


def why_broken(snapshot: Snapshot, version: VersionEntry) -> str:
    """Returns why calls to the version fail whatever their input, or "". The cause may lie in a skill that it needs."""
    return destination_problem(snapshot, version) or dependency_problem(snapshot, version)


def dependency_problem(snapshot: Snapshot, version: VersionEntry) -> str:
    if not version.content.may_have_dependencies:
        return ""
    known: dict[int, str] = snapshot.cache.setdefault((dependency_problem, setup_token()), {})
    return _problem(snapshot, version, known, ())


def _problem(snapshot: Snapshot, version: VersionEntry, known: dict[int, str], above: tuple[int, ...]) -> str:
    if version.id in above:
        return ""  # The readiness checks report a cycle.
    if version.id not in known:
        try:
            _check_dependencies(snapshot, version, known, (*above, version.id))
            known[version.id] = ""
        except _BrokenError as broken:
            known[version.id] = broken.args[0]
    return known[version.id]


def _check_dependencies(
    snapshot: Snapshot, version: VersionEntry, known: dict[int, str], above: tuple[int, ...]
) -> None:
    reached = {}
    for needed in version.manifest.dependencies:
        if needed.get("required", True):
            others = list(_needed_versions(snapshot, version, needed))
            reached[needed["name"], needed.get("version", "*")] = tuple(other.manifest for other in others)
            for other in others:
                if why := destination_problem(snapshot, other) or _problem(snapshot, other, known, above):
                    raise _BrokenError(
                        msg("It needs {version}, which is broken. {why}", version=other.manifest, why=why)
                    )
    if version.manifest.steps and (mismatch := _first_mismatch(version.manifest, tuple(reached.items()))):
        raise _BrokenError(mismatch)


def _needed_versions(snapshot: Snapshot, version: VersionEntry, needed: dict[str, Any]) -> Iterator[VersionEntry]:
    name, wanted = needed["name"], needed.get("version", "*")
    skill = snapshot.skills.get(name)
    if skill and not skill.enabled:
        raise _BrokenError(msg("It needs {name}, which is switched off.", name=name))
    missing = msg("It needs {name} {range}, and no such version is released.", name=name, range=wanted)
    if not (skill and any(v.status in RELEASED and in_range(v.number, wanted) for v in skill.versions.values())):
        raise _BrokenError(missing)
    if not version.manifest.calls_others:
        return
    for other, share in versions_for_steps(skill, wanted):
        if other is None:
            text = msg("It needs {name}, which {share} of users do not get.", name=name, share=as_percent(share))
            raise _BrokenError(text)
        try:
            yield require_reviewed(version, other)
        except SkillwardError as error:
            raise _BrokenError(error.message) from None


def versions_for_steps(skill: SkillEntry, wanted: str) -> Iterator[tuple[VersionEntry | None, float]]:
    """Yields the version that a step with this range gets, or None, for each share of users."""
    for routed, share in served_shares(skill):
        try:
            yield choose_in_range(skill, routed, ANYONE, wanted, may_be_dev=False), share
        except SkillwardError:
            yield None, share


# A manifest outlasts its snapshot, so after a change only the workflows that it touched are checked again.
@lru_cache(maxsize=4096)
def _first_mismatch(workflow: Manifest, reached: tuple[tuple[tuple[str, str], tuple[Manifest, ...]], ...]) -> str:
    found = dict(reached)
    findings = check_steps_fit(workflow, lambda name, wanted: list(found.get((name, wanted), ())))
    return next((finding.message for finding in findings if finding.severity is Severity.ERROR), "")


def broken_by_dependencies(snapshot: Snapshot) -> list[tuple[VersionEntry, str]]:
    """Returns each staging or active version that a dependency has broken, with the cause, in order of name."""
    if (key := (broken_by_dependencies, setup_token())) not in snapshot.cache:
        snapshot.cache[key] = _find_broken(snapshot)
    return list(snapshot.cache[key])


def _find_broken(snapshot: Snapshot) -> list[tuple[VersionEntry, str]]:
    dependents = {version.id: version for versions in snapshot.dependents.values() for version in versions}
    serving = (version for version in dependents.values() if version.status != Status.DEPRECATED)
    found = [(version, why) for version in serving if (why := dependency_problem(snapshot, version))]
    return sorted((pair for pair in found if _is_served(snapshot, pair[0])), key=lambda pair: str(pair[0].manifest))


def broken_versions(snapshot: Snapshot, name: str) -> list[tuple[str, str]]:
    """Returns the number of each of the skill's versions that users get and that is broken, with the cause."""
    versions = snapshot.skills[name].versions_in_use() if name in snapshot.skills else []
    served = (version for version in versions if _is_served(snapshot, version))
    return [(version.number, why) for version in served if (why := why_broken(snapshot, version))]


def _is_served(snapshot: Snapshot, version: VersionEntry) -> bool:
    """Leaves out a skill that is switched off, and an older version that is kept only for a rollback."""
    skill = snapshot.skills[version.manifest.name]
    return skill.enabled and (version is skill.staging or any(each is version for each, _ in served_shares(skill)))
