"""Decides whether a call may use its end user's connection, and finds it."""

from collections import defaultdict
from collections.abc import Sequence

from policies.consents import ConsentEntry, missing_scopes
from policies.roles import Right, Role
from skills_app.calls.checks.consents import consent_required, consents_needed
from skills_app.calls.checks.identity import Identity
from skills_app.calls.connections.live import LiveConnection, find_connection
from skills_app.calls.live import SHADOW, LiveCall
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import Code, SkillwardError
from skills_app.messages import joined, msg, phrase
from skills_app.runners.targets import possible_destinations, provider_of


async def connection_for(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    consents: Sequence[ConsentEntry],
    *,
    sends: bool = True,
) -> LiveConnection:
    """Returns the connection that the version signs in with. A dry run `sends` nothing."""
    # Admission has asked for these consents. But a key may have stopped being the user's own while its call waited.
    needed = consents_needed(version.manifest, identity.caller, call.user_id)
    if not call.user_proof or missing_scopes(consents, needed):
        raise consent_required(msg("This call has no consent."), identity.caller.name, needed)
    snapshot, execution = identity.snapshot, version.manifest.execution
    _require_approval(snapshot, version, call.user_id, sends)
    provider = provider_of(execution, snapshot.destinations)
    try:
        connection = await find_connection(runtime, provider, call.user_id, execution.auth.get("scopes", ()))
    except SkillwardError:
        # Nobody is asked to connect for a version that could not send their token anyway.
        possible_destinations(execution, snapshot.destinations)
        raise
    # A new token may end the one that real calls are using, so a staging version's 401 must not ask for one.
    connection.refreshes_if_refused = call.kind != SHADOW
    return connection


async def require_connections_of_children(
    runtime: Runtime, snapshot: Snapshot, user_id: str, versions: Sequence[VersionEntry], *, sends: bool
) -> None:
    """Raises before a workflow or a Python skill starts, so that it does not stop halfway for want of a connection.

    `versions` are the version itself and its steps. Each link asks for the scopes of them all.
    """
    scopes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for version in (each for each in versions if not each.manifest.steps):
        if version.manifest.execution.provider:
            _require_approval(snapshot, version, user_id, sends)
            possible_destinations(version.manifest.execution, snapshot.destinations)
        for name, needed in version.manifest.connections.items():
            scopes[name].update(dict.fromkeys(needed))
    errors = []
    for provider in filter(None, map(snapshot.destinations.providers.get, scopes)):
        try:
            await find_connection(runtime, provider, user_id, list(scopes[provider.name]))
        except SkillwardError as error:
            errors.append(error)
    if errors:
        cause, suggestion = joined(each.message for each in errors), joined(each.suggestion for each in errors)
        raise SkillwardError(Code.CONNECTION_REQUIRED, cause, suggestion, details=[each.details[0] for each in errors])


def _require_approval(snapshot: Snapshot, version: VersionEntry, user_id: str, sends: bool) -> None:
    if sends and not (version.may_use_connections or _is_developer(snapshot, version, user_id)):
        text = phrase("Security has not approved {version}, so it may use only its own developers' connections.")
        suggestion = msg("Tell the user that it must be reviewed before they can use it.")
        raise SkillwardError(Code.FORBIDDEN, msg(text, version=version.manifest), suggestion)


def _is_developer(snapshot: Snapshot, version: VersionEntry, user_id: str) -> bool:
    skill = snapshot.skills[version.manifest.name]
    own = (
        each for each in snapshot.callers.values() if each.belongs_to(user_id) and Role.AGENT not in each.group_names
    )
    return any(skill.grants(account, Right.DEVELOP) for account in own)
