"""Child calls: a fallback, a workflow's step, or a Python skill's call to a dependency.

A child has its own record, is made by the same agent for the same user, and runs in its parent's worker. If
that worker cannot run a step, it hands the whole workflow over to one that can.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import takewhile
from typing import Any

from django.conf import settings
from msgspec.structs import replace

from skills_app.calls.approvals import approval_deadline
from skills_app.calls.checks.identity import Identity
from skills_app.calls.checks.pipeline import CallChecks, CheckedCall, check_again
from skills_app.calls.errors import LeaseLostError, with_retry
from skills_app.calls.live import CallResult, LiveCall, now
from skills_app.calls.queue.workers import require_same_worker
from skills_app.calls.requests import CallRequest, new_call
from skills_app.calls.results.masking import masked_again
from skills_app.calls.rule_errors import approval_not_possible
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.calls.storage.acceptance import Acceptance, accept_children
from skills_app.calls.storage.budgets import charges_for
from skills_app.calls.storage.payloads import accepted_payload, unqueued_payload
from skills_app.calls.storage.records import next_lease
from skills_app.calls.tracing import trace_for_a_child
from skills_app.errors import SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.limits import request_too_large
from skills_app.models import CallState
from skills_app.models.holds import add_holds
from skills_app.runners.base import Job
from skills_app.schemas.redaction import Secrets, redact

Execute = Callable[..., Coroutine[Any, Any, CallResult | None]]


class ChildKind(Enum):
    """What a child is to its parent."""

    FALLBACK = auto()
    STEP = auto()
    DEPENDENCY = auto()


@dataclass(frozen=True)
class Parent:
    call: LiveCall
    checked: CheckedCall
    kind: ChildKind

    def masked(self, result: CallResult) -> CallResult:
        """Masks in a fallback's result whatever this parent's output schema marks as sensitive."""
        schema = self.checked.version.manifest.output_schema
        if schema is None or "x-sensitive" not in schema.keywords:
            return result
        outcome, recorded = (
            masked_again(each, schema, Secrets(), for_caller=True) for each in (result.outcome, result.recorded)
        )
        return replace(result, outcome=outcome, recorded=recorded)


# The calls above a child call, with the outermost first.
Parents = tuple[Parent, ...]


def replaced_calls(parents: Parents) -> Parents:
    """Returns the failed calls that the child replaces. If A fell back to B and B to the child, these are A and B."""
    return tuple(takewhile(lambda parent: parent.kind is ChildKind.FALLBACK, reversed(parents)))[::-1]


class ChildCall:
    def __init__(self, runtime: Runtime, parents: Parents, name: str, given: Any, execute: Execute) -> None:
        self._runtime, self._parents, self._execute = runtime, parents, execute
        self._parent, self._parent_checked = parents[-1].call, parents[-1].checked
        self._request = CallRequest(name, None, to_json(given).encode(), self._parent.context_id, self._parent.user_id)
        self.call = new_call(self._request)
        self.call.parent_id, self.call.retention_seconds = self._parent.id, self._parent.retention_seconds
        self.call.trace = trace_for_a_child(self._parent)
        self.withheld = self._parent_checked.job.withheld

    async def _resolve(self, checks: CallChecks) -> VersionEntry:
        raise NotImplementedError

    async def start(self) -> CallResult | None:
        """Checks, accepts and runs the call. Returns None if it must wait, or its lease was lost."""
        call, checks = self.call, self._checks(self._parent_checked.identity)
        try:
            with call.stage("check_parents"):
                checks = self._checks(await with_retry(self._check_parents))
            version = await with_retry(partial(self._resolve, checks))
            call.retention_seconds = min(call.retention_seconds, self._parent.retention_seconds)
            if len(self._request.body) > settings.LIMITS.input_bytes:
                raise request_too_large(settings.LIMITS.input_bytes)
            is_for_another_worker = await with_retry(partial(self.is_for_another_worker, version))
            await with_retry(partial(checks.inherit_user, self._parent))
            # A call and its fallbacks are one action, so each rule counts, charges or holds them only once.
            passed = {name for parent in replaced_calls(self._parents) for name in parent.call.rules}
            checked = await with_retry(partial(checks.verify, version, passed))
            await self._accept(checks, checked, CallState.QUEUED if is_for_another_worker else CallState.RUNNING)
        except SkillwardError as refusal:
            call.retention_seconds = min(call.retention_seconds, self._parent.retention_seconds)
            call.end(outcome := await self._runtime.translate(call.user_id, refusal.as_body()))
            await self._record(Acceptance(call, unqueued_payload(call, self._masked(checks), outcome), None, ()))
            return CallResult.plain(outcome)
        return await self.run(checked.job, checked) if call.state == CallState.RUNNING else None

    async def is_for_another_worker(self, version: VersionEntry | None) -> bool:
        """Only a workflow can be handed over. A fallback or a dependency is refused if this worker cannot run it."""
        runtime, snapshot = self._runtime, self._runtime.catalog.latest
        if all(parent.kind is ChildKind.STEP for parent in self._parents):
            return runtime.stopping or not await runtime.workers.confirm_for_this_worker(
                snapshot, version, is_child=True
            )
        if version:
            require_same_worker(runtime.workers, snapshot, version)
        return False

    async def run(self, job: Job, admitted: CheckedCall | None = None) -> CallResult | None:
        job.withheld = self.withheld
        job.sensitive.add(*self._secrets().values)
        work = self._execute(self._runtime, self.call, job, admitted=admitted, parents=self._parents)
        return await self._until_ended(work)

    async def _until_ended(self, work: Coroutine[Any, Any, CallResult | None]) -> CallResult | None:
        """Runs the call under its own lease. It goes on if the parent stops, since its write may be under way."""
        await asyncio.wait([task := self._runtime.leases.hold(self.call, work)])
        return None if task.cancelled() else task.result()

    def _secrets(self) -> Secrets:
        return Secrets(self._parent_checked.job.sensitive.values | self.withheld.values)

    def _checks(self, identity: Identity) -> CallChecks:
        return CallChecks(self._runtime, identity, self._request, self.call, self._secrets())

    async def _check_parents(self) -> Identity:
        """Checks the parents again, so that a kill switch, a revocation or a rule can stop a workflow between steps."""
        snapshot = await self._runtime.catalog.current()
        checked = [await check_again(self._runtime, snapshot, p.call, p.checked.job) for p in self._parents]
        return checked[-1].identity

    async def _accept(self, checks: CallChecks, checked: CheckedCall, state: CallState) -> None:
        call = self.call
        call.state, call.lease_until = state.value, next_lease()
        if checks.holding_rules:
            if any(parent.kind is not ChildKind.STEP for parent in self._parents):
                raise approval_not_possible(checks.holding_rules[0])
            add_holds(call, checks.holding_rules)
            call.state, call.lease_until = CallState.AWAITING_APPROVAL.value, approval_deadline()
        call.note("accept", "ok")
        payload = accepted_payload(call, checked.job.input, self._masked(checks))
        refusal = await self._record(Acceptance(call, payload, None, charges_for(call, checks.decisions, now())))
        if isinstance(refusal, SkillwardError):
            call.audit_trail.pop()
            call.note("check_budgets", "failed")
            raise refusal

    async def _record(self, acceptance: Acceptance) -> bool | SkillwardError:
        item = self._parent, acceptance
        if (accepted := await with_retry(partial(self._runtime.journal.write, accept_children, item))) is None:
            raise LeaseLostError
        return accepted

    def _masked(self, checks: CallChecks) -> Any:
        """Returns the input for the record, also masked by the schemas of the calls that this fallback replaces."""
        redacted = checks.redacted
        for parent in replaced_calls(self._parents):
            redacted = redact(redacted, parent.checked.version.manifest.input_schema, Secrets())
        return redacted
