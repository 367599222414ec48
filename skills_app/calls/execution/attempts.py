"""Runs a call on one version: checks it again, runs it with retries, then validates and redacts the output."""

import asyncio
import math
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings

from skills_app.calls.breakers import circuit_open, is_open_for, is_stopped
from skills_app.calls.checks.pipeline import CheckedCall, check_again
from skills_app.calls.checks.rules import apply_checks, covering_rules
from skills_app.calls.errors import LeaseLostError, outcome_unknown, with_retry
from skills_app.calls.execution.caller_client import ClientOfCall
from skills_app.calls.execution.children import ChildKind, Parents
from skills_app.calls.execution.outputs import checked_result
from skills_app.calls.execution.steps import Steps
from skills_app.calls.live import CallResult, LiveCall, now
from skills_app.calls.queue.slots import Permit, SlotLimits, limits_of, no_free_slot
from skills_app.calls.results.enforcing import result_rules_of
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.calls.storage.failure_sources import sources_of
from skills_app.calls.storage.records import mark_sent, unmark_sent
from skills_app.calls.tracing import headers_for_next_attempt
from skills_app.errors import Code, SkillwardError
from skills_app.infra import clock
from skills_app.manifests.manifest import Execution, Manifest
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, FailureScope, Job, UpstreamEffect

FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60
# If an attempt outlasts its timeout by this much, this process stalled, so the breaker does not count the failure.
_STALL_SECONDS = 1


class VersionFailedError(Exception):
    """The version failed although nothing was wrong with the call, so a fallback may serve the call."""

    def __init__(self, error: SkillwardError, checked: CheckedCall) -> None:
        super().__init__(error.code)
        self.error, self.checked = error, checked


def backoff_seconds(execution: Execution, retries_so_far: int) -> float:
    wait = FIRST_BACKOFF_SECONDS * execution.backoff_factor**retries_so_far
    return min(wait * random.uniform(0.8, 1.2), MAX_BACKOFF_SECONDS)


