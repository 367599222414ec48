"""Runs a call whose lease this process holds, falls back if necessary, and records the outcome."""

from functools import partial

from msgspec.structs import replace

from skills_app.calls.checks.pipeline import CheckedCall
from skills_app.calls.errors import DATABASE_UNAVAILABLE, LeaseLostError, log_unexpected
from skills_app.calls.execution.attempts import Attempts, VersionFailedError
from skills_app.calls.execution.children import ChildKind, Parent, Parents, replaced_calls
from skills_app.calls.execution.dry_runs import run_python_estimate
from skills_app.calls.execution.fallbacks import fall_back
from skills_app.calls.execution.results import record_handover, record_result, record_waiting
from skills_app.calls.execution.static_fallbacks import cache_key
from skills_app.calls.execution.steps import Steps
from skills_app.calls.live import CallResult, LiveCall
from skills_app.calls.queue.slots import Permit, slot_deadline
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
    try:
        try:
            result = await _attempt(runtime, call, job, admitted, permit or Permit(slot_deadline()), parents)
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
    if parents and parents[-1].kind is ChildKind.STEP and not result.outcome["error"]:
        real, shown = result.real, result.outcome["data"]
        sensitive, without_gaps = sorted(job.sensitive.values), job.credentials.scrub(job.without_gaps)
        result = replace(result, output=StepOutput(real, shown, sensitive, result.flags, without_gaps))
    call.consumed_resources = job.sensitive.scrub(job.credentials.scrub(job.consumed_resources))
    return await record_result(runtime, call, result, job.server_output, large_payloads.is_large(job.input))


async def _attempt(
    runtime: Runtime, call: LiveCall, job: Job, admitted: CheckedCall | None, permit: Permit, parents: Parents
) -> CallResult:
    if call.kind == CallKind.DRY_RUN:
        return await run_python_estimate(runtime, call, job)
    attempts = Attempts(runtime, call, job, permit, parents)
    try:
        result = await attempts.run(admitted, partial(Steps, runtime, call, parents, execute))
    finally:
        # Free the slots before any fallback runs, since the fallback may need a slot of the same destination.
        await runtime.slots.free(permit)
    call.cache_key = cache_key(call, attempts.checked)
    return result
