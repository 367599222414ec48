from uuid import UUID

from skills_app.calls.live import LiveCall
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.records import StoredCall, end_unclaimed, read_calls
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import Call, CallState

UNSTARTED = (CallState.QUEUED, CallState.AWAITING_APPROVAL)


async def cancel(runtime: Runtime, call_id: UUID) -> StoredCall:
    """Cancels the call if it has not started. Returns the call as it is afterwards, cancelled or not."""
    stored = await runtime.database.run(cancel_if_unstarted, call_id)
    if stored.call.error_code == Code.CANCELLED:
        runtime.waiters.ended(stored)
    return stored


async def withdraw(runtime: Runtime, call_id: UUID) -> None:
    """Cancels the call if it has not started. If it is running on an MCP server, has its worker cancel it there."""
    if not (await cancel(runtime, call_id)).call.ended_at:
        await runtime.updates.cancel(str(call_id))


def cancelled_while_running() -> SkillwardError:
    cause = msg("The call was cancelled while it was running.")
    return SkillwardError(Code.CANCELLED, cause, msg("Call again if it is still wanted."))


def cancel_if_unstarted(call_id: UUID, reason: SkillwardError | None = None) -> StoredCall:
    call = read_calls([call_id])[call_id].call
    call.note("cancel", "ok")
    cause = msg("The call was cancelled before it started.")
    cancelled = reason or SkillwardError(Code.CANCELLED, cause, msg("Call again if it is still wanted."))
    unstarted = Call.objects.filter(state__in=UNSTARTED, attempt=call.attempt, sent_at=None)
    return end_unclaimed(call, cancelled.as_body(), unstarted) or read_calls([call_id])[call_id]


def input_erased() -> SkillwardError:
    cause = msg("The end user's data was erased before this call could end.")
    return SkillwardError(Code.CANCELLED, cause, msg("Do not call again for this user."))


def cannot_cancel(call: LiveCall) -> SkillwardError:
    suggestion = msg("Collect its outcome with GET /calls/{id}?wait=30.", id=call.id)
    if call.ended_at:
        return SkillwardError(Code.STALE, msg("The call has ended, so it cannot be cancelled."), suggestion)
    return SkillwardError(Code.IN_PROGRESS, msg("The call has started, so it cannot be cancelled."), suggestion)
