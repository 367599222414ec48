"""Checks and runs a shadow with the code that runs real calls, but stores no call, and tells no breaker.

Budgets are charged when a call is stored, and fallbacks are run by `execute`, so a shadow has neither.
"""

from collections.abc import Coroutine
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from policies.rules import Verdict
from skills_app.calls.checks.identity import Identity
from skills_app.calls.checks.pipeline import CallChecks, CheckedCall
from skills_app.calls.execution.attempts import Attempts, VersionFailedError
from skills_app.calls.execution.children import Parents
from skills_app.calls.execution.execute import finished_results
from skills_app.calls.execution.steps import StepCall, Steps
from skills_app.calls.live import SHADOW, CallResult, LiveCall
from skills_app.calls.queue.shadows import SkippedError
from skills_app.calls.queue.slots import Permit
from skills_app.calls.queue.workers import require_same_worker
from skills_app.calls.requests import CallRequest
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.calls.storage.acceptance import Acceptance
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import checked_to_json
from skills_app.infra.ids import uuid7
from skills_app.models import CallState
from skills_app.runners.base import AttemptError, Job
from skills_app.schemas.redaction import Secrets
from skills_app.stats.shadow_counts import BUSY, NEEDS_APPROVAL, WRITES

_BUSY_CODES = (Code.THROTTLED, Code.UNAVAILABLE, Code.RATE_LIMIT_EXCEEDED)
# These are about the caller or the installation. Any other error is the version's own.
_SKIPPED_CODES = (
    *(Code.POLICY_DENIED, Code.CONSENT_REQUIRED, Code.CONNECTION_REQUIRED, Code.FORBIDDEN, Code.USER_INACTIVE),
    *(Code.SKILL_NOT_FOUND, Code.SKILL_DISABLED, Code.STALE, Code.NOT_CONFIGURED),
)
_SECONDS_AFTER_A_429 = 10


class ShadowCall(LiveCall):
    """It has its original's id, so that `history` leaves the original out, as it did when that was checked."""

    @classmethod
    def of(cls, original: LiveCall) -> "ShadowCall":
        return cls(kind=SHADOW, **original.columns("id", "user_id", "context_id", "skill_name"))

    @cached_property
    def _id_for_upstream(self) -> str:
        """With the original's Idempotency-Key, an upstream might only repeat the original's reply."""
        return str(uuid7())

    def context(self) -> dict[str, Any]:
        return super().context() | {"call_id": self._id_for_upstream}


def skip_unless_own_fault(code: str) -> None:
    if code in _BUSY_CODES or code in _SKIPPED_CODES:
        raise SkippedError(BUSY if code in _BUSY_CODES else code)


async def check_shadow(
    runtime: Runtime, identity: Identity, original: LiveCall, call: ShadowCall, version: VersionEntry, given: Any
) -> CheckedCall:
    """Makes the checks that the original would have had on this version. Raises SkillwardError."""
    request = CallRequest(call.skill_name, version.number, checked_to_json(given), call.context_id, call.user_id)
    checks = CallChecks(runtime, identity, request, call, Secrets())
    await checks.resolve(lambda *_: version)
    await checks.inherit_user(original)
    return await checks.verify(version)


async def run_unrecorded(
    runtime: Runtime, call: LiveCall, job: Job, *, admitted: CheckedCall, parents: Parents = ()
) -> CallResult:
    """Takes the place of `execute`. Raises SkippedError if the call may not be sent, or its result says nothing."""
    job.is_shadow = True
    attempts = _ShadowAttempts(runtime, call, job, Permit(0, is_shadow=True), parents)
    try:
        require_same_worker(runtime.workers, admitted.identity.snapshot, admitted.version)
        result = await attempts.run(admitted, partial(_ShadowSteps, runtime, call, parents, run_unrecorded))
    except (VersionFailedError, SkillwardError) as failure:
        error = failure.error if isinstance(failure, VersionFailedError) else failure
        if error.code is Code.RATE_LIMIT_EXCEEDED:  # Real calls need what is left of the upstream's limit.
            outermost = parents[0].call if parents else call
            runtime.shadows.pause(outermost.skill_name, max(error.retry_after or 0, _SECONDS_AFTER_A_429))
        skip_unless_own_fault(error.code)
        result = CallResult.plain(error.as_body())
    result, stored = await finished_results(runtime, call, job, attempts, parents, result)
    call.end(result.outcome)
    return replace(result, output=stored.output)


class _ShadowAttempts(Attempts):
    async def _check_again(self, admitted: CheckedCall | None = None) -> None:
        """Every attempt of a shadow and of its steps passes through here, so no write can be sent."""
        await super()._check_again(admitted)
        if not self._manifest.execution.read_only:
            raise SkippedError(WRITES)
        if Verdict.HELD in self._call.rules.values():
            raise SkippedError(NEEDS_APPROVAL)
        if self.checked.identity.snapshot.rules_revision > self._call.rules_revision:
            raise SkippedError(Code.STALE)
        if self._breaker_is_open():
            raise SkippedError(Code.CIRCUIT_OPEN)

    async def _pass_breaker(self) -> None:
        """Returns no version, so the result is reported to no breaker."""

    def _wait_before_retry(self, failure: AttemptError) -> float | None:
        return None if failure.error.code is Code.RATE_LIMIT_EXCEEDED else super()._wait_before_retry(failure)


class _ShadowStep(StepCall):
    async def start(self) -> CallResult | None:
        self.call.kind = SHADOW
        result = await super().start()
        # This ends the whole shadow, since a Python skill could catch the error and give another result.
        skip_unless_own_fault(self.call.error_code)
        return result

    async def is_for_another_worker(self, version: VersionEntry | None) -> bool:
        return False

    async def _accept(self, checks: CallChecks, checked: CheckedCall, state: CallState) -> None:
        self.call.state = state.value

    async def _record(self, acceptance: Acceptance) -> bool:
        return True

    async def _until_ended(self, work: Coroutine[Any, Any, CallResult | None]) -> CallResult | None:
        return await work


class _ShadowSteps(Steps):
    child_class = _ShadowStep
