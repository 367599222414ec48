"""Records the outcome of a call that this process is running, or records that the call must wait."""

from functools import partial

from msgspec.structs import replace

from skills_app.calls.cancelling import input_erased
from skills_app.calls.errors import with_retry
from skills_app.calls.live import CallResult, LiveCall, QueuedCall
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.effects import with_effects
from skills_app.calls.storage.payloads import ended_payload
from skills_app.calls.storage.records import StoredCall, finish_calls
from skills_app.calls.storage.step_records import encrypted_output, finish_steps, park_calls, queue_again
from skills_app.infra import large_payloads


async def record_result(
    runtime: Runtime, call: LiveCall, result: CallResult, server_output: str = "", has_large_input: bool = False
) -> CallResult | None:
    """Stores the result and wakes the caller. Returns the result as stored, or None if the lease was lost."""
    if (outcome := result.outcome)["error"]:
        if call.sent_at:
            outcome = await with_retry(partial(runtime.database.run, with_effects, call.id, outcome))
        outcome = await runtime.translate(call.user_id, outcome)
        result = replace(result, outcome=outcome, recorded=outcome)
    call.note("record", "ok")
    call.end(result.outcome)
    # What a stdio server printed is for operators, so it goes in the record and not in the caller's reply.
    recorded = result.recorded | {"server_output": server_output} if server_output else result.recorded
    payload = await large_payloads.process(result.outcome, ended_payload, call, result.outcome, recorded)
    # SQLite writes the input again when the outcome is added to its row.
    journal = runtime.large_journal if has_large_input else runtime.journal_for(payload)
    if result.output:
        output = await large_payloads.process(result.output.real, encrypted_output, call, result.output)
        write = partial(journal.write, finish_steps, (call, payload, output))
    else:
        write = partial(journal.write, finish_calls, (call, payload))
    # The outcome exists only in this process's memory, so retry for as long as the database is unavailable.
    if not await with_retry(write):
        return None
    runtime.waiters.ended(StoredCall(call, result.outcome))
    return result


async def record_erased(runtime: Runtime, call: LiveCall) -> CallResult | None:
    return await record_result(runtime, call, CallResult.plain(input_erased().as_body()))


async def record_waiting(runtime: Runtime, call: LiveCall) -> None:
    if await with_retry(partial(runtime.journal.write, park_calls, call)):
        runtime.waiters.ended(StoredCall(call, None))


async def record_handover(runtime: Runtime, workflow: LiveCall, handed_over: dict[str, tuple[str, str]]) -> None:
    """Queues a workflow again, for a worker that can run its next step. The outermost workflow runs the nested ones."""
    workflow.note("hand_over", "ok")
    is_queued = await with_retry(partial(runtime.journal.write, queue_again, workflow))
    handed_over[str(workflow.id)] = next_step = next(iter(handed_over.values()))
    if is_queued and workflow.step is None:
        runtime.queue.enqueue_all([QueuedCall(str(workflow.id), *next_step, names_step=True)])
