"""What still stands between a version and an agent calling it."""

import shlex

from policies.roles import Right
from skills_app.actions.grants import grants_on
from skills_app.calls.snapshot import read_destinations
from skills_app.contracts.jsontext import to_json
from skills_app.errors import SkillwardError
from skills_app.messages import msg
from skills_app.models import Status, Version
from skills_app.runners.targets import Reach, resolve_execution


def configuration_problem(version: Version) -> SkillwardError | None:
    try:
        if version.manifest.execution.is_http:
            resolve_execution(version.manifest.execution, Reach(read_destinations()))
    except SkillwardError as error:
        return error
    return None


def next_step(version: Version) -> str:
    name = version.skill.name
    if problem := configuration_problem(version):
        return f"{problem.message} {problem.suggestion}"
    if not version.skill.enabled:
        return msg("{name} is switched off. An owner or security can switch it on in the admin.", name=name)
    if version.status != Status.ACTIVE:
        return msg(
            'An admin can make it live with: skillward release {version} --force --reason "WHY"', version=version
        )
    if version.traffic_ratio == 0:
        return msg(
            "No user is routed to it yet. Raise its share: skillward release {version} --ratio 1", version=version
        )
    if not any(grant.right == Right.CALL for grant in grants_on(version.skill)):
        return msg("Let an agent call it: skillward grant {name} ACCOUNT", name=name)
    example = shlex.quote(to_json(version.manifest.example_input()))
    return msg("Call it with an agent's key: skillward call {name} {example}", name=name, example=example)
