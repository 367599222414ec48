"""Lets an agent fetch, or wait for, the outcome of a call that it made earlier."""

import contextlib
from typing import Any
from uuid import UUID

from django.db import Error as DatabaseError

from skills_app.audit.archive import may_be_archived
from skills_app.calls.checks.identity import Identity
from skills_app.calls.errors import user_inactive
from skills_app.calls.live import LiveCall
from skills_app.calls.ownership import consents_valid, own_calls_filter
from skills_app.calls.requests import CallResponse
from skills_app.calls.results.stored_results import under_current_rules
from skills_app.calls.runtime import Runtime
from skills_app.calls.storage.records import StoredCall
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg

# These errors contain no upstream data, and the agent must always be able to see them.
_NEVER_WITHHELD = (Code.OUTCOME_UNKNOWN, Code.RESULT_EXPIRED, Code.RESULT_WITHHELD)


def as_call_id(text: str) -> UUID:
    """Parses a call's id. Text that is not a UUID gives an id that no call has."""
    try:
        return UUID(text)
    except ValueError:
        return UUID(int=0)


async def own_call(runtime: Runtime, identity: Identity, user_id: str, call_id: str) -> StoredCall:
    stored = await runtime.waiters.read(as_call_id(call_id))
    if stored is None and await runtime.database.run(may_be_archived, call_id) is not None:
        cause = msg("The calls of that time have been archived, and their results are no longer kept.")
        suggestion = msg("Make a new call only if it is safe for the work to be done again.")
        raise SkillwardError(Code.RESULT_EXPIRED, cause, suggestion)
    own = {"agent_id": identity.caller.id, **own_calls_filter(identity.caller.user_source, user_id)}
    if stored is None or stored.call.columns(*own) != own:
        cause = msg("You made no call with that id for this user.")
        suggestion = msg("Use the call_id from the reply to your call, and name its user as that call did.")
        raise SkillwardError(Code.NOT_FOUND, cause, suggestion)
    return stored


async def collect(runtime: Runtime, identity: Identity, user_id: str, call_id: str, seconds: float) -> CallResponse:
    with runtime.waiters.expecting(as_call_id(call_id), seconds) as ended:
        stored = await own_call(runtime, identity, user_id, call_id)
        if stored.outcome is not None or not seconds:
            return CallResponse(await stored_reply(runtime, identity, stored))
        if not runtime.waiting.has_room(stored.call.skill_name):
            return CallResponse(stored.reply(), {"Retry-After": "1"})
        with runtime.waiting.holding(stored.call.skill_name):
            await ended
    return CallResponse(await latest_reply(runtime, identity, stored.call))


async def latest_reply(runtime: Runtime, identity: Identity, call: LiveCall) -> dict[str, Any]:
    """Returns an accepted call's reply. A database error gives 202, since an error would invite a second call."""
    if not runtime.catalog.database_unavailable:
        with contextlib.suppress(DatabaseError):
            if stored := await runtime.waiters.read(call.id):
                return await stored_reply(runtime, identity, stored)
    return call.pending_reply()


async def stored_reply(runtime: Runtime, identity: Identity, stored: StoredCall) -> dict[str, Any]:
    """Returns the stored reply, or a refusal if the end user was deactivated or the consent is not valid any more."""
    call, outcome = stored.call, stored.outcome
    if outcome is None:
        return stored.reply()
    if refusal := await _access_lost(runtime, call, outcome["error"]):
        return call.reply(await runtime.translate(call.user_id, refusal.as_body()))
    return call.reply(await under_current_rules(runtime, identity, call, outcome))


async def _access_lost(runtime: Runtime, call: LiveCall, error: dict[str, Any] | None) -> SkillwardError | None:
    if not call.user_id or (error and (not call.ran or error["code"] in _NEVER_WITHHELD)):
        return None
    if runtime.catalog.latest.is_deactivated(call.user_id):
        return user_inactive()
    if not call.consent_ids or await runtime.database.run(consents_valid, call.consent_ids):
        return None
    cause = msg("The call was made, but its consent has since been revoked or has expired, so its result is withheld.")
    suggestion = msg("Do not repeat a write: it may have taken effect. A new call needs a new consent.")
    return SkillwardError(Code.CONSENT_REQUIRED, cause, suggestion)
