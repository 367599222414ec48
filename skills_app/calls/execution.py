"""Runs an accepted call: check again, run with retries, validate the output, redact, record."""

import asyncio
import json
import logging
import random
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.conf import settings

from policies.roles import Right
from skills_app.calls.failures import DATABASE_AWAY, outcome_unknown, unauthenticated, unexpected
from skills_app.calls.live import LiveCall, Outcome, now, success
from skills_app.calls.payloads import ended_payload
from skills_app.calls.records import Stored, claim_calls, finish_calls, mark_sent
from skills_app.calls.routing import open_skill, refuse_if_inactive
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot import Caller, Snapshot, VersionEntry
from skills_app.contracts.manifest import Execution, Manifest
from skills_app.contracts.redaction import Secrets, redact
from skills_app.contracts.violations import find_violations
from skills_app.errors import Code, SkillwardError
from skills_app.infra.encryption import unseal
from skills_app.messages import msg, shorten
from skills_app.models import Status
from skills_app.runners import prepare_runner
from skills_app.runners.base import AttemptError, Effect, Job, Runner
from skills_app.runners.targets import Reach

logger = logging.getLogger(__name__)

FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 60


class LeaseLostError(Exception):
    pass


async def claim_and_execute(runtime: Runtime, call_id: UUID) -> None:
    try:
        claimed = None if runtime.stopping else await runtime.journal.write(claim_calls, call_id)
    except DATABASE_AWAY:
        return  # The call is still queued, and the sweeper will offer it again.
    if claimed:
        call, sealed = claimed
        call.note("claim", "ok", (now() - call.created_at).total_seconds())
        job = Job(json.loads(unseal(sealed)), call.context(), Secrets())
        await asyncio.wait([runtime.leases.hold(call, execute(runtime, call, job))])


@dataclass(frozen=True)
class Checked:
    """A runner, and what it was checked against."""

    snapshot: Snapshot
    manifest: Manifest
    runner: Runner


async def execute(runtime: Runtime, call: LiveCall, job: Job, admitted: Checked | None = None) -> None:
    """`admitted` is for a call that starts at once: its first attempt needs no second check if nothing changed."""
    run = _Run(runtime, call, job, admitted)
    try:
        outcome, recorded = await run.outcomes()
    except (LeaseLostError, *DATABASE_AWAY):
        return  # What becomes of the call is the sweeper's to decide.
    except Exception as error:
        outcome = recorded = unexpected(error).as_body()
    call.note("record", "ok")
    call.end(outcome)
    if await _finish(runtime, call, outcome, recorded):
        runtime.waiters.ended(Stored(call, outcome))


async def _finish(runtime: Runtime, call: LiveCall, outcome: Outcome, recorded: Outcome) -> bool:
    """An outcome exists only here, so it is worth waiting out a short outage of the database."""
    payload = ended_payload(call, outcome, recorded)
    for _ in range(settings.LEASE_SECONDS):
        try:
            return await runtime.journal.write(finish_calls, (call, payload))
        except DATABASE_AWAY:
            await asyncio.sleep(1)
    logger.error("The outcome of call %s could not be recorded.", call.id)
    return False


def reach_of(snapshot: Snapshot, caller: Caller | None, version: VersionEntry) -> Reach:
    """With no caller nothing will be sent, so it does not matter who the destination's developers are."""
    if caller and version.status == Status.DEV and not caller.is_admin:
        return Reach(snapshot.destinations, (caller.id, caller.name))
    return Reach(snapshot.destinations)


def backoff_seconds(execution: Execution, retries_so_far: int) -> float:
    wait = FIRST_BACKOFF_SECONDS * execution.backoff_factor**retries_so_far
    return min(wait * random.uniform(0.8, 1.2), LONGEST_BACKOFF_SECONDS)


