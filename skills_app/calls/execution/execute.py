"""Runs a call whose lease this process holds, falls back if necessary, and records the outcome."""

from functools import partial

from msgspec.structs import replace

from skills_app.calls.checks.pipeline import CheckedCall
from skills_app.calls.errors import DATABASE_UNAVAILABLE, LeaseLostError, log_unexpected
from skills_app.calls.execution.attempts import Attempts, VersionFailedError
from skills_app.calls.execution.children import ChildKind, Parent, Parents, replaced_calls
from skills_app.calls.execution.dry_runs import run_python_estimate
from skills_app.calls.execution.fallbacks import fall_back
from skills_app.calls.execution.recording import record_handover, record_result, record_waiting
from skills_app.calls.execution.shadow_copies import copy_for_shadow
from skills_app.calls.execution.static_fallbacks import cache_key
from skills_app.calls.execution.steps import Steps
from skills_app.calls.live import CallResult, LiveCall
from skills_app.calls.queue.slots import Permit, slot_deadline
from skills_app.calls.results.enforcing import apply_result_rules, masked_for_parents
from skills_app.calls.runtime import Runtime
from skills_app.errors import SkillwardError
from skills_app.infra import large_payloads
from skills_app.models import CallKind
from skills_app.runners.base import Job, MustWaitError, StepOutput


async def execute(
    runtime: Runtime,
    call: LiveCall,
    job: Job,
    *,
    admitted: CheckedCall | None = None,
    permit: Permit | None = None,
    parents: Parents = (),
) -> CallResult | None:
    """Returns the call's result, or None if the lease was lost, or it waits for approval or for another worker."""
    attempts = Attempts(runtime, call, job, permit or Permit(slot_deadline()), parents)
    try:
        try:
            if call.kind == CallKind.DRY_RUN:
                result = await run_python_estimate(runtime, call, job)
            else:
                result = await attempts.run(admitted, partial(Steps, runtime, call, parents, execute))
                call.cache_key = cache_key(call, attempts.checked)
        except VersionFailedError as failure:
            parent = Parent(call, failure.checked, ChildKind.FALLBACK)
            result = await fall_back(runtime, (*parents, parent), failure.error, execute)
    except (LeaseLostError, *DATABASE_UNAVAILABLE):
        return None
    except MustWaitError:
        if handed_over := (parents[0].checked.job if parents else job).handed_over:
            await record_handover(runtime, call, handed_over)
        else:
            await record_waiting(runtime, call)
        return None
    except SkillwardError as error:
        result = CallResult.plain(runtime.workers.naming_this_worker(error).as_body())
    except Exception as error:
        result = CallResult.plain(log_unexpected(error).as_body())
    for parent in replaced_calls(parents):
        result = await large_payloads.process(result.outcome, parent.masked, result)
    result, stored = await finished_results(runtime, call, job, attempts, parents, result)
    call.consumed_resources = job.sensitive.scrub(job.credentials.scrub(job.consumed_resources))
    recorded = await record_result(runtime, call, stored, job.server_output, large_payloads.is_large(job.input))
    if recorded and runtime.catalog.latest.has_shadows and not parents and attempts.can_be_shadowed:
        copy_for_shadow(runtime, call, attempts.checked, recorded)
    if recorded is None or not parents or result.outcome["error"]:
        return recorded
    return replace(recorded, outcome=result.outcome, recorded=result.recorded)


async def finished_results(
    runtime: Runtime, call: LiveCall, job: Job, attempts: Attempts, parents: Parents, result: CallResult
) -> tuple[CallResult, CallResult]:
    """Returns the result for the caller, which may be a parent call, and the one to store, with a step's output."""
    stored = result
    if runtime.catalog.latest.has_rules_for_workers and call.has_run_or_tried and hasattr(attempts, "checked"):
        result, stored = await _under_rules(runtime, call, attempts.checked, parents, result)
    if parents and parents[-1].kind is ChildKind.STEP and not result.outcome["error"]:
        sensitive, without_gaps = sorted(job.sensitive.values), job.credentials.scrub(job.without_gaps)
        facts = sensitive, result.flags, without_gaps, sorted(result.masked_texts), sorted(stored.masked_texts)
        stored = replace(stored, output=StepOutput(result.real, result.outcome["data"], *facts))
    return result, stored


async def _under_rules(
    runtime: Runtime, call: LiveCall, checked: CheckedCall, parents: Parents, result: CallResult
) -> tuple[CallResult, CallResult]:
    job, is_dependency = checked.job, bool(parents) and parents[-1].kind is ChildKind.DEPENDENCY
    if is_dependency and "masked" in result.outcome.get("execution_metadata", {}):
        # Its steps or its fallback were masked. A Python skill must not get their values through this call.
        result = replace(result, real=result.outcome["data"])
    if job.server_output and result.outcome["error"]:
        result = CallResult.plain(result.outcome | {"server_output": job.server_output})
    result = await apply_result_rules(runtime, call, checked, result, masks_real=is_dependency)
    stored = await masked_for_parents(runtime, call, [(parent.call, parent.checked) for parent in parents], result)
    job.server_output = stored.outcome.pop("server_output", "")
    return result, stored
