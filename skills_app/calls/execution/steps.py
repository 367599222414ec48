"""Runs the child calls of a workflow or a Python skill, and adds what they did to the parent's record."""

import asyncio
from functools import partial
from typing import Any

from skills_app.calls.cancelling import input_erased
from skills_app.calls.checks.context import read_stored_context
from skills_app.calls.checks.identity import Identity, audience_for
from skills_app.calls.checks.pipeline import CallChecks, CheckedCall
from skills_app.calls.checks.workflow_steps import check_size, resolve_step
from skills_app.calls.errors import LeaseLostError, with_retry
from skills_app.calls.execution.children import ChildCall, ChildKind, Execute, Parent, Parents
from skills_app.calls.execution.recording import record_erased
from skills_app.calls.live import CallResult, LiveCall, Outcome, success
from skills_app.calls.results.masking import revealed_in
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.calls.storage.records import claim_calls
from skills_app.calls.storage.step_records import find_step
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import from_json
from skills_app.infra import large_payloads
from skills_app.infra.encryption import decrypt
from skills_app.manifests.steps import Step
from skills_app.messages import msg, shorten
from skills_app.models import CallState
from skills_app.runners.base import Job, ResultFlag, StepOutput, error_at_step
from skills_app.schemas.redaction import Secrets, leaf_texts

_POLL_SECONDS = 0.25


class StepCall(ChildCall):
    def __init__(self, runtime: Runtime, parents: Parents, step: Step, given: Any, execute: Execute) -> None:
        super().__init__(runtime, parents, step.skill, given, execute)
        self._step, self.call.step = step, step.number
        self.as_a_read = self.is_partial = False

    async def _resolve(self, checks: CallChecks) -> VersionEntry:
        version = await checks.resolve(partial(resolve_step, caller=self._parent_checked.version, step=self._step))
        if self.as_a_read and not version.manifest.execution.read_only:
            cause = msg("{version} writes, and was released while this call ran.", version=version.manifest)
            raise SkillwardError(Code.STALE, cause, msg("Call it again."))
        if self.is_partial and not version.manifest.execution.read_only:
            cause = msg("It writes, and its input comes from an incomplete result, such as one cut at max_rows.")
            suggestion = msg("Nothing was sent. Narrow the query, or do the work in parts.")
            raise SkillwardError(Code.TOO_LARGE, cause, suggestion)
        return version


def _masked_texts(result: CallResult) -> set[str]:
    return set(leaf_texts(result.real)).difference(leaf_texts(result.outcome["data"]))


