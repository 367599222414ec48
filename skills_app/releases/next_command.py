"""Describes a version's next step for the command line, with the command to run."""

import shlex

from policies.roles import Right
from skills_app.access.toolsets import granted_toolsets_of
from skills_app.calls.runtime import current_snapshot
from skills_app.formats.jsontext import to_json
from skills_app.infra import clock
from skills_app.manifests.findings import Finding
from skills_app.messages import joined, msg
from skills_app.models import Ramp, Status, Version
from skills_app.registry.readiness import configuration_problem
from skills_app.releases.next_step import next_step
from skills_app.releases.review_state import reviews_of, was_forced_without_connections
from skills_app.rights import is_granted


def next_command(version: Version, findings: list[Finding] | None = None) -> str:
    name, description = version.skill.name, next_step(version, clock.now(), findings)
    if problem := configuration_problem(version):
        return problem.full_message
    if (
        not version.skill.enabled
        or Ramp.objects.filter(version=version).exists()
        or was_forced_without_connections(version)
    ):
        return description
    if version.status != Status.ACTIVE:
        return joined((description, _command(version)))
    if version.traffic_ratio == 0:
        return msg(
            "No user is routed to it yet. Raise its share: skillward release {version} --ratio 1", version=version
        )
    if not (is_granted(Right.CALL, version.skill) or granted_toolsets_of(current_snapshot(), name)):
        return msg("Let an agent call it: skillward grant {name} ACCOUNT", name=name)
    if version.manifest.is_package:
        return msg("Fetch it with an agent's key: skillward pull DIR")
    example = shlex.quote(to_json(version.manifest.example_input()))
    return msg("Call it with an agent's key: skillward call {name} {example}", name=name, example=example)


def _command(version: Version) -> str:
    reviews = reviews_of(version)
    if reviews.rejection or version.status not in (Status.DEV, Status.STAGING):
        return ""
    if version.status == Status.STAGING or reviews.security or version.review_requested_at:
        return msg("Then: skillward release {version}", version=version)
    if version.manifest.execution.provider:
        return msg("Ask for it with: skillward release {version}", version=version)
    return msg(
        "Ask for it with: skillward release {version}\n"
        'Working alone, an admin can skip the reviews: skillward release {version} --force --reason "WHY"',
        version=version,
    )
