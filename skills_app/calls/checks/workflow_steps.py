"""The checks on a workflow's steps that can be made before any step runs."""

from django.conf import settings

from skills_app.calls.checks.routing import Audience, resolve_in_range
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.footprints import Footprint
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import Step, in_range, template_scope
from skills_app.manifests.templates import fill
from skills_app.messages import msg
from skills_app.models import Status
from skills_app.runners.base import error_at_step
from skills_app.schemas.redaction import Secrets, redact


def resolve_step(snapshot: Snapshot, audience: Audience, caller: VersionEntry, step: Step) -> VersionEntry:
    version = resolve_in_range(snapshot, audience, step.skill, step.range, may_be_dev=caller.status == Status.DEV)
    if more := Footprint.of(version.manifest).beyond(Footprint.of(caller.manifest)):
        facts = {"caller": caller.manifest, "version": version.manifest, "more": ", ".join(more)}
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


def check_steps(snapshot: Snapshot, audience: Audience, workflow: VersionEntry, level: int = 1, calls: int = 0) -> int:
    """Checks all steps first, so that a missing grant cannot stop a workflow halfway. Returns the count of calls."""
    for step in workflow.manifest.steps:
        try:
            check_size(level, calls + 1)
            version = resolve_step(snapshot, audience, workflow, step)
            calls = check_steps(snapshot, audience, version, level + 1, calls + 1)
        except SkillwardError as error:
            raise error_at_step(step, error) from None
    return calls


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
