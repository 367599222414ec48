"""Records how a call that this process holds has ended, or that it waits."""

from dataclasses import replace
from functools import partial

from skills_app.calls.cancelling import input_erased
from skills_app.calls.errors import with_retry
from skills_app.calls.live import CallResult, LiveCall
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.effects import with_effects
from skills_app.calls.storage.payloads import ended_payload
from skills_app.calls.storage.records import StoredCall, finish_calls
from skills_app.calls.storage.step_records import encrypted_output, finish_steps, park_calls


async def record_result(runtime: Runtime, call: LiveCall, ending: CallResult) -> CallResult | None:
    """None when the lease was lost."""
    if (outcome := ending.outcome)["error"]:
        if call.sent_at:
            outcome = await with_retry(partial(runtime.database.run, with_effects, call.id, outcome))
        outcome = await runtime.for_user(call.user_id, outcome)
        ending = replace(ending, outcome=outcome, recorded=outcome)
    call.note("record", "ok")
    call.end(ending.outcome)
    payload = ended_payload(call, ending.outcome, ending.recorded)
    if ending.output:
        write = partial(runtime.journal.write, finish_steps, (call, payload, encrypted_output(call, ending.output)))
    else:
        write = partial(runtime.journal.write, finish_calls, (call, payload))
    # The outcome exists only here, so it is worth waiting out an outage of the database.
    if not await with_retry(write):
        return None
    runtime.waiters.ended(StoredCall(call, ending.outcome))
    return ending


async def record_erased(runtime: Runtime, call: LiveCall) -> CallResult | None:
    return await record_result(runtime, call, CallResult.plain(input_erased().as_body()))


async def record_waiting(runtime: Runtime, call: LiveCall) -> None:
    if await with_retry(partial(runtime.journal.write, park_calls, call)):
        runtime.waiters.ended(StoredCall(call, None))
