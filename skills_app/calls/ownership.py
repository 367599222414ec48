"""Decides which agent and end user own each thing that is kept between calls, such as history and sessions.

An idempotency key's owner is also enforced by its table, whose unique constraint has the agent and the user.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

from django.db.models import Q, QuerySet

from policies.models import UserSource
from skills_app.calls.live import SHADOW, LiveCall, now
from skills_app.calls.snapshot.cache import read_consents
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.infra.encryption import original_secret_key, sign
from skills_app.infra.sessions import SHADOW_SESSION
from skills_app.manifests.bindings import bound_values
from skills_app.manifests.manifest import Execution
from skills_app.models import ArchivedHistory, Call, CallKind, CallState
from skills_app.models.calls import EARLIEST
from skills_app.runners.base import SHARED_SESSION

# A default context never ends, so only its last day counts as its history.
DEFAULT_HISTORY = timedelta(hours=24)
# The calls that ran, gave a result, or still may. Refusals and dry runs are left out.
IN_HISTORY = Q(kind=CallKind.CALL) & (Q(ran=True) | ~Q(state=CallState.FAILED))


def default_context(agent_id: int | None, user_id: str) -> str:
    """Returns a context id for a client that sends none. It is hashed, since upstreams and logs see it."""
    return "mcp:" + sign("context", agent_id, user_id, key=original_secret_key())[:32]


def is_default_context(context_id: str, agent_id: int | None, user_id: str) -> bool:
    return context_id.startswith("mcp:") and context_id == default_context(agent_id, user_id)


def has_default_context(call: LiveCall | Call) -> bool:
    return is_default_context(call.context_id, call.agent_id, call.user_id)


def own_calls_filter(user_source: str, user_id: str) -> dict[str, str]:
    """Returns the filter that limits which of an agent's calls a request for this user may collect, cancel or list."""
    return {} if user_source == UserSource.HEADER and not user_id else {"user_id": user_id}


def own_context(call: LiveCall | Call) -> tuple[QuerySet[Call], QuerySet[Call]]:
    """Returns the records of the same agent's calls in the same context: those with no user, and those with one.

    A call with no user counts in every user's history and sees every user's calls. Otherwise an agent could avoid a
    rule by leaving the user out. The two are kept apart because PostgreSQL would search the index for neither.
    """
    calls = Call.objects.filter(context_id=call.context_id, agent_id=call.agent_id)
    return calls.filter(user_id=""), calls.filter(Q(user_id=call.user_id) if call.user_id else Q(user_id__gt=""))


def history_start(call: LiveCall | Call) -> datetime:
    """Returns the time before which an ended call is not in this call's history. It moves once a minute."""
    if has_default_context(call):
        return (call.created_at - DEFAULT_HISTORY).replace(second=0, microsecond=0)
    return EARLIEST


def calls_in_context(call: LiveCall | Call) -> QuerySet[Call]:
    """Returns the calls in this call's history."""
    without_user, with_user = own_context(call)
    return (without_user | with_user).filter(IN_HISTORY, Q(ended_at=None) | Q(ended_at__gte=history_start(call)))


def archived_in_context(call: LiveCall) -> QuerySet[ArchivedHistory]:
    """Returns what is kept of the calls in this call's history that have left the database."""
    rows = ArchivedHistory.objects.filter(context_id=call.context_id, agent_id=call.agent_id or 0)
    return rows.filter(user_id__in=(call.user_id, "")) if call.user_id else rows


def ended_in_task(call: LiveCall) -> QuerySet[Call]:
    """Returns the ended calls whose payloads `call` may see. A call with no user and a default context sees none."""
    if has_default_context(call) and not call.user_id:
        return Call.objects.none()
    own = Call.objects.filter(context_id=call.context_id, agent_id=call.agent_id, user_id=call.user_id)
    return own.filter(IN_HISTORY, ended_at__gte=history_start(call))


def session_key(snapshot: Snapshot, call: LiveCall, execution: Execution) -> str:
    """Returns the key of the call's MCP or Python session. It is hashed for Redis, and erasing the user changes it."""
    if execution.method not in ("mcp", "python"):
        return ""
    if execution.session == "shared":
        return SHARED_SESSION
    context_id = call.context_id if execution.session == "context" or not call.user_id else ""
    owner = call.agent_id, call.user_id, context_id, snapshot.erasures.get(call.user_id)
    key = sha256(repr(owner).encode()).hexdigest()
    return SHADOW_SESSION + key if call.kind == SHADOW else key


def context_sent_upstream(snapshot: Snapshot, call: LiveCall, execution: Execution, context: dict[str, Any]) -> Any:
    """Returns everything besides the input that could change the result. The call's id is left out, as it cannot."""
    context = context | {"call_id": ""}
    if execution.method in ("python", "workflow"):
        return context
    sources = bound_values({}, context)
    return [session_key(snapshot, call, execution), *map(sources.get, execution.context_sent)]


def is_for_another_person(snapshot: Snapshot, earlier: LiveCall, call: LiveCall) -> bool:
    """Returns whether two calls with no user are for different people, whom the skill tells apart by context id."""
    if call.user_id or earlier.context_id == call.context_id:
        return False
    version = snapshot.version(earlier.skill_name, earlier.skill_version)
    return version is not None and "context.context_id" in version.manifest.execution.context_sent


def consents_valid(consent_ids: Sequence[str]) -> bool:
    """Returns whether all the consents are still valid. If not, results obtained under them must not be given again."""
    consents = read_consents(*consent_ids) if consent_ids else []
    return sum(consent.state_at(now()) == "valid" for consent in consents) == len(consent_ids)
