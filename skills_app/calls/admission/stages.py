"""The stages that a call passes before it is accepted. Any stage may refuse the call."""

import asyncio
import contextlib
from functools import partial
from typing import Any

from django.conf import settings

from policies.destinations import CALLS_QUEUE
from policies.models import Phase
from skills_app.calls.admission.floods import throttle_refusal, turn_away_unread
from skills_app.calls.approvals import approval_deadline
from skills_app.calls.breakers import circuit_open, is_stopped
from skills_app.calls.checks.identity import Identity
from skills_app.calls.checks.pipeline import CallChecks, CheckedCall
from skills_app.calls.checks.rules import covering_rules
from skills_app.calls.collecting import latest_reply, stored_reply
from skills_app.calls.errors import DATABASE_UNAVAILABLE, as_refusal, unavailable
from skills_app.calls.execution.dry_runs import check_budgets, dry_run_outcome, has_python_estimate
from skills_app.calls.execution.execute import execute
from skills_app.calls.execution.static_fallbacks import recorded_copy, static_fallback
from skills_app.calls.live import LiveCall, Outcome, now
from skills_app.calls.ownership import is_for_another_person
from skills_app.calls.queue.broker import ClaimedCall
from skills_app.calls.queue.routing import needs_of, needs_with_children
from skills_app.calls.queue.slots import limits_of
from skills_app.calls.queue.workers import ThisWorker
from skills_app.calls.requests import CallRequest, CallResponse
from skills_app.calls.results.enforcing import result_rules_of
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.calls.storage.acceptance import Acceptance, accept_calls
from skills_app.calls.storage.budgets import charges_for
from skills_app.calls.storage.idempotency import KEY_LIFETIME, KeyClaim, claim_for, find_key_holder, key_mismatch
from skills_app.calls.storage.journal import InDoubtError
from skills_app.calls.storage.payloads import accepted_payload, unqueued_payload
from skills_app.calls.storage.records import insert_calls, next_lease
from skills_app.errors import Code, SkillwardError
from skills_app.infra import large_payloads
from skills_app.messages import msg
from skills_app.models import CallState, Status
from skills_app.models.holds import add_holds
from skills_app.schemas.input_reading import reader_of
from skills_app.schemas.redaction import Secrets


