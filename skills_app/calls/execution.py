"""Runs a call that this process holds the lease of, falls back if need be, and records how it ended."""

from functools import partial

from skills_app.calls.attempts import Attempts, VersionFailedError
from skills_app.calls.checks import Checked
from skills_app.calls.failures import DATABASE_AWAY, LeaseLostError, patiently, unexpected
from skills_app.calls.fallbacks import Parent, fall_back
from skills_app.calls.live import Ending, LiveCall
from skills_app.calls.payloads import ended_payload
from skills_app.calls.records import Stored, finish_calls
from skills_app.calls.runtime import Runtime
from skills_app.calls.slots import Ticket, slot_deadline
from skills_app.calls.stand_ins import cache_key
from skills_app.errors import SkillwardError
from skills_app.runners.base import Job


async def execute(
    runtime: Runtime,
    call: LiveCall,
    job: Job,
    *,
    admitted: Checked | None = None,
    ticket: Ticket | None = None,
    parents: tuple[Parent, ...] = (),
) -> Ending | None:
    """None when the lease was lost."""
    try:
        try:
            ending = await _attempt(runtime, call, job, admitted, ticket or Ticket(slot_deadline()), parents)
        except VersionFailedError as failure:
            ending = await fall_back(runtime, (*parents, Parent(call, failure.checked)), failure.error, execute)
    except (LeaseLostError, *DATABASE_AWAY):
        return None
    except SkillwardError as error:
        ending = Ending.plain(error.as_body())
    except Exception as error:
        ending = Ending.plain(unexpected(error).as_body())
    for parent in parents:
        ending = parent.masked(ending)
    call.consumed_resources = job.sensitive.scrub(job.credentials.scrub(job.consumed_resources))
    return await record_ending(runtime, call, ending)


async def record_ending(runtime: Runtime, call: LiveCall, ending: Ending) -> Ending | None:
    call.note("record", "ok")
    call.end(ending.outcome)
    # The outcome exists only here, so it is worth waiting out an outage of the database.
    finished = (call, ended_payload(call, ending.outcome, ending.recorded))
    if not await patiently(partial(runtime.journal.write, finish_calls, finished)):
        return None
    runtime.waiters.ended(Stored(call, ending.outcome))
    return ending


async def _attempt(
    runtime: Runtime, call: LiveCall, job: Job, admitted: Checked | None, ticket: Ticket, parents: tuple[Parent, ...]
) -> Ending:
    attempts = Attempts(runtime, call, job, ticket, [parent.call for parent in parents])
    try:
        ending = await attempts.run(admitted)
    finally:
        # Before any fallback, which may need the same destination's slot.
        await runtime.slots.free(ticket)
    call.cache_key = cache_key(call, attempts.checked.version.manifest, job.input)
    return ending
