"""Builds and validates the simulated call that `simulation.py` judges."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from skills_app.calls.checks.routing import Audience, routed_version
from skills_app.calls.live import now
from skills_app.calls.snapshot.entries import Caller, Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.messages import msg, shorten
from skills_app.schemas.redaction import Secrets, redact
from skills_app.schemas.violations import Violation, find_violations, invalid_input


@dataclass(frozen=True)
class SimulatedCall:
    version: VersionEntry
    agent: Caller
    input: dict[str, Any]
    user_id: str
    context_id: str
    # The consent's scopes and constraints, or None for a call without a consent.
    consent: dict[str, Any] | None
    earlier: list[VersionEntry]
    at: datetime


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
    input: dict[str, Any],
    user: str = "",
    context_id: str = "",
    consent: dict[str, Any] | None = None,
    history: Sequence[str] = (),
    at: datetime | None = None,
) -> SimulatedCall:
    caller = next((caller for caller in snapshot.callers.values() if caller.name == agent), None)
    if caller is None:
        raise _unknown("agent", agent)
    audience, secrets = Audience(caller, user, context_id=context_id), Secrets()
    version = _version(snapshot, audience, "skill", skill)
    schema = version.manifest.input_schema
    if violations := find_violations(schema, input, redact(input, schema, secrets), secrets):
        raise invalid_input([Violation(("input", *each.path), each.problem, each.suggestion) for each in violations])
    earlier = [_version(snapshot, audience, "history", name) for name in history]
    given = version.manifest.as_in_effect(version.manifest.as_sent(input))
    return SimulatedCall(version, caller, given, user, context_id, consent, earlier, at or now())