class Admission:
    def __init__(self, runtime: Runtime, identity: Identity, request: CallRequest, call: LiveCall) -> None:
        self._runtime, self._request, self._call = runtime, request, call
        self._checks = CallChecks(runtime, identity, request, call, Secrets())
        self._key: KeyClaim | None = None
        self._identity, self._agent_id, self._snapshot = identity, identity.caller.id, identity.snapshot
        self._headers: dict[str, str] = {}
        self._has_joined = self._is_identified = False
        self._memory: contextlib.AsyncExitStack | None = None

    async def answer(self) -> CallResponse:
        try:
            return CallResponse(await self._admit(), self._headers, self._has_joined)
        except Exception as error:
            return CallResponse(self._call.error_reply(as_refusal(error)))
        finally:
            if self._memory:
                await self._memory.aclose()

    async def _admit(self) -> dict[str, Any]:
        call = self._call
        try:
            if self._request.malformed:
                with call.stage("read_request"):
                    raise self._request.malformed
            self._is_identified = await self._checks.identify_user()
            if self._request.may_be_turned_away and (throttled := await self._turn_away_or_make_room()):
                return throttled
            may_claim = self._is_identified and not self._request.dry_run
            if may_claim and self._request.idempotency_key:
                with contextlib.suppress(SkillwardError):  # Validation will refuse the input.
                    self._key = await large_payloads.parse(len(self._request.body), self._claim_key)
            # This comes before the other checks, since a refusal would wrongly tell a retry that nothing was sent.
            if self._key and (earlier := await self._earlier_reply(self._key)):
                return earlier
            version = await self._checks.resolve()
            may_join_duplicate = self._request.joins_duplicate and may_claim and not self._key
            if may_join_duplicate and not version.manifest.execution.read_only:
                with contextlib.suppress(SkillwardError):
                    self._key = await large_payloads.process(self._request.body, self._claim_for_duplicates, version)
                if self._key and (earlier := await self._earlier_reply(self._key)):
                    return earlier
            if version.status == Status.DEPRECATED:
                self._headers["Deprecation"] = f"@{int(version.status_since.timestamp())}"
            checked = await self._verify(version)
            with call.stage("check_breaker"):
                degraded = await self._check_breaker(checked)
            if self._request.dry_run:
                return await self._dry_run(checked)
            if degraded:
                return await self._end_unqueued(degraded, recorded_copy(degraded, checked))
            return await self._accept(checked)
        except SkillwardError as refusal:
            return await self._refuse(refusal)

    async def _turn_away_or_make_room(self) -> dict[str, Any] | None:
        """Takes memory only for an input that is parsed, or a flood would leave none for the agent's other users."""
        runtime, request = self._runtime, self._request
        if throttled := await turn_away_unread(runtime, request, self._call, self._is_identified):
            return throttled
        self._memory, has_key = contextlib.AsyncExitStack(), bool(request.idempotency_key)
        room = runtime.received_inputs.holding(
            self._agent_id, request.body, settings.SLOT_WAIT_SECONDS, has_key=has_key
        )
        await self._memory.enter_async_context(room)
        return None

    async def _refuse(self, refusal: SkillwardError) -> dict[str, Any]:
        throttled = await throttle_refusal(self._runtime, self._request, self._call, refusal, self._is_identified)
        return throttled or await self._end_unqueued(refusal.as_body())

    def _claim_key(self) -> KeyClaim:
        return claim_for(self._agent_id, self._request, self._request.input(settings.LIMITS.nesting))

    def _claim_for_duplicates(self, version: VersionEntry) -> KeyClaim:
        given, _ = self._checks.read_input(version.manifest)
        return claim_for(self._agent_id, self._request, given, for_duplicates=True)

    async def _verify(self, version: VersionEntry) -> CheckedCall:
        try:
            checked = await self._checks.verify(version)
        except SkillwardError as refusal:
            reader_of(version.manifest.input_schema).explain_names(refusal)
            raise
        if self._key:
            given, _ = self._checks.read_input(version.manifest)
            await large_payloads.process(self._request.body, self._key.set_input, given)
        return checked

    def _repeats(self, earlier: LiveCall, key: KeyClaim, fingerprint: str) -> bool:
        """Returns whether the request is the earlier one, as it stands or as the earlier call's version reads it."""
        if key.matches(fingerprint, key.input):
            return True
        version = self._snapshot.version(earlier.skill_name, earlier.skill_version)
        with contextlib.suppress(SkillwardError):
            return version is not None and key.matches(fingerprint, self._checks.read_input(version.manifest)[0])
        return False

    async def _earlier_reply(self, key: KeyClaim) -> dict[str, Any] | None:
        with self._call.stage("check_idempotency"):
            if (found := await self._runtime.database.run(find_key_holder, key)) is None:
                return None
            holder, fingerprint = found
            if not await large_payloads.process(self._request.body, self._repeats, holder.call, key, fingerprint):
                raise key_mismatch(holder.call.id)
        if is_for_another_person(self._runtime.catalog.latest, holder.call, self._call):
            cause = msg("This Idempotency-Key was used in another context.")
            suggestion = msg("Send a new key for a new action, and a retry in the context of its first call.")
            raise SkillwardError(Code.IDEMPOTENCY_MISMATCH, cause, suggestion)
        self._has_joined = not self._request.idempotency_key
        if holder.outcome is not None:
            self._headers["Idempotent-Replayed"] = "true"
            return await stored_reply(self._runtime, self._identity, holder)
        cause = msg("The call with this Idempotency-Key has not ended.")
        suggestion = msg("Collect it with GET /calls/{id}?wait=30.", id=holder.call.id)
        error = SkillwardError(Code.IN_PROGRESS, cause, suggestion, retryable=True, retry_after=1)
        return holder.call.reply(await self._runtime.translate(holder.call.user_id, error.as_body()))

    async def _check_breaker(self, checked: CheckedCall) -> Outcome | None:
        """Returns a static fallback, or raises, if the circuit breaker is open. Returns None if the call goes on.

        The call also goes on if a trial is due, if it has a fallback skill, or if it must first be approved. So does
        one whose static fallback must pass rules that only a worker applies.
        """
        version, held = checked.version, self._checks.holding_rules
        if not is_stopped(version, self._call, checked.job.input) or version.manifest.execution.fallback_skill or held:
            return None
        if version.manifest.execution.fallback_strategy != "return_error" and self._needs_worker_for_rules(checked):
            return None
        if outcome := await static_fallback(self._runtime.database, self._call, checked):
            return outcome
        raise circuit_open(version)

    def _needs_worker_for_rules(self, checked: CheckedCall) -> bool:
        return bool(result_rules_of(self._runtime, checked)) or self._has_checkers(checked)

    def _has_checkers(self, checked: CheckedCall) -> bool:
        snapshot, agent = self._snapshot, self._call.agent_name
        return snapshot.has_rules_for_workers and any(
            covering_rules(snapshot, agent, checked.version, phase).has_checkers for phase in Phase.values
        )

    async def _dry_run(self, checked: CheckedCall) -> dict[str, Any]:
        await check_budgets(self._runtime, self._call, self._checks)
        if has_python_estimate(self._call, checked):
            self._checks.decisions = []  # A dry run must not wait for approval or charge a budget.
            return await self._accept(checked)
        return await self._end_unqueued(await dry_run_outcome(self._runtime, self._call, checked))

    async def _end_unqueued(self, outcome: Outcome, recorded: Outcome | None = None) -> dict[str, Any]:
        call = self._call
        call.end(outcome := await self._runtime.translate(call.user_id, outcome))
        payload = unqueued_payload(call, self._checks.redacted, outcome, recorded)
        await self._runtime.journal.write_or_time_out(insert_calls, (call, payload))
        return call.reply(outcome)

    def _runs_inline(self, checked: CheckedCall) -> bool:
        execution = checked.version.manifest.execution
        if not (settings.INLINE_READS and execution.speaks_http and execution.read_only) or self._request.respond_async:
            return False
        # Only a worker can run a call that needs a named queue, or a variable that this process lacks.
        wanted = needs_with_children(self._snapshot, checked.version)
        return self._runtime.workers.has_all(wanted) and not self._has_checkers(checked)

    def _worker_with_room(self, version: VersionEntry) -> ThisWorker | None:
        """Takes room in this process's worker, if that is the only worker and could start the call at once."""
        worker = self._runtime.workers.this
        # A call that needs a slot stays queued until it has one, so that it can be cancelled.
        if worker is None or settings.REDIS_URL or self._request.dry_run or limits_of(self._snapshot, version):
            return None
        return worker if worker.take_room(self._call.skill_name, version.number) else None

    async def _accept(self, checked: CheckedCall) -> dict[str, Any]:
        runtime, call, held = self._runtime, self._call, self._checks.holding_rules
        waits, inline = not (self._request.respond_async or held), self._runs_inline(checked)
        with call.stage("check_capacity"):
            await self._check_capacity(waits)
            for step in self._checks.step_versions:
                await runtime.workers.require_step_variables(needs_of(self._snapshot, step))
            if settings.REDIS_URL and not (held or inline):
                await self._check_queues(checked.version, waits)
        if held:
            add_holds(call, held)
        if not waits:
            state = CallState.AWAITING_APPROVAL if held else CallState.QUEUED
            if early_reply := await self._record_acceptance(checked, state):
                return early_reply
            if not held:
                runtime.queue.enqueue(call)
            return call.pending_reply()
        runtime.waiting.take(call.skill_name)
        try:
            if early_reply := await self._start(checked, inline):
                return early_reply
            stored = await runtime.waiters.result_of(call, self._request.wait_seconds or settings.WAIT_SECONDS)
        finally:
            runtime.waiting.free(call.skill_name)
        return stored.reply() if stored else await latest_reply(runtime, self._identity, call)

    async def _start(self, checked: CheckedCall, inline: bool) -> dict[str, Any] | None:
        """Accepts a call whose caller waits, and has it run. Returns a reply only if it may not have been accepted."""
        runtime, call = self._runtime, self._call
        worker = None if inline else self._worker_with_room(checked.version)
        try:
            # A call that will run in this process is stored as running, which saves the commit that would claim it.
            state = CallState.RUNNING if inline or worker else CallState.QUEUED
            if early_reply := await self._record_acceptance(checked, state):
                return early_reply
            run = partial(execute, runtime, call, checked.job, admitted=checked)
            if inline:
                runtime.leases.hold(call, run())
            elif worker:
                runtime.queue.enqueue_claimed(ClaimedCall(call, run))
                worker = None  # The worker frees the room when the call ends.
            else:
                runtime.queue.enqueue(call)
        finally:
            if worker:
                worker.free_room(call.skill_name)
        return None

    async def _check_capacity(self, waits: bool) -> None:
        runtime, name = self._runtime, self._call.skill_name
        if runtime.catalog.store_unavailable:
            raise unavailable(runtime.store.problem)
        if not await runtime.backlog.has_room(name):
            raise unavailable(msg("Too many calls to {name} are waiting to be run.", name=name))
        if waits and not runtime.waiting.has_room(name):
            raise unavailable(msg("Too many callers are waiting for {name}.", name=name))
        if runtime.stopping:
            raise unavailable(msg("This server is stopping."))

    async def _check_queues(self, version: VersionEntry, waits: bool) -> None:
        """Refuses a call that no worker would run. One that nobody waits for may still wait in the default queue."""
        for each in (version, *self._checks.step_versions):
            queue = needs_of(self._snapshot, each).queue or CALLS_QUEUE
            if waits or queue != CALLS_QUEUE:
                await self._runtime.workers.require_served(queue, each.manifest.name)

    async def _record_acceptance(self, checked: CheckedCall, state: CallState) -> dict[str, Any] | None:
        """Stores the call and returns None. If the call may not have been accepted, returns the reply to give."""
        runtime, call = self._runtime, self._call
        inputs = checked.job.input, self._checks.redacted
        payload = await large_payloads.process(self._request.body, accepted_payload, call, *inputs)
        call.state = state.value
        call.lease_until = approval_deadline() if state is CallState.AWAITING_APPROVAL else next_lease()
        call.note("accept", "ok")
        acceptance = Acceptance(call, payload, self._key, charges_for(call, self._checks.decisions, now()))
        accepted: bool | SkillwardError | None
        runtime.backlog.begin_adding(call.skill_name)
        try:
            accepted = await runtime.journal_for(payload).write_or_time_out(accept_calls, acceptance)
        except InDoubtError:
            accepted = await self._resolve_doubt(acceptance)
        finally:
            runtime.backlog.end_adding(call.skill_name)
        if accepted is None:
            return call.error_reply(_maybe_accepted(call))
        if accepted is True:
            return None
        call.audit_trail.pop()
        if isinstance(accepted, SkillwardError):
            call.note("check_budgets", "failed")
            raise accepted
        assert self._key
        self._key.lifetime = KEY_LIFETIME  # A duplicate took the key first. Use its outcome, even if it has ended.
        if earlier := await self._earlier_reply(self._key):
            return earlier
        raise unavailable(msg("Another call with this Idempotency-Key ended a moment ago, without running."))

    async def _resolve_doubt(self, acceptance: Acceptance) -> bool | SkillwardError | None:
        """Repeats a write whose commit is in doubt, since a 503 would promise that the call will never run."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(settings.LEASE_SECONDS):
                while True:
                    with contextlib.suppress(*DATABASE_UNAVAILABLE):
                        return await self._runtime.journal.write_or_time_out(accept_calls, acceptance)
                    await asyncio.sleep(0.25)
        return None


def _maybe_accepted(call: LiveCall) -> SkillwardError:
    return SkillwardError(
        Code.OUTCOME_UNKNOWN,
        msg("The database was lost while this call was being recorded. If it was recorded, it will run."),
        msg("Send it again only with the same Idempotency-Key, or once GET /calls/{id} answers 404.", id=call.id),
    )