class Steps:
    """Implements `Platform` for the Python runner and `StepMaker` for the workflow runner."""

    child_class = StepCall

    def __init__(
        self, runtime: Runtime, call: LiveCall, parents: Parents, execute: Execute, checked: CheckedCall
    ) -> None:
        self._runtime, self._call, self._checked, self._execute = runtime, call, checked, execute
        kind = ChildKind.STEP if checked.version.manifest.steps else ChildKind.DEPENDENCY
        self._parents = (*parents, Parent(call, checked, kind))
        self._dependency_calls = 0
        self.level = sum(parent.kind is not ChildKind.FALLBACK for parent in parents)
        self.any_step_ran = False

    async def skill_context(self) -> dict[str, Any]:
        return await with_retry(partial(read_stored_context, self._runtime, self._call))

    async def call_dependency(self, name: str, given: Any) -> tuple[Step, dict[str, Any]]:
        manifest, self._dependency_calls = self._checked.version.manifest, self._dependency_calls + 1
        ranges = [needed.get("version", "*") for needed in manifest.dependencies if needed["name"] == name]
        step = Step(self._dependency_calls, name if ranges else shorten(repr(name), 64), *ranges[:1])
        try:
            if not ranges:
                cause = msg("{caller} does not declare it as a dependency.", caller=manifest)
                raise SkillwardError(Code.FORBIDDEN, cause, msg("Its author must list it under dependencies."))
            self._count_call()
        except SkillwardError as refusal:
            return step, refusal.as_body()
        child = self.child_class(self._runtime, self._parents, step, given, self._execute)
        child.is_partial = ResultFlag.PARTIAL in self._checked.job.flags
        if (result := await child.start()) is None:
            raise LeaseLostError
        self._merge_child(step, child.call)
        self._checked.job.flags.update(result.flags)
        await large_payloads.process(result.real, self._merge_result, step, child.call, result.outcome)
        # The function gets the values that redaction masks, so those must be masked in this call's output too.
        masked = await large_payloads.process(result.real, _masked_texts, result)
        self._checked.job.withheld.add(*masked)
        self._checked.job.sensitive.add(*masked, *result.masked_texts)
        return step, result.outcome | {"data": result.real}

    async def only_reads(self, step: Step) -> bool:
        async def resolve() -> VersionEntry:
            snapshot, known = await self._runtime.catalog.current(), self._checked.identity
            identity = Identity(snapshot, known.caller, known.key_id)
            call = self._call
            audience = await audience_for(self._runtime, identity, call.user_id, call.context_id, step.skill)
            return resolve_step(snapshot, audience, self._checked.version, step)

        try:
            return (await with_retry(resolve)).manifest.execution.read_only
        except SkillwardError:
            return False  # The step is refused when its turn comes, unless it has already run.

    async def run_step(
        self, step: Step, given: Any, withheld: Secrets, *, as_a_read: bool, is_partial: bool
    ) -> StepOutput | None:
        try:
            self._count_call()
        except SkillwardError as refusal:
            self.note(step, "failed")
            raise error_at_step(step, refusal) from None
        child = self.child_class(self._runtime, self._parents, step, given, self._execute)
        child.withheld, child.as_a_read, child.is_partial = withheld, as_a_read, is_partial
        is_first_run = not (self._call.attempt or self._call.resumed_at)
        result = (await child.start() if is_first_run else None) or await self._resume(child, step)
        self._merge_child(step, child.call)
        if result is None:
            return None
        if result.outcome["error"]:
            raise error_at_step(step, SkillwardError.from_body(result.outcome), call_id=str(child.call.id))
        await large_payloads.process(result.real, self._merge_result, step, child.call, result.outcome)
        return result.output

    async def _resume(self, child: ChildCall, step: Step) -> CallResult | None:
        """Continues a step from the state in its record. Returns None if it awaits approval or another worker."""
        runtime, result = self._runtime, None
        while result is None:
            found = await with_retry(partial(runtime.database.run, find_step, self._call.id, step.number))
            if found is None:
                result = await child.start()
                continue
            stored, output = found
            child.call = call = stored.call
            if output:
                metadata = {"execution_metadata": (stored.outcome or {}).get("execution_metadata", {})}
                return CallResult(success(output.shown) | metadata, success(None), output=output)
            if stored.outcome is not None:
                return CallResult.plain(stored.outcome if call.error_code else input_erased().as_body())
            if call.state == CallState.AWAITING_APPROVAL:
                return None
            if await self._hands_over(child):
                return None
            if claimed := await with_retry(partial(runtime.journal.write, claim_calls, call.id)):
                child.call, encrypted = claimed
                if encrypted is None:
                    result = await record_erased(runtime, child.call)
                else:
                    result = await child.run(Job(from_json(decrypt(encrypted)), child.call.context(), Secrets()))
            else:
                await asyncio.sleep(_POLL_SECONDS)  # A lost worker's lease on the step has not run out yet.
        return result

    async def _hands_over(self, child: ChildCall) -> bool:
        """Returns whether the workflow must go to another worker for this step, and notes that if so."""
        call, handed_over = child.call, self._parents[0].checked.job.handed_over
        if str(call.id) not in handed_over:
            version = self._runtime.catalog.latest.version(call.skill_name, call.skill_version)
            if await with_retry(partial(child.is_for_another_worker, version)):
                handed_over[str(call.id)] = call.skill_name, call.skill_version
        return str(call.id) in handed_over

    def _count_call(self) -> None:
        outermost = self._parents[0].checked.job
        outermost.calls_made += 1
        check_size(self.level + 1, outermost.calls_made)

    def _merge_child(self, step: Step, child: LiveCall) -> None:
        call = self._call
        self.any_step_ran |= child.ran
        self._checked.job.consume(child.consumed_resources)
        if child.skill_version:
            call.retention_seconds = min(call.retention_seconds, child.retention_seconds)
        if child.fallback and not child.error_code:
            call.fallback = {"strategy": "step", "skill_name": child.skill_name, "call_id": str(child.id)}
        self.note(step, ("failed" if child.error_code else "ok") if child.ended_at else "waiting", child)

    def _merge_result(self, step: Step, child: LiveCall, outcome: Outcome) -> None:
        job, mismatches = self._checked.job, outcome.get("execution_metadata", {}).get("output_mismatch", ())
        job.step_mismatches += [each | {"step": step.number, "skill": step.skill} for each in mismatches]
        if masked := outcome.get("execution_metadata", {}).get("masked"):
            job.step_masks.append(masked)
        # Only a schema can reveal a value: the step's own, or that of a skill which ran for it.
        version = self._runtime.catalog.latest.version(child.skill_name, child.skill_version)
        schema = version and version.manifest.output_schema
        if (
            child.fallback
            or (version and version.manifest.calls_others)
            or (schema and "x-sensitive" in schema.keywords)
        ):
            job.revealed |= revealed_in(outcome["data"])

    def note(self, step: Step, status: str, child: LiveCall | None = None) -> None:
        trail, name = self._call.audit_trail, str(step)
        if self._parents[-1].kind is ChildKind.STEP:  # A resumed workflow notes its steps a second time.
            trail[:] = [stage for stage in trail if stage["step"] != name]
        self._call.note(name, status)
        if child:
            began = max(round((child.released_at - self._call.created_at).total_seconds() * 1000), 0)
            trail[-1] |= {"duration_ms": child.duration_ms or 0, "start_ms": began, "call_id": str(child.id)}
