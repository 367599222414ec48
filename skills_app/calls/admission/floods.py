"""The replies to a caller that has had too many calls refused. Such a request gets no record.

A 429 tells its caller that the action was not sent. So a request that may repeat an accepted call never gets one here.
"""

from typing import Any

from skills_app.calls.live import LiveCall
from skills_app.calls.requests import CallRequest
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.idempotency import has_unfinished_duplicate, is_key_known
from skills_app.calls.throttle import Flood
from skills_app.errors import Code, SkillwardError
from skills_app.messages import joined, msg


async def turn_away_unread(
    runtime: Runtime, request: CallRequest, call: LiveCall, is_identified: bool
) -> dict[str, Any] | None:
    """Returns the reply to a large request from a caller with a flood of those, or None if it must be checked."""
    if (flood := runtime.throttle.flood_of_large_inputs(call)) is None:
        return None
    if await _may_be_a_retry(runtime, request, call, is_identified) or (
        request.joins_duplicate and await runtime.database.run(has_unfinished_duplicate, call)
    ):
        await flood.reads.wait()
        return None
    cause = msg("Too many large inputs from this agent or for this user have been refused, so this one was not read.")
    suggestion = msg("Correct what those were refused for, and wait before sending another. Small inputs still work.")
    error = SkillwardError(Code.THROTTLED, cause, suggestion, retryable=True, retry_after=flood.retry_after)
    return await _reply(runtime, call, flood, error)


async def throttle_refusal(
    runtime: Runtime, request: CallRequest, call: LiveCall, refusal: SkillwardError, is_identified: bool
) -> dict[str, Any] | None:
    """Counts a refusal. Returns the reply to give in its place, or None if it is to be recorded as usual."""
    # A 5xx is no fault of the caller's, and every call of an honest agent may get one.
    if refusal.status >= 500 or (flood := await runtime.throttle.count_refusal(call, len(request.body))) is None:
        return None
    if refusal.code is Code.IDEMPOTENCY_MISMATCH or await _may_be_a_retry(runtime, request, call, is_identified):
        return await _reply(runtime, call, flood, refusal)
    cause = msg(
        "Too many calls from this agent or for this user have been refused. This one was too, as {code}:",
        code=refusal.code.value,
    )
    error = SkillwardError(
        Code.THROTTLED,
        joined((cause, refusal.message)),
        joined((msg("Stop repeating calls that are refused."), refusal.suggestion)),
        details=refusal.details,
        retryable=refusal.retryable,
        retry_after=max(flood.retry_after, refusal.retry_after or 0),
    )
    return await _reply(runtime, call, flood, error)


async def _may_be_a_retry(runtime: Runtime, request: CallRequest, call: LiveCall, is_identified: bool) -> bool:
    if not request.idempotency_key or request.dry_run:
        return False
    return not is_identified or await runtime.database.run(is_key_known, call, request.idempotency_key)


async def _reply(runtime: Runtime, call: LiveCall, flood: Flood, error: SkillwardError) -> dict[str, Any]:
    await runtime.throttle.slow_down(flood, call)
    return call.reply(await runtime.translate(call.user_id, error.as_body()))