class _Run:
    def __init__(self, runtime: Runtime, call: LiveCall, job: Job, admitted: Checked | None) -> None:
        self._runtime, self._call, self._job, self._admitted = runtime, call, job, admitted
        self._manifest: Manifest

    async def outcomes(self) -> tuple[Outcome, Outcome]:
        """The caller's outcome, and the record's, in which sensitive input is also masked where it recurs."""
        call, job = self._call, self._job
        try:
            data = await self._run_with_retries()
            shown = job.credentials.scrub(redact(data, self._manifest.output_schema, job.sensitive))
            with call.stage("validate_output"):
                self._validate_output(data, shown)
        except SkillwardError as error:
            outcome = self._failure(error)
            return outcome, outcome
        finally:
            call.consumed_resources = job.sensitive.scrub(job.credentials.scrub(job.consumed_resources))
        call.note("redact", "ok")
        outcome = success(shown)
        return outcome, success(job.sensitive.scrub(shown)) if job.sensitive.values else outcome

    async def _run_with_retries(self) -> Any:
        call = self._call
        while True:
            with call.stage("check_again"):
                runner = await self._check_again()
            try:
                with call.stage("run"):
                    return await runner.run(self._runtime.connections, self._before_send)
            except AttemptError as failure:
                wait = self._wait_before_retry(failure)
            await asyncio.sleep(wait)
            call.retry_count += 1

    async def _check_again(self) -> Runner:
        """Key, grant, status, kill switch and destination may all have changed while the call waited."""
        call, snapshot = self._call, await self._runtime.catalog.current()
        if self._admitted and self._admitted.snapshot is snapshot and not call.retry_count:
            self._manifest = self._admitted.manifest
            return self._admitted.runner
        caller = snapshot.callers.get(call.agent_id or 0)
        key = snapshot.keys_by_id.get(call.key_id or 0)
        if caller is None or (call.key_id and not (key and key.is_valid_at(now()))):
            raise unauthenticated()
        skill = open_skill(snapshot, caller, call.skill_name)
        version = skill.versions.get(call.skill_version)
        if (
            version is None
            or version.digest != call.digest
            or (version.status == Status.DEV and not skill.grants(caller, Right.DEVELOP))
        ):
            cause = msg("The version was replaced or withdrawn while this call waited.")
            raise SkillwardError(Code.STALE, cause, msg("Read the skill's contract again, then call it again."))
        refuse_if_inactive(skill, version)
        self._manifest = version.manifest
        redact(self._job.input, version.manifest.input_schema, self._job.sensitive)
        return prepare_runner(version.manifest, self._job, reach_of(snapshot, caller, version))

    async def _before_send(self) -> None:
        if not self._manifest.execution.read_only:
            if not await self._runtime.journal.write(mark_sent, self._call):
                raise LeaseLostError
            self._call.sent_at = now()

    def _wait_before_retry(self, failure: AttemptError) -> float:
        """Raises the call's error when there is to be no retry."""
        execution, error = self._manifest.execution, failure.error
        if not execution.repeatable and failure.effect is not Effect.NONE:
            if failure.effect is Effect.UNKNOWN:
                raise outcome_unknown(error.message)
            if error.retryable or error.code is Code.OUTPUT_INVALID:
                error.suggestion = msg("Do not send it again before finding out whether it took effect.")
            raise error
        allowed = (
            error.retryable and error.code in execution.retry_on and self._call.retry_count < execution.max_retries
        )
        if not allowed or (error.retry_after or 0) > LONGEST_BACKOFF_SECONDS:
            raise error
        return backoff_seconds(execution, self._call.retry_count) if error.retry_after is None else error.retry_after

    def _validate_output(self, data: Any, shown: Any) -> None:
        schema, sensitive = self._manifest.output_schema, self._job.sensitive
        if schema is None or schema.validator.is_valid(data):
            return
        hidden = Secrets(sensitive.values | self._job.credentials.values)
        violations = find_violations(schema, data, sensitive.scrub(shown), hidden)
        if self._manifest.execution.method == "mock":
            suggestion = msg("The skill's author must add an example with an output: none can be made up.")
        elif self._call.repeatable:
            suggestion = msg(
                "Tell the user that the skill failed. Its author must correct the upstream or the contract."
            )
        else:
            suggestion = msg("Do not send it again: the upstream accepted it, and only its reply is unusable.")
        raise SkillwardError(
            Code.OUTPUT_INVALID,
            msg(
                "The result does not match the output schema: {why}", why=shorten("; ".join(map(str, violations)), 1000)
            ),
            suggestion,
            details=[{"path": v.as_detail()["path"], "message": v.problem} for v in violations],
        )

    def _failure(self, error: SkillwardError) -> Outcome:
        if self._call.sent_at and not self._call.repeatable:
            error.retryable = False
        if error.code is Code.RATE_LIMIT_EXCEEDED:
            error.retry_after = error.retry_after or 1
        return error.as_body()