class Attempts:
    def __init__(self, runtime: Runtime, call: LiveCall, job: Job, permit: Permit, parents: Parents) -> None:
        self._runtime, self._call, self._job, self._permit, self._parents = runtime, call, job, permit, parents
        self._attempt_began = 0.0
        self._client: ClientOfCall | None = None
        # When the call was marked as sent. Unlike time.monotonic, this clock runs while a machine is suspended.
        self._marked_at = -math.inf
        # It is set once the call has passed its checks in this worker.
        self.checked: CheckedCall

    @property
    def _manifest(self) -> Manifest:
        return self.checked.version.manifest

    @property
    def can_be_shadowed(self) -> bool:
        """A shadow has no client, so it could neither get the user's answers nor be cancelled as this call was."""
        return hasattr(self, "checked") and not (self._call.answering_ms or (self._client and self._client.stop_reason))

    async def run(self, admitted: CheckedCall | None, steps_for: Callable[[CheckedCall], Steps]) -> CallResult:
        """Runs the call. Pass `admitted` if it starts at once, to skip the second check when nothing has changed."""
        try:
            return await self._run(admitted, steps_for)
        finally:
            # Free the slots before any fallback runs, since the fallback may need a slot of the same destination.
            await self._runtime.slots.free(self._permit)
            if self._client:
                await self._client.flush()

    async def _run(self, admitted: CheckedCall | None, steps_for: Callable[[CheckedCall], Steps]) -> CallResult:
        await self._check_again(admitted)
        if self.checked.identity.snapshot.has_rules_for_workers:
            await self._ask_checkers()
        if self._manifest.execution.method in ("python", "workflow"):
            self._job.skill_services = self._job.step_executor = steps_for(self.checked)
        elif self._manifest.execution.method == "mcp":
            # A Python skill's own timeout would run while its dependency waited for the user.
            may_ask = self._parents and all(parent.kind is not ChildKind.DEPENDENCY for parent in self._parents)
            outermost = self._parents[0].call if may_ask else self._call
            self._job.client = self._client = ClientOfCall(self._runtime, self._call, self.checked, outermost)
        version = await self._pass_breaker()
        try:
            data = await self._run_with_retries()
            keeps_real = bool(self._parents or result_rules_of(self._runtime, self.checked))
            result = await checked_result(self._call, self._job, self._manifest, data, keeps_real)
        except AttemptError as failure:
            error = self._final_error(failure)
            if failure.is_version_fault:
                await self._report(version, error, failure.scope)
            if error.status < 500 and error.code is not Code.RATE_LIMIT_EXCEEDED:
                raise error from None
            raise VersionFailedError(error, self.checked) from None
        await self._report(version, None)
        return result

    async def _check_again(self, admitted: CheckedCall | None = None) -> None:
        runtime, call = self._runtime, self._call
        self._job.must_wait = any(each.call.sent_at for each in self._parents if each.kind is not ChildKind.FALLBACK)
        with call.stage("check_again"):
            while True:
                snapshot = await with_retry(runtime.catalog.current)
                if admitted and admitted.still_holds(snapshot, runtime.rows, call):
                    self.checked = admitted
                else:
                    may_wait = not call.ran and all(parent.kind is ChildKind.STEP for parent in self._parents)
                    again = partial(check_again, runtime, snapshot, call, self._job, may_wait=may_wait)
                    self.checked = await with_retry(again)
                if self._permit.covers(self._limits()):
                    return
                # Wait without a deadline if the call has begun, since its own lost worker may still hold the slot,
                # or if it was approved, since a refusal would waste the approval.
                if call.ran or call.attempt or call.decided_at or call.resumed_at or self._job.must_wait:
                    self._permit.deadline = math.inf
                if not await runtime.slots.take(self._permit, str(self._manifest), self._limits):
                    raise no_free_slot(call.skill_name)
                admitted = None

    async def _ask_checkers(self) -> None:
        checked, call = self.checked, self._call
        if covering_rules(checked.identity.snapshot, call.agent_name, checked.version).has_checkers:
            with call.stage("ask_checkers"):
                await apply_checks(
                    self._runtime, checked.identity, call, checked.version, self._job.input, checked.consents
                )
            await self._check_again(checked)  # A checker may take long enough for a grant to be revoked meanwhile.

    def _limits(self) -> SlotLimits:
        version, snapshot = self.checked.version, self.checked.identity.snapshot
        if is_stopped(version, self._call, self._job.input) and not self._call.ran:
            return {}
        limits = limits_of(snapshot, version)
        for parent in self._parents:
            if parent.kind is ChildKind.DEPENDENCY:  # A Python skill's dependency shares the skill's slots.
                parent_limits = limits_of(snapshot, parent.checked.version)
                limits = {name: limit for name, limit in limits.items() if name not in parent_limits}
        return limits

    def _breaker_is_open(self) -> bool:
        return is_open_for(self.checked.version, self._call, self._job.input)

    async def _pass_breaker(self) -> VersionEntry | None:
        """Raises if the breaker stops the call. Returns the version to report the result for, or None for no report."""
        version = self.checked.version
        if not self._breaker_is_open():
            return version
        if self._call.ran:
            # A lost worker sent the call. A 503 would wrongly say that nothing was sent; a fallback would resend.
            return None
        with self._call.stage("check_breaker"):
            if not await with_retry(partial(self._runtime.breakers.take_trial, version)):
                raise VersionFailedError(circuit_open(version), self.checked)
        return version

    async def _report(
        self, version: VersionEntry | None, error: SkillwardError | None, scope: FailureScope = FailureScope.UNKNOWN
    ) -> None:
        if version is None or version.manifest.execution.method == "mock":
            return
        allowed_seconds = version.manifest.execution.timeout_ms / 1000 + self._job.extra_seconds
        stalled = time.monotonic() - self._attempt_began > allowed_seconds + _STALL_SECONDS
        if error and error.status >= 500 and not stalled and scope is not FailureScope.THIS_CALL:
            sources = [] if scope is FailureScope.ALL_CALLS else sources_of(version, self._call, self._job.input)
            await self._runtime.breakers.failed(version, error.code, self._call, sources)
        elif error is None or error.code is Code.UPSTREAM_REJECTED:
            await self._runtime.breakers.succeeded(version)

    async def _run_with_retries(self) -> Any:
        call = self._call
        while True:
            ran_before, call.ran, self._attempt_began = call.ran, True, time.monotonic()
            self._job.source_value = None
            self._job.trace_headers, self._marked_at = headers_for_next_attempt(call), -math.inf
            try:
                with call.stage("run"):
                    return await self.checked.runner.run(self._runtime.pools, self._before_send)
            except AttemptError as failure:
                call.audit_trail[-1] |= failure.recorded
                call.ran = ran_before or failure.effect is not UpstreamEffect.NONE
                wait = self._wait_before_retry(failure)
                if wait is None:
                    raise
                if call.sent_at and not call.ran:
                    # Nothing was sent, so a worker that dies during the backoff must not leave the outcome unknown.
                    await with_retry(partial(self._runtime.journal.write, unmark_sent, call))
                await asyncio.sleep(wait)
                await self._check_again()
                if self._breaker_is_open():
                    raise
            call.retry_count += 1

    async def _before_send(self) -> None:
        """Marks a write as sent. A runner calls this before it connects, and again just before the first byte."""
        if self._manifest.execution.read_only:
            return
        for parent in self._parents:
            # A rerun of any parent but a workflow would make this write again, with another Idempotency-Key.
            parent.call.repeatable &= parent.kind is ChildKind.STEP
        if self._marked_at == -math.inf:  # Parents are marked only once in each attempt.
            for parent in self._parents:
                await self._mark_sent(parent.call)
        # Marking also proves that the lease is held. Repeat it if a pause has made that proof too old.
        while abs(clock.timestamp() - self._marked_at) > settings.LEASE_SECONDS / 2:
            asked = clock.timestamp()
            await self._mark_sent(self._call)
            self._marked_at = asked

    async def _mark_sent(self, call: LiveCall) -> None:
        if not await with_retry(partial(self._runtime.journal.write, mark_sent, call)):
            raise LeaseLostError
        call.sent_at = now()

    def _wait_before_retry(self, failure: AttemptError) -> float | None:
        execution, error = self._manifest.execution, failure.error
        allowed = (
            (self._call.repeatable or failure.effect is UpstreamEffect.NONE)
            and (failure.is_version_fault and error.retryable and error.code in execution.retry_on)
            and self._call.retry_count < execution.max_retries
            and not self._breaker_is_open()
        )
        if not allowed or (error.retry_after or 0) > MAX_BACKOFF_SECONDS:
            return None
        return backoff_seconds(execution, self._call.retry_count) if error.retry_after is None else error.retry_after

    def _final_error(self, failure: AttemptError) -> SkillwardError:
        error = failure.error
        if error.code is Code.RATE_LIMIT_EXCEEDED:
            error.retry_after = error.retry_after or 1
        did_nothing = not self._call.sent_at or not (self._call.ran or self._manifest.calls_others)
        if self._call.repeatable or did_nothing:
            return error
        if failure.effect is UpstreamEffect.UNKNOWN:
            unknown = outcome_unknown(error.message)
            if self._client and error is self._client.stop_reason:
                unknown.status = Code.CANCELLED.status  # A 502 would count as a failure of the version.
            return unknown
        if failure.effect is UpstreamEffect.ANSWERED and (
            error.retryable or error.code in (Code.OUTPUT_INVALID, Code.UPSTREAM_ERROR)
        ):
            error.suggestion = msg("Do not send it again before finding out whether it took effect.")
        error.retryable = False
        return error
