"""Decides whether a call may use its end user's connection, and finds it."""

from collections.abc import Sequence

from policies.consents import ConsentEntry, missing_scopes
from policies.roles import Right, Role
from skills_app.calls.checks.consents import consent_required, consents_needed
from skills_app.calls.checks.identity import Identity
from skills_app.calls.connections.live import LiveConnection, find_connection
from skills_app.calls.live import LiveCall
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import Code, SkillwardError
from skills_app.messages import joined, msg
from skills_app.runners.targets import possible_destinations


async def connection_for(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    consents: Sequence[ConsentEntry],
    *,
    sends: bool = True,
) -> LiveConnection | None:
    """Returns the connection that the version itself signs in with, if any. A dry run `sends` nothing."""
    if not version.manifest.execution.provider:
        return None
    # Admission has asked for these consents. But a key may have stopped being the user's own while its call waited.
    needed = consents_needed(version.manifest, identity.caller, call.user_id)
    if not call.user_proof or missing_scopes(consents, needed):
        raise consent_required(msg("This call has no consent."), identity.caller.name, needed)
    return await _find(runtime, identity.snapshot, call.user_id, version, (), sends)


async def require_step_connections(
    runtime: Runtime, identity: Identity, call: LiveCall, steps: Sequence[VersionEntry], *, sends: bool
) -> None:
    """Raises before a workflow starts, so that it does not stop halfway. Each link asks for the scopes of all steps."""
    executions = [(step, step.manifest.execution) for step in steps if step.manifest.execution.provider]
    scopes: dict[str, dict[str, None]] = {}
    for _, execution in executions:
        scopes.setdefault(execution.provider, {}).update(dict.fromkeys(execution.auth.get("scopes", ())))
    errors: dict[str, SkillwardError] = {}
    for step, execution in executions:
        try:
            await _find(runtime, identity.snapshot, call.user_id, step, list(scopes[execution.provider]), sends)
        except SkillwardError as error:
            if error.code is not Code.CONNECTION_REQUIRED:
                raise
            errors[execution.provider] = error
    if found := errors.values():
        cause, suggestion = joined(each.message for each in found), joined(each.suggestion for each in found)
        raise SkillwardError(Code.CONNECTION_REQUIRED, cause, suggestion, details=[each.details[0] for each in found])


async def _find(
    runtime: Runtime, snapshot: Snapshot, user_id: str, version: VersionEntry, scopes: Sequence[str], sends: bool
) -> LiveConnection:
    execution = version.manifest.execution
    if sends and not (version.may_use_connections or _is_developer(snapshot, version, user_id)):
        cause = msg(
            "Security has not approved {version}, so it may use only its own developers' connections.",
            version=version.manifest,
        )
        raise SkillwardError(
            Code.FORBIDDEN, cause, msg("Tell the user that it must be reviewed before they can use it.")
        )
    try:
        return await find_connection(runtime, snapshot.destinations, execution, user_id, scopes)
    except SkillwardError:
        # Nobody is asked to connect for a version that could not send their token anyway.
        possible_destinations(execution, snapshot.destinations)
        raise


def _is_developer(snapshot: Snapshot, version: VersionEntry, user_id: str) -> bool:
    skill = snapshot.skills[version.manifest.name]
    own = (
        each for each in snapshot.callers.values() if each.belongs_to(user_id) and Role.AGENT not in each.group_names
    )
    return any(skill.grants(account, Right.DEVELOP) for account in own)
