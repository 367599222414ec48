"""A request for a call, whatever transport brought it, and who made it."""

import re
from dataclasses import dataclass, field
from typing import Any

from policies.keys import hash_key
from skills_app.calls.consents import Consents, UnprovenUserError, consent_required
from skills_app.calls.failures import unauthenticated, user_inactive
from skills_app.calls.live import LiveCall, now
from skills_app.calls.recall import read_profile, recall
from skills_app.calls.routing import Audience
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot import Caller, KeyEntry, Snapshot
from skills_app.calls.tracing import trace_to_store
from skills_app.contracts.traces import Trace
from skills_app.errors import SkillwardError
from skills_app.models import CallKind

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


@dataclass
class CallRequest:
    name: str
    version: str | None
    body: bytes = b"{}"
    context_id: str = ""
    user_id: str = ""
    consent_token: str = field(default="", repr=False)
    dry_run: bool = False
    respond_async: bool = False
    idempotency_key: str = ""
    trace: Trace | None = None
    wait_seconds: int | None = None
    # For clients that cannot send a key: a write joins an identical one of its context that has not ended.
    joins_twin: bool = False
    # When there are any, a version that has none of them is not found.
    tags: frozenset[str] = frozenset()
    # What the transport found wrong with the request. It is recorded like any other refusal.
    malformed: SkillwardError | None = None


@dataclass
class Answer:
    reply: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)
    # True when it is about an identical call that was under way, and no new one was made.
    has_joined: bool = False


@dataclass(frozen=True)
class Identity:
    snapshot: Snapshot
    caller: Caller
    # None for a person signed in to the admin.
    key_id: int | None


async def authenticate(runtime: Runtime, key: str, snapshot: Snapshot | None = None) -> Identity:
    if not key:
        raise unauthenticated()
    snapshot, hashed = snapshot or await runtime.catalog.current(), hash_key(key)
    if hashed not in snapshot.keys_by_hash:
        snapshot = await runtime.catalog.reread()  # A key made on the host a moment ago works at once.
    entry: KeyEntry | None = snapshot.keys_by_hash.get(hashed)
    if entry is None or not entry.is_valid_at(now()):
        raise unauthenticated()
    return Identity(snapshot, entry.caller, entry.id)


async def audience_for(
    runtime: Runtime, identity: Identity, user_id: str, context_id: str, name: str | None = None
) -> Audience:
    """Reads the end user only when a staging version makes it matter."""
    skills = identity.snapshot.skills
    staged = identity.snapshot.has_staging if name is None else name in skills and bool(skills[name].staging)
    matters = staged and bool(user_id)
    internal = matters and (await recall(runtime.database, identity.snapshot, read_profile, user_id))["internal"]
    return Audience(identity.caller, user_id, internal, context_id)


def consents_of(runtime: Runtime, identity: Identity) -> Consents:
    return Consents(runtime.database, identity.snapshot, identity.caller)


def require_active(snapshot: Snapshot, user_id: str) -> None:
    if user_id in snapshot.inactive_users:
        raise user_inactive()


async def user_for_reading(runtime: Runtime, identity: Identity, named: str, token: str) -> str:
    """Whom a request that makes no call is for, by the same rules as a call."""
    consents = consents_of(runtime, identity)
    try:
        user_id, permits = await consents.identify(named, token)
    except UnprovenUserError as error:
        raise consent_required(str(error), identity.caller.name, ()) from None
    require_active(identity.snapshot, user_id)
    if permits:
        await consents.check(permits, ())
    return user_id


def new_call(request: CallRequest) -> LiveCall:
    return LiveCall(
        kind=CallKind.DRY_RUN.value if request.dry_run else CallKind.CALL.value,
        user_id=request.user_id,
        context_id=request.context_id,
        skill_name=_UNPRINTABLE.sub("?", request.name[:64]),
        pinned=request.version is not None,
        trace=trace_to_store(request.trace),
    )
