"""The checks on a workflow's steps that can be made before any step runs."""

from typing import Any

from django.conf import settings

from skills_app.calls.checks.routing import Audience, resolve_in_range
from skills_app.calls.snapshot.entries import Caller, Snapshot, VersionEntry
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.footprints import Footprint
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import Step, in_range, template_scope
from skills_app.manifests.templates import fill
from skills_app.messages import listed, msg
from skills_app.models import Status
from skills_app.runners.base import error_at_step
from skills_app.schemas.redaction import Secrets, redact
from skills_app.stats.totals import STEP_UNAVAILABLE_KEY


def resolve_step(snapshot: Snapshot, audience: Audience, caller: VersionEntry, step: Step) -> VersionEntry:
    version = resolve_in_range(snapshot, audience, step.skill, step.range, may_be_dev=caller.status == Status.DEV)
    return require_reviewed(caller, version)


def require_reviewed(caller: VersionEntry, version: VersionEntry) -> VersionEntry:
    """Returns `version`, unless it does more than the skills that `caller` called when it was reviewed."""
    if more := Footprint.of(version.manifest).beyond(Footprint.of(caller.manifest)):
        facts = {"caller": caller.manifest, "version": version.manifest, "more": listed(more)}
        cause = msg("{version} has {more}, which {caller} did not have when it was reviewed.", **facts)
        suggestion = msg("Tell the user that it cannot run. Its author must register a new version, to be reviewed.")
        raise SkillwardError(Code.STALE, cause, suggestion)
    return version


def check_size(level: int, calls: int) -> None:
    """Raises if calls are nested too deeply (`level`), or if there are too many in all (`calls`)."""
    limits = settings.LIMITS
    if level > limits.workflow_levels:
        cause = msg("Skills call each other more than {limit} levels deep.", limit=limits.workflow_levels)
    elif calls > limits.workflow_calls:
        cause = msg("It makes more than {limit} calls in all.", limit=limits.workflow_calls)
    else:
        return
    suggestion = msg("Tell the user that it cannot run. Its author must make it smaller.")
    raise SkillwardError(Code.TOO_LARGE, cause, suggestion)


def check_steps(snapshot: Snapshot, audience: Audience, workflow: VersionEntry) -> list[VersionEntry]:
    """Checks all steps first, so that a missing grant cannot stop a workflow halfway. Returns their versions."""
    versions: list[VersionEntry] = []

    def check(caller: VersionEntry, level: int) -> None:
        for step in caller.manifest.steps:
            try:
                check_size(level, len(versions) + 1)
                versions.append(resolve_step(snapshot, audience, caller, step))
                check(versions[-1], level + 1)
            except SkillwardError as error:
                raise error_at_step(step, error) from None

    check(workflow, 1)
    return versions


def find_sensitive(snapshot: Snapshot, manifest: Manifest, given: object, found: Secrets) -> None:
    """Adds to `found` the input values that any step treats as sensitive, so the workflow's record masks them too."""
    pending, seen = [(manifest, given)], 0
    for workflow, workflow_input in pending:
        for step in workflow.steps:
            sent, skill = (
                fill(step.input, template_scope(workflow_input, {}), strict=False),
                snapshot.skills.get(step.skill),
            )
            versions = [v for v in skill.versions.values() if in_range(v.number, step.range)] if skill else []
            for version in versions:
                if version.status != Status.INACTIVE:
                    redact(sent, version.manifest.input_schema, found)
                    if version.manifest.steps and (seen := seen + 1) <= settings.LIMITS.workflow_calls:
                        pending.append((version.manifest, sent))


def describe_refusal(snapshot: Snapshot, caller: Caller, error: SkillwardError) -> dict[str, Any]:
    """Returns what the record keeps about a refusal by `check_steps`. None of it comes from a payload."""
    steps = [detail for detail in error.details if "step" in detail]
    skill = snapshot.skills.get(steps[-1]["skill"])
    # A missing grant is no fault of the workflow, and counting it would let any agent roll a ramp back.
    lacks_grant = not (skill and skill.is_open_to(caller)) or any(
        skill.withholds(caller, version) for version in skill.versions_in_use()
    )
    is_broken = error.code is Code.TOO_LARGE or not lacks_grant
    facts = {"failed_step": steps[0]["step"], "skill": steps[-1]["skill"], "error_code": error.code.value}
    return facts | ({STEP_UNAVAILABLE_KEY: True} if is_broken else {})
