"""The last checks of a dry run, and the example and estimate that it answers with."""

from functools import partial
from typing import Any

from policies.rules import Verdict
from skills_app.calls.breakers import circuit_open
from skills_app.calls.checks.pipeline import CallChecks, CheckedCall, check_again, destination_access
from skills_app.calls.checks.read_only_services import ReadOnlySkillServices
from skills_app.calls.checks.workflow_steps import resolve_step
from skills_app.calls.errors import with_retry
from skills_app.calls.live import CallResult, LiveCall, Outcome, now, success
from skills_app.calls.requests import CallRequest, new_call
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.calls.storage.budgets import charges_for, judge_charges, read_spent
from skills_app.calls.storage.records import estimate
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.manifests.composition import has_own_example, workflow_result
from skills_app.manifests.steps import Step
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, Job, error_at_step, recordable_amounts
from skills_app.runners.python.runner import PythonRunner
from skills_app.runners.targets import MissingVariableError, resolve_execution
from skills_app.runners.workflow import step_input
from skills_app.schemas.redaction import Secrets, redact

# A step may fail with these only because its input came from an earlier step's example, not from real output.
_EXAMPLE_INPUT_ERRORS = (Code.VALIDATION_FAILED, Code.OUTPUT_INVALID)


async def check_budgets(runtime: Runtime, call: LiveCall, checks: CallChecks) -> None:
    if charges := charges_for(call, checks.decisions, now()):
        with call.stage("check_budgets"):
            if refusal := judge_charges(call, charges, await runtime.database.run(read_spent, charges)):
                raise refusal


async def dry_run_outcome(runtime: Runtime, call: LiveCall, checked: CheckedCall) -> Outcome:
    manifest, dry_run = checked.version.manifest, _WorkflowDryRun(runtime)
    with call.stage("dry_run"):
        example = await dry_run.example(call, checked)
        expected = await runtime.database.run(estimate, manifest.name, manifest.version)
    return success(example) | {"execution_metadata": {"estimate": expected, "needs_approval": dry_run.needs_approval}}


class _WorkflowDryRun:
    """Checks a workflow's steps, giving each the example outputs of the earlier steps. No step is recorded."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.needs_approval = runtime, False

    async def example(self, call: LiveCall, checked: CheckedCall) -> Any:
        manifest, given, outputs = checked.version.manifest, checked.job.input, dict[str, Any]()
        self.needs_approval |= Verdict.HELD in call.rules.values()
        for step in manifest.steps:
            try:
                with call.stage(str(step)):
                    outputs[step.key] = await self._step(call, checked, step, outputs)
            except SkillwardError as error:
                raise error_at_step(step, error) from None
        if has_own_example(manifest):
            example = manifest.example_output(given)
        else:
            example = workflow_result(manifest, given, outputs)
        scrubbed = checked.job.sensitive.scrub(example) if manifest.steps else example
        return redact(scrubbed, manifest.output_schema, Secrets(), for_caller=True)

    async def _step(self, parent: LiveCall, workflow: CheckedCall, step: Step, outputs: dict[str, Any]) -> Any:
        request = CallRequest(step.skill, None, b"", parent.context_id, parent.user_id, dry_run=True)
        call = new_call(request)
        checks = CallChecks(self._runtime, workflow.identity, request, call, Secrets(workflow.job.sensitive.values))
        version = await checks.resolve(partial(resolve_step, caller=workflow.version, step=step))
        if version.breaker.blocks_at(now()) and version.manifest.execution.fallback_strategy == "return_error":
            raise circuit_open(version)
        await checks.inherit_user(parent)
        try:
            request.body = to_json(step_input(workflow.version.manifest, step, workflow.job.input, outputs)).encode()
            checked = await checks.verify(version)
        except SkillwardError as error:
            if step.reads and error.code in _EXAMPLE_INPUT_ERRORS:
                request.body = to_json(version.manifest.example_input()).encode()
                return await self._with_example_input(call, checks, version)
            raise
        await check_budgets(self._runtime, call, checks)
        return await self.example(call, checked)

    async def _with_example_input(self, call: LiveCall, checks: CallChecks, version: VersionEntry) -> Any:
        try:
            return await self.example(call, await checks.verify(version))
        except SkillwardError as error:
            if error.code not in _EXAMPLE_INPUT_ERRORS:
                raise
            example = version.manifest.example_output(None)
            return redact(example, version.manifest.output_schema, Secrets(), for_caller=True)


def has_python_estimate(call: LiveCall, checked: CheckedCall) -> bool:
    """Returns whether a worker must run the skill's estimate function. That needs the same access as a real call."""
    execution, identity = checked.version.manifest.execution, checked.identity
    if not (execution.method == "python" and execution.estimate):
        return False
    try:
        resolve_execution(execution, destination_access(identity.snapshot, identity.caller, checked.version, call))
    except MissingVariableError:
        return True  # The checks have found that a worker may have it.
    except SkillwardError:
        return False
    return True


async def run_python_estimate(runtime: Runtime, call: LiveCall, job: Job) -> CallResult:
    snapshot = await with_retry(runtime.catalog.current)
    checked = await with_retry(partial(check_again, runtime, snapshot, call, job))
    assert isinstance(checked.runner, PythonRunner)
    job.skill_services = ReadOnlySkillServices(runtime, call)
    try:
        with call.stage("estimate"):
            reported = await checked.runner.estimate(runtime.pools)
    except AttemptError as failure:
        raise failure.error from None
    if not isinstance(reported, dict) or not reported.keys() <= {"duration_ms", "consumed_resources"}:
        cause = msg("Its estimate is not an object of duration_ms and consumed_resources.")
        raise SkillwardError(Code.OUTPUT_INVALID, cause, msg("Its author must correct its code."))
    outcome = await with_retry(partial(dry_run_outcome, runtime, call, checked))
    expected = outcome["execution_metadata"]["estimate"]
    expected |= recordable_amounts({"duration_ms": reported.get("duration_ms")})
    expected["consumed_resources"] |= recordable_amounts(reported.get("consumed_resources"))
    job.consumed_resources.clear()
    return CallResult.plain(outcome)
