"""Whatever is kept between calls belongs to one agent and one user. This says whose each kind of thing is.

An idempotency key's row has both in its unique constraint.
"""

from collections.abc import Sequence
from datetime import timedelta
from hashlib import sha256
from typing import Any

from django.db.models import Q, QuerySet

from policies.models import UserSource
from skills_app.calls.live import LiveCall, now
from skills_app.calls.snapshot.cache import read_consents
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.infra.encryption import first_key, sign
from skills_app.infra.ids import first_id_at
from skills_app.manifests.manifest import Execution
from skills_app.manifests.placement import bound_values
from skills_app.models import Call, CallKind, CallState
from skills_app.runners.base import SHARED_SESSION

# A default context never ends, so its history is that of the last day.
_DEFAULT_HISTORY = timedelta(hours=24)


def default_context(agent_id: int | None, user_id: str) -> str:
    """For a client that names no task. It goes to upstreams and logs, so it says nothing of the user."""
    return "mcp:" + sign("context", agent_id, user_id, key=first_key())[:32]


def has_default_context(call: LiveCall | Call) -> bool:
    return call.context_id.startswith("mcp:") and call.context_id == default_context(call.agent_id, call.user_id)


def own_calls_filter(user_source: str, user_id: str) -> dict[str, str]:
    """Which of its agent's calls a request for this user may collect, cancel or list, as a filter."""
    return {} if user_source == UserSource.HEADER and not user_id else {"user_id": user_id}


def calls_in_context(call: LiveCall | Call) -> QuerySet[Call]:
    """Its history: the calls that ran, gave a result, or still may. A refusal or a dry run told the agent nothing.

    A call that names no user counts for every user of its context, and sees theirs, so that leaving the user out is
    no way round a rule.
    """
    counted = Q(ran=True) | ~Q(state=CallState.FAILED)
    calls = Call.objects.filter(counted, context_id=call.context_id, agent_id=call.agent_id, kind=CallKind.CALL)
    if has_default_context(call):
        calls = calls.filter(id__gte=first_id_at(call.created_at - _DEFAULT_HISTORY))
    return calls.filter(user_id__in=(call.user_id, "")) if call.user_id else calls


def calls_in_task(call: LiveCall) -> QuerySet[Call]:
    """Those whose payloads it may be shown. With neither a user nor a context of its own, they could be anyone's."""
    if has_default_context(call) and not call.user_id:
        return Call.objects.none()
    return calls_in_context(call).filter(user_id=call.user_id)


def session_key(snapshot: Snapshot, call: LiveCall, execution: Execution) -> str:
    """Hashed, since it is kept in Redis. It changes when its user is erased. Empty for a method with no session."""
    if execution.method not in ("mcp", "python"):
        return ""
    if execution.session == "shared":
        return SHARED_SESSION
    context_id = call.context_id if execution.session == "context" or not call.user_id else ""
    owner = call.agent_id, call.user_id, context_id, snapshot.erasures.get(call.user_id)
    return sha256(repr(owner).encode()).hexdigest()


def sent_beside_input(snapshot: Snapshot, call: LiveCall, execution: Execution) -> Any:
    """All else that could make one call's result differ from another's. Each call's own id could not."""
    context = call.context() | {"call_id": ""}
    if execution.method in ("python", "workflow"):
        return context
    sources = bound_values({}, context)
    return [session_key(snapshot, call, execution), *map(sources.get, execution.context_sent)]


def is_another_visitors(snapshot: Snapshot, earlier: LiveCall, call: LiveCall) -> bool:
    """With no user, a skill that binds the context's id tells its visitors apart by that."""
    if call.user_id or earlier.context_id == call.context_id:
        return False
    version = snapshot.version(earlier.skill_name, earlier.skill_version)
    return version is not None and "context.context_id" in version.manifest.execution.context_sent


def consents_hold(consent_ids: Sequence[str]) -> bool:
    """What was given under a consent is given no more once that has been revoked, has expired or is erased."""
    consents = read_consents(*consent_ids) if consent_ids else []
    return sum(consent.state_at(now()) == "valid" for consent in consents) == len(consent_ids)
