"""Asks the skill that a `check` rule names whether a call or a result may pass.

A checker is asked on security's authority, so the agent needs no grant on it. The request is no call of its own: a
record of it would hold the very value that the rule may withhold.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from policies.models import Phase
from policies.rules import CompiledRule, Decision, Verdict
from skills_app.calls.breakers import circuit_open
from skills_app.calls.checks.context import job_context
from skills_app.calls.checks.read_only_services import ReadOnlySkillServices
from skills_app.calls.checks.routing import ANYONE, routed_version
from skills_app.calls.errors import with_retry
from skills_app.calls.live import SHADOW, LiveCall, now
from skills_app.calls.ownership import session_key
from skills_app.calls.queue.slots import Permit, limits_of, no_free_slot, slot_deadline
from skills_app.calls.queue.workers import require_same_worker
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.infra import large_payloads
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.runners import prepare_runner
from skills_app.runners.base import AttemptError, Job, send_unrecorded
from skills_app.runners.targets import DestinationAccess
from skills_app.schemas.redaction import Secrets


def unfit_as_checker(manifest: Manifest) -> str:
    """Returns why a version cannot be a checker, or ""."""
    if not manifest.execution.read_only:
        return msg("{name} is not read-only", name=manifest.name)
    if manifest.calls_others:
        return msg("{name} calls other skills", name=manifest.name)
    if manifest.consents_with_connections:
        return msg("{name} needs a user's consent or connection", name=manifest.name)
    return ""


def checker_problem(snapshot: Snapshot, name: str) -> str:
    """Returns why the skill cannot be asked now, or ""."""
    skill = snapshot.skills.get(name)
    if skill is None or not skill.active:
        return msg("{name} has no active version", name=name)
    if not skill.enabled:
        return msg("{name} is switched off", name=name)
    return next(filter(None, (unfit_as_checker(version.manifest) for version in skill.active)), "")


async def ask_checkers(
    runtime: Runtime, snapshot: Snapshot, call: LiveCall, decisions: Sequence[Decision], values: Sequence[Any]
) -> list[Decision]:
    """Returns the decisions, with each that waits for a checker settled. It must allow every one of the `values`."""

    async def settle(decision: Decision) -> Decision:
        for value in values:
            if decision.verdict is Verdict.CHECKED:
                decision = await _ask(runtime, snapshot, call, decision.rule, value)
        return decision

    return list(await asyncio.gather(*map(settle, decisions)))


async def _ask(runtime: Runtime, snapshot: Snapshot, call: LiveCall, rule: CompiledRule, value: Any) -> Decision:
    if problem := checker_problem(snapshot, rule.checker):
        return Decision(rule, Verdict.FAILED, cause=problem)
    skill = snapshot.skills[rule.checker]
    version = (
        routed_version(skill, replace(ANYONE, user_id=call.user_id, context_id=call.context_id)) or skill.active[0]
    )
    question = {"skill": call.skill_name, "phase": rule.phase, "value": value}
    if not await large_payloads.process(value, version.manifest.input_schema.accepts, question):
        cause = msg("the input schema of {name} refuses the question", name=rule.checker)
        return Decision(rule, Verdict.FAILED, cause=cause)
    try:
        answer = await _run(runtime, snapshot, call, version, version.manifest.as_sent(question))
    except (SkillwardError, AttemptError) as failure:
        # Only the code is given, since the checker's own error may quote the value.
        code = (failure.error if isinstance(failure, AttemptError) else failure).code
        return Decision(
            rule, Verdict.FAILED, cause=msg("{name} failed with {code}", name=rule.checker, code=code.value)
        )
    if not (isinstance(answer, dict) and isinstance(answer.get("allow"), bool)):
        cause = msg("the answer of {name} has no allow that is true or false", name=rule.checker)
        return Decision(rule, Verdict.FAILED, cause=cause)
    if answer["allow"]:
        return Decision(rule, Verdict.CHECKED)
    reason = answer["reason"] if isinstance(answer.get("reason"), str) else ""
    return Decision(rule, Verdict.DENIED if rule.phase == Phase.CALL else Verdict.WITHHELD, cause=reason)


async def _run(runtime: Runtime, snapshot: Snapshot, call: LiveCall, version: VersionEntry, given: Any) -> Any:
    manifest = version.manifest
    if version.breaker.blocks_at(now()):
        raise circuit_open(version)
    require_same_worker(runtime.workers, snapshot, version)
    job = Job(given, await with_retry(partial(job_context, runtime, call, manifest.execution)), Secrets())
    job.session_key = session_key(snapshot, call, manifest.execution)
    job.skill_services, job.is_shadow = ReadOnlySkillServices(runtime, call), call.kind == SHADOW
    runner = await large_payloads.process(
        given, prepare_runner, manifest, job, DestinationAccess(snapshot.destinations)
    )
    # The call may hold a slot of the same destination, and would then wait for itself.
    checked = snapshot.version(call.skill_name, call.skill_version)
    held = limits_of(snapshot, checked) if checked else {}
    limits = {name: limit for name, limit in limits_of(snapshot, version).items() if name not in held}
    permit = Permit(slot_deadline(), is_shadow=job.is_shadow)
    try:
        if not await runtime.slots.take(permit, str(manifest), lambda: limits):
            raise no_free_slot(manifest.name)
        answer = await runner.run(runtime.pools, send_unrecorded)
    finally:
        await runtime.slots.free(permit)
    return job.credentials.scrub(answer)
