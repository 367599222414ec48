"""Authenticates a caller, and identifies the end user that it acts for."""

from msgspec import Struct

from policies.consents import ConsentEntry
from policies.keys import hash_key
from policies.models import UserSource
from skills_app.calls.checks.consents import ConsentChecker, UnprovenUserError, consent_required
from skills_app.calls.checks.routing import Audience
from skills_app.calls.errors import unauthenticated, user_inactive
from skills_app.calls.live import now
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.cache import PROFILES, read_profile
from skills_app.calls.snapshot.entries import Caller, KeyEntry, Snapshot


class Identity(Struct, frozen=True):
    snapshot: Snapshot
    caller: Caller
    # This is None for a person signed in to the admin, who has no API key.
    key_id: int | None


async def authenticate(runtime: Runtime, key: str, snapshot: Snapshot | None = None) -> Identity:
    if not key:
        raise unauthenticated()
    snapshot, hashed = snapshot or await runtime.catalog.current(), hash_key(key)
    if hashed not in snapshot.keys_by_hash:
        snapshot = await runtime.catalog.reread()  # The key may have been made on the host a moment ago.
    entry: KeyEntry | None = snapshot.keys_by_hash.get(hashed)
    if entry is None or not entry.is_valid_at(now()):
        raise unauthenticated()
    return Identity(snapshot, entry.caller, entry.id)


async def audience_for(
    runtime: Runtime, identity: Identity, user_id: str, context_id: str, name: str | None = None
) -> Audience:
    """Returns whom to route for. It reads the end user's profile only if a staging version makes that matter."""
    skills = identity.snapshot.skills
    staged = identity.snapshot.has_staging if name is None else name in skills and bool(skills[name].staging)
    matters = staged and bool(user_id)
    internal = matters and (await runtime.rows.get(PROFILES, user_id))["internal"]
    return Audience(identity.caller, user_id, internal, context_id)


def predicted_audience(caller: Caller, user_id: str, context_id: str = "") -> Audience:
    """Returns whom a real call would be routed for, for a page that predicts one. It may read the database."""
    user_id = caller.user_id if caller.user_source == UserSource.FIXED else user_id
    return Audience(caller, user_id, bool(user_id) and read_profile(user_id)["internal"], context_id)


def consents_of(runtime: Runtime, identity: Identity) -> ConsentChecker:
    return ConsentChecker(runtime.rows, identity.caller)


def require_active(snapshot: Snapshot, user_id: str) -> None:
    if user_id in snapshot.inactive_users:
        raise user_inactive()


async def user_for_reading(
    runtime: Runtime, identity: Identity, named: str, token: str, *, skips_ended: bool = False
) -> str:
    """Returns the end user of a request that only reads, identified in the same way as for a call."""
    user_id, consents = await _identify(runtime, identity, named, token)
    if consents:
        await consents_of(runtime, identity).check(consents, (), skips_ended=skips_ended)
    return user_id


async def user_for_tool_list(
    runtime: Runtime, identity: Identity, named: str, token: str
) -> tuple[str, frozenset[str]]:
    """Returns the end user, and the scopes lost with consents that have ended. Those never refuse a list of tools."""
    user_id, consents = await _identify(runtime, identity, named, token)
    is_proven = identity.caller.user_source != UserSource.TOKEN or any(c.state_at(now()) == "valid" for c in consents)
    return user_id if is_proven else "", await consents_of(runtime, identity).lost_scopes(consents)


async def _identify(runtime: Runtime, identity: Identity, named: str, token: str) -> tuple[str, list[ConsentEntry]]:
    try:
        user_id, consents = await consents_of(runtime, identity).identify(named, token)
    except UnprovenUserError as error:
        raise consent_required(str(error), identity.caller.name, ()) from None
    require_active(identity.snapshot, user_id)
    return user_id, consents
