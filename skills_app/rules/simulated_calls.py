"""Builds and validates the simulated calls that `simulation.py` judges."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.conf import settings

from policies.models import Account, UserSource
from skills_app.calls.checks.identity import predicted_audience
from skills_app.calls.checks.routing import Audience, choose_in_range, routed_version
from skills_app.calls.checks.workflow_steps import require_reviewed
from skills_app.calls.live import now
from skills_app.calls.snapshot.entries import Caller, Snapshot, VersionEntry, find_caller
from skills_app.calls.snapshot.people import read_person
from skills_app.changes.refusals import invalid
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.composition import simulated_output
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import Step, template_scope
from skills_app.manifests.templates import fill
from skills_app.messages import msg, shorten
from skills_app.models import Status, UserProof
from skills_app.runners.base import error_at_step
from skills_app.schemas.redaction import Secrets, redact
from skills_app.schemas.violations import Violation, find_violations, invalid_input

# A budget's window can end 27 years after the call, and that must still be a date.
_MIN_YEAR, _MAX_YEAR = 1970, 9000


@dataclass(frozen=True)
class SimulatedCall:
    version: VersionEntry
    audience: Audience
    input: dict[str, Any]
    # The consent's scopes and constraints, or None for a call without a consent.
    consent: dict[str, Any] | None
    earlier: list[VersionEntry]
    at: datetime
    user_proof: str
    # The upstream's result, or None for that of the version's example.
    output: Any = None
    # The kinds of data that the results of the `earlier` calls held.
    earlier_found: Sequence[str] = ()


def _unknown(field: str, name: str) -> SkillwardError:
    problem = msg("there is no {name!r}", name=shorten(name, 150))
    return invalid_input([Violation((field,), problem, msg("Choose one that exists and is in use."))])


def _version(snapshot: Snapshot, audience: Audience, field: str, wanted: str) -> VersionEntry:
    """Finds NAME@VERSION. A bare name gives the version that the user is routed to, or else any, active ones first."""
    name, _, number = wanted.partition("@")
    skill = snapshot.skills.get(name)
    if skill is None or (number and number not in skill.versions):
        raise _unknown(field, wanted)
    return skill.versions.get(number) or routed_version(skill, audience) or [*skill.active, *skill.versions.values()][0]


def build_simulated_call(
    snapshot: Snapshot,
    *,
    skill: str,
    agent: str,
    input: dict[str, Any] | None,
    output: Any = None,
    user: str = "",
    client: str = "",
    has_user_token: bool = False,
    context_id: str = "",
    consent: dict[str, Any] | None = None,
    history: Sequence[str] = (),
    history_found: Sequence[str] = (),
    at: datetime | None = None,
) -> SimulatedCall:
    if (caller := _caller(snapshot, agent, client)) is None:
        raise _unknown("agent", agent)
    audience, secrets = predicted_audience(caller, user, context_id), Secrets()
    if user and user != audience.user_id:
        problem = msg(
            "{agent} always acts for {user}, so a call for anyone else is refused.", agent=agent, user=audience.user_id
        )
        raise invalid("user", problem, msg("Leave it out."))
    if at and not _MIN_YEAR <= at.year <= _MAX_YEAR:
        fix = msg("Choose a time from {first} to {last}.", first=_MIN_YEAR, last=_MAX_YEAR)
        raise invalid("at", msg("That time is too far away."), fix)
    version = _version(snapshot, audience, "skill", skill)
    schema, input = version.manifest.input_schema, version.manifest.example_input() if input is None else input
    if violations := find_violations(schema, input, redact(input, schema, secrets), secrets):
        raise invalid_input([Violation(("input", *each.path), each.problem, each.suggestion) for each in violations])
    earlier = [_version(snapshot, audience, "history", name) for name in history]
    if unknown := [kind for kind in history_found if kind not in snapshot.detectors.kinds]:
        raise _unknown("history_found", unknown[0])
    if history_found and not earlier:
        raise invalid("history", msg("No earlier call is named."), msg("Name the skills whose results held that."))
    given = version.manifest.as_in_effect(version.manifest.as_sent(input))
    proof = _proof(audience, has_user_token, has_consent=consent is not None)
    return SimulatedCall(version, audience, given, consent, earlier, at or now(), proof, output, history_found)


def _caller(snapshot: Snapshot, name: str, client: str) -> Caller | None:
    if (account_id := Account.objects.filter(name=name).values_list("pk", flat=True).first()) is None:
        return None
    if not client:
        return find_caller(snapshot, account_id)
    return person.through_client(client) if (person := read_person(account_id)) else None


def _proof(audience: Audience, has_user_token: bool, *, has_consent: bool) -> str:
    if audience.caller.user_source == UserSource.FIXED:
        return UserProof.CLIENT if audience.caller.client else UserProof.KEY
    if not audience.user_id:
        return ""
    return UserProof.USER_TOKEN if has_user_token else UserProof.CONSENT if has_consent else ""


def refusal_before_rules(snapshot: Snapshot, call: SimulatedCall) -> str:
    """Returns why a real call would be refused before any rule saw it, or "". A simulation applies only the rules."""
    caller, name = call.audience.caller, call.version.manifest.name
    called = [name, *(step.skill for step in call.version.manifest.steps)]
    if snapshot.is_deactivated(call.audience.user_id):
        return msg("The end user is deactivated.")
    for skill in filter(None, map(snapshot.skills.get, called)):
        if not skill.is_open_to(caller):
            return msg("{account} has no grant on {name}.", account=caller.name, name=skill.name)
        if not skill.enabled:
            return msg("{name} is switched off.", name=skill.name)
    if routed_version(snapshot.skills[name], call.audience) is None:
        return msg("No version of {name} is released to this user.", name=name)
    return ""


def simulated_steps(snapshot: Snapshot, workflow: SimulatedCall) -> Iterator[tuple[Step, SimulatedCall]]:
    """Yields the call that each step would make, with the examples' outputs in place of the earlier steps' results.

    Raises SkillwardError at a step that has no version to call.
    """

    def find(name: str, wanted: str) -> list[Manifest]:
        with contextlib.suppress(SkillwardError):
            return [_step_version(snapshot, workflow, Step(0, name, wanted)).manifest]
        return []

    outputs, earlier = dict[str, Any](), list(workflow.earlier)
    for step in workflow.version.manifest.steps:
        try:
            version = require_reviewed(workflow.version, _step_version(snapshot, workflow, step))
        except SkillwardError as error:
            raise error_at_step(step, error) from None
        manifest, sent = (
            version.manifest,
            fill(step.input, template_scope(workflow.input, outputs), strict=False),
        )
        given = manifest.as_in_effect(manifest.as_sent(sent))
        outputs[step.key] = output = simulated_output(manifest, sent, find, settings.LIMITS.workflow_levels)
        yield step, replace(workflow, version=version, input=given, output=output, earlier=list(earlier))
        earlier.append(version)


def _step_version(snapshot: Snapshot, workflow: SimulatedCall, step: Step) -> VersionEntry:
    audience, skill = workflow.audience, snapshot.skills.get(step.skill)
    if skill is None:
        raise SkillwardError(Code.SKILL_NOT_FOUND, msg("There is no skill named {name!r}.", name=step.skill), "")
    if not skill.enabled:
        raise SkillwardError(Code.SKILL_DISABLED, msg("{name} has been switched off.", name=step.skill), "")
    may_be_dev = workflow.version.status == Status.DEV
    return choose_in_range(skill, routed_version(skill, audience), audience, step.range, may_be_dev=may_be_dev)
