"""An agent comes back for a call that it made."""

from uuid import UUID

from skills_app.calls.admission import latest_reply
from skills_app.calls.intake import Answer, Identity
from skills_app.calls.records import Stored, read_calls
from skills_app.calls.runtime import Runtime
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg


def _as_id(text: str) -> UUID:
    """What is no id at all reads as one that no call has."""
    try:
        return UUID(text)
    except ValueError:
        return UUID(int=0)


async def own_call(runtime: Runtime, identity: Identity, call_id: str) -> Stored:
    stored = (await runtime.database.run(read_calls, [_as_id(call_id)])).get(_as_id(call_id))
    if stored is None or stored.call.agent_id != identity.caller.id:
        cause = msg("You made no call with that id.")
        raise SkillwardError(Code.NOT_FOUND, cause, msg("Use the call_id from the reply to your call."))
    return stored


async def collect(runtime: Runtime, identity: Identity, call_id: str, seconds: float) -> Answer:
    with runtime.waiters.expecting(_as_id(call_id), seconds) as ended:
        stored = await own_call(runtime, identity, call_id)
        if stored.outcome is not None or not seconds:
            return Answer(stored.reply())
        if not runtime.waiting.has_room(stored.call.skill_name):
            return Answer(stored.reply(), {"Retry-After": "1"})
        with runtime.waiting.holding(stored.call.skill_name):
            await ended
    return Answer(await latest_reply(runtime, stored.call))
