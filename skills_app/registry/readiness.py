"""A version's readiness checklist: the findings stored with its manifest, and those that depend on current data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import semantic_version
from django.conf import settings

from skills_app.access.setup import Setup, setup_of
from skills_app.calls.snapshot.entries import read_destinations
from skills_app.errors import SkillwardError
from skills_app.manifests.composition import check_composition
from skills_app.manifests.diff import diff_manifests
from skills_app.manifests.findings import Finding, Severity
from skills_app.messages import listed, msg
from skills_app.metrics.gate_totals import version_totals
from skills_app.models import Status, Version
from skills_app.processes.reports import recent_workers, separate_workers
from skills_app.processes.status import Workers
from skills_app.registry.dependencies import dependencies_of, find_manifests
from skills_app.registry.fallbacks import fallbacks_of
from skills_app.registry.impact import baseline_version
from skills_app.registry.package_review import rejection_findings
from skills_app.registry.queues import queue_findings
from skills_app.runners.targets import Destinations
from skills_app.schemas.differences import DifferenceKind
from skills_app.schemas.schema import properties_of, required_of

TIMEOUT_MARGIN = 1.5
_MIN_CALLS_FOR_A_P99 = 10
_TITLES = {
    "mock": msg("It really runs, and is not a mock"),
    "not_configured": msg("Its destination and variables are set up"),
    "unserved_queue": msg("A worker serves its queue"),
    "unreachable": msg("Its upstream answers"),
    "missing_dependency": msg("The skills that it needs are released"),
    "dependency_cycle": msg("No skill that it needs leads back to it"),
    "bad_path": msg("Its steps read only what is there"),
    "bad_step_input": msg("Each step's input fits its skill"),
    "bad_statement": msg("Its statement suits its side effects"),
    "bad_fallback": msg("Its fallback, if it has one, can serve it"),
    "undeclared_write": msg("If it writes, it states its security requirements"),
    "undescribed_input": msg("Each required input is described"),
    "breaking_change": msg("It breaks no caller, or has a new major version"),
    "undeclared": msg("It declares its requirements and side effects"),
    "no_required": msg("It says which inputs are required"),
    "free_string": msg("Its text inputs are constrained"),
    "vague_output": msg("Each output has a type and an example"),
    "no_examples": msg("It has examples"),
    "bad_guarantee": msg("Its guarantees read what is there, and have messages"),
    "weak_retries": msg("It retries reads, and backs off"),
    "short_timeout": msg("Its timeout leaves room for slow calls"),
    "partial_error_template": msg("Its error template is complete"),
    "fixed_host": msg("Its host comes from a variable"),
    "suspect_wording": msg("Its descriptions give no orders and hide nothing"),
    "": msg("The rest of its manifest is sound"),
}
_PACKAGE_TITLES = {
    "bad_frontmatter": msg("Its frontmatter follows the Agent Skills specification"),
    "credential": msg("No key, token or password was found in it"),
    "hidden_text": msg("No hidden text was found in it"),
    "suspect_order": msg("No order to deceive the user was found in it"),
    "unreadable_file": msg("Its scripts and texts can be read here"),
    "rejected_files": msg("Its files are not those of a rejected version"),
    "": msg("The rest of its manifest is sound"),
}


@dataclass(frozen=True)
class Check:
    title: str
    # blocker, advice, pending or passed.
    state: str
    findings: list[Finding]


def _setup(version: Version, destinations: Destinations, workers: Workers | None) -> Setup:
    return setup_of(version.manifest.execution, destinations, workers, with_health_check=True)


def configuration_problem(version: Version) -> SkillwardError | None:
    if not version.manifest.execution.has_destination:
        return None
    return _setup(version, read_destinations(), separate_workers()).error


def origins_reached(version: Version) -> list[str]:
    """Returns the origins that the version's endpoints resolve to, or [] if any of them cannot be resolved."""
    return list(_setup(version, read_destinations(), recent_workers()).origins)


def findings_of(version: Version) -> list[Finding]:
    """Returns all of the version's findings, blockers first."""
    stored = (Finding(**finding | {"severity": Severity(finding["severity"])}) for finding in version.findings)
    workers, baseline = separate_workers(), cache(partial(baseline_version, version))
    destinations = read_destinations() if workers or version.manifest.execution.has_destination else Destinations()
    found = [*stored, *_upstream_findings(version, _setup(version, destinations, workers))]
    found += queue_findings(version, destinations, workers) if workers else ()
    found += [*_dependency_findings(version), *_contract_findings(version, baseline)]
    found += [*_timeout_findings(version, baseline), *_fallback_findings(version), *rejection_findings(version)]
    if settings.STRICT:
        found = [replace(finding, severity=Severity.BLOCKER) for finding in found]
    return sorted(found, key=lambda finding: finding.severity is not Severity.BLOCKER)


def blockers_of(version: Version, findings: list[Finding] | None = None) -> list[Finding]:
    """A caller that already has the version's findings passes them, since they take many queries."""
    findings = findings_of(version) if findings is None else findings
    return [finding for finding in findings if finding.severity is Severity.BLOCKER]


def checklist(version: Version) -> list[Check]:
    findings, checks = findings_of(version), []
    manifest = version.manifest
    applies = dict.fromkeys(("bad_path", "bad_step_input"), bool(manifest.steps))
    applies |= {"unreachable": manifest.execution.is_probed, "bad_statement": manifest.execution.method == "sql"}
    applies |= {"unserved_queue": bool(settings.REDIS_URL), "bad_guarantee": bool(manifest.guarantees)}
    titles = _PACKAGE_TITLES if manifest.is_package else _TITLES
    applies[""] = not manifest.is_package
    for code, title in titles.items():
        own = [finding for finding in findings if (finding.code if finding.code in titles else "") == code]
        if not own and not applies.get(code, True):
            continue
        untried = code == "unreachable" and version.probed_at is None
        checks.append(Check(title, own[0].severity.value if own else "pending" if untried else "passed", own))
    return sorted(checks, key=lambda check: ("blocker", "pending", "advice", "passed").index(check.state))


def _upstream_findings(version: Version, setup: Setup) -> Iterator[Finding]:
    if problem := setup.warning:
        yield Finding(Severity.ADVICE, "not_configured", "/execution/endpoint", problem.message, problem.suggestion)
    if problem := setup.error:
        yield Finding(Severity.BLOCKER, "not_configured", "/execution/endpoint", problem.message, problem.suggestion)
    elif version.probe_problem and version.manifest.execution.method == "sql":
        fix = msg("Correct the statement or the database, then run the checks again.")
        yield Finding(Severity.BLOCKER, "unreachable", "/execution/statement", version.probe_problem, fix)
    elif version.probe_problem:
        path = "/execution/health_check" if version.manifest.execution.health_check else "/execution/endpoint"
        fix = msg("Bring the upstream up or correct its address, then run the checks again.")
        yield Finding(Severity.BLOCKER, "unreachable", path, version.probe_problem, fix)


def _dependency_findings(version: Version) -> Iterator[Finding]:
    for each in dependencies_of(version):
        if each.required and not each.met_by():
            cause = msg("It needs {name} {range}, and no such version is released.", name=each.name, range=each.range)
            fix = msg("Release one first, change the range, or mark it required: false.")
            yield Finding(Severity.BLOCKER, "missing_dependency", f"/dependencies/{each.index}", cause, fix)
    for finding in check_composition(version.manifest, find_manifests):
        # Registration refuses errors, so an error here means that a called skill has changed since then.
        yield replace(finding, severity=Severity.BLOCKER) if finding.severity is Severity.ERROR else finding


def _fallback_findings(version: Version) -> Iterator[Finding]:
    def finding(severity: Severity, cause: str, fix: str) -> Finding:
        return Finding(severity, "bad_fallback", "/execution/fallback_strategy", cause, fix)

    execution, fallbacks = version.manifest.execution, fallbacks_of(version)
    name = execution.fallback_skill
    if name and name != version.skill.name and not any(other.status == Status.ACTIVE for other in fallbacks):
        cause = msg("Its fallback {name} has no active version.", name=name)
        yield finding(Severity.ADVICE, cause, msg("Release that first, so that the review covers what it does."))
    given = set(properties_of(version.manifest.input_schema.at()))
    for other in fallbacks:
        if given and (
            missing := [n for n in required_of(other.manifest.input_schema.at(certain=True)) if n not in given]
        ):
            cause = msg(
                "Its fallback {other} needs {names}, which its callers do not send.", other=other, names=listed(missing)
            )
            yield finding(Severity.ADVICE, cause, msg("Choose a skill that takes the same input."))
        if execution.read_only and not other.manifest.execution.read_only and other.manifest.execution.method != "mock":
            cause = msg("It says that it is read-only, but its fallback {other} writes.", other=other)
            yield finding(Severity.BLOCKER, cause, msg("Declare those side effects here too, or choose another."))


def _major(version: Version) -> int:
    return int(semantic_version.Version(version.number).major)


def _contract_findings(version: Version, baseline: Callable[[], Version | None]) -> Iterator[Finding]:
    if version.activation is not None:
        return  # A version that has been active need not be compatible with the versions released after it.
    if not (live := baseline()):
        return
    same_major = [other for other in version.skill.active_versions() if _major(other) == _major(version)]
    for other in same_major or ([live] if _major(live) >= _major(version) else []):
        changes = diff_manifests(other.manifest, version.manifest)
        if breaking := [change for change in changes if change.kind is DifferenceKind.BREAKING]:
            cause = msg("It breaks callers of {old}: {first}", old=other.number, first=breaking[0].message)
            fix = msg("Keep it compatible, or register it as {major}.0.0.", major=_major(other) + 1)
            yield Finding(Severity.BLOCKER, "breaking_change", "/version", cause, fix)
            return


def _timeout_findings(version: Version, baseline: Callable[[], Version | None]) -> Iterator[Finding]:
    if version.manifest.is_package:
        return
    totals = version_totals(version, version.status_period, recent=True)
    if totals.judged < _MIN_CALLS_FOR_A_P99 and (live := baseline()):
        totals = version_totals(live, 0, recent=True)
    p99, timeout = totals.percentile(99) or 0, version.execution.timeout_ms
    if totals.judged >= _MIN_CALLS_FOR_A_P99 and timeout < TIMEOUT_MARGIN * p99:
        cause = msg("The timeout is {timeout:,} ms, and the observed p99 is {p99:,} ms.", timeout=timeout, p99=p99)
        fix = msg("Raise timeout_ms to {least} or more.", least=round(TIMEOUT_MARGIN * p99))
        yield Finding(Severity.ADVICE, "short_timeout", "/execution/timeout_ms", cause, fix)
