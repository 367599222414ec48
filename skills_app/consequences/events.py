"""The consequences that no snapshot shows, which are read from the action's audit events."""

from policies.approvers import GROUP
from policies.destinations import CALLS_QUEUE, origin_in
from policies.models import AuditEvent
from policies.models.clients import is_client_usable
from skills_app.access.consents import scopes_in_use
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.consequences.held_calls import why_it_will_not_run
from skills_app.consequences.sentences import About, ConsequenceKind, ConsequenceList
from skills_app.messages import listed, msg, phrase
from skills_app.models import CallState, Settlement, Status
from skills_app.processes.problems import ONE_PROCESS, unserved_queue
from skills_app.processes.reports import separate_workers

_LOSS, _WARNING, _CHANGE = ConsequenceKind.LOSS, ConsequenceKind.WARNING, ConsequenceKind.CHANGE


def add_event_consequences(found: ConsequenceList, after: Snapshot, events: list[AuditEvent]) -> None:
    for event in events:
        match event.action:
            case "version.replaced" if event.after["status"] == Status.DEPRECATED:
                text = phrase("{skills} is deprecated, because a skill has at most two active versions.")
                found.add(About.VERSIONS, _LOSS, text, event.target)
            case "version.replaced":
                text = phrase("{skills} is inactive, because a skill has only one version in staging.")
                found.add(About.VERSIONS, _LOSS, text, event.target)
            case "ramp.stopped":
                found.add(About.VERSIONS, _CHANGE, phrase("The ramp of {skills} is stopped."), event.target)
            case "group.deleted":
                for grant in event.before["grants"]:
                    text = phrase("The group's right {right} on {skills} is gone.")
                    found.add(About.AGENTS, _CHANGE, text, grant["skill"], right=msg(grant["right"]))
                for rule in (each for each in after.rules if GROUP + event.target in each.approvers):
                    text = phrase("The group's members can no longer approve the calls that {rule} holds.")
                    found.add(About.RULES, _LOSS, text, rule=rule.name)
            case "destination.created" | "destination.updated":
                _add_destination(found, event)
            case "destination.secret_deleted":
                text = phrase("The secret {name} of {origin} is deleted, and cannot be brought back.")
                found.add(About.DEPENDENTS, _LOSS, text, name=event.before["name"], origin=event.target)
            case "provider.updated":
                _add_provider(found, event)
            case "provider.disconnected":
                detail = msg("Connections that end: {count}.", count=event.before["connections"])
                text = phrase("Everyone is disconnected from {provider}.")
                found.add(About.USERS, _LOSS, text, provider=event.target, detail=detail)
            case "connection.removed":
                text = phrase("{names} is disconnected from {provider}.")
                found.add(About.USERS, _CHANGE, text, names=[event.target], provider=event.before["provider"])
            case "consent.given" | "consent.revoked":
                _add_consent(found, after, event)
            case "client.blocked" if event.after["signed_out"]:
                detail = msg("Sign-ins that end: {count}.", count=event.after["signed_out"])
                found.add(
                    About.USERS,
                    _LOSS,
                    phrase("Everyone is signed out of {client}."),
                    client=event.target,
                    detail=detail,
                )
            case "client.approved" | "client.unblocked" if _opens_client(event):
                text = phrase("People can now sign in from {client}.")
                found.add(About.USERS, ConsequenceKind.GAIN, text, client=event.target)
            case "client.disconnected":
                text = phrase("{names} is signed out of {client}.")
                found.add(About.USERS, _CHANGE, text, names=[event.target], client=event.before["client"])
            case "end_user.erased":
                counts = msg("Profiles: {profiles}. Consents: {consents}. Calls' payloads: {payloads}.", **event.before)
                found.add(
                    About.USERS, _LOSS, phrase("The data of {names} is erased."), names=[event.target], detail=counts
                )
            case "call.approved":
                if why := why_it_will_not_run(after, event):
                    found.add(About.CALLS, _WARNING, phrase("It will not run. {why}"), why=why)
                elif event.after["state"] == CallState.AWAITING_APPROVAL:
                    found.add(About.CALLS, _CHANGE, phrase("It still waits for the approvers of another rule."))
    # A workflow is settled after its steps, and its key is the one that the agent holds.
    for event in [each for each in events if each.action == "call.settled"][-1:]:
        _add_settlement(found, event)


def _opens_client(event: AuditEvent) -> bool:
    return not is_client_usable(event.before["state"]) and is_client_usable(event.after["state"])


def _add_destination(found: ConsequenceList, event: AuditEvent) -> None:
    old, new, origin = event.before or {"env": [], "developers": []}, event.after, event.target
    if variables := [name for name in new["env"] if name not in old["env"]]:
        text = phrase("Skills can now send {variables} to {origin}.")
        found.add(About.DEPENDENTS, ConsequenceKind.GAIN, text, variables=listed(variables), origin=origin)
    if added := set(new["developers"]) - set(old["developers"]):
        text = phrase("{names} can now run unreviewed versions against {origin}, with its variables.")
        found.add(About.AGENTS, ConsequenceKind.GAIN, text, names=added, origin=origin)
    if removed := set(old["developers"]) - set(new["developers"]):
        text = phrase("{names} can no longer run unreviewed versions against {origin}.")
        found.add(About.AGENTS, _LOSS, text, names=removed, origin=origin)
    if (queue := new.get("queue", CALLS_QUEUE)) != old.get("queue", CALLS_QUEUE):
        _add_queue(found, origin, queue)


def _add_provider(found: ConsequenceList, event: AuditEvent) -> None:
    old, new = (
        {*facts["origins"], *(origin_in(facts.get(url, "")) for url in ("token_url", "revoke_url"))}
        for facts in (event.before, event.after)
    )
    if added := sorted(new - old - {""}):
        text = phrase("Users' tokens for {provider} can now be sent to {origins}.")
        found.add(About.USERS, _WARNING, text, provider=event.target, origins=listed(added))
    if event.before.get("client_id") != event.after.get("client_id"):
        text = phrase("Users will have to connect to {provider} again, since their tokens are for the old client id.")
        found.add(About.USERS, _WARNING, text, provider=event.target)


def _add_queue(found: ConsequenceList, origin: str, queue: str) -> None:
    workers, kind, text = separate_workers(), _CHANGE, phrase("The queue of {origin} is {queue}. {why}")
    if workers is None:
        why: str = ONE_PROCESS
    elif workers.is_served(queue):
        why = msg("Only that queue's workers run its calls.")
    else:
        kind, why = _WARNING, unserved_queue(queue).text
    found.add(About.CALLS, kind, text, origin=origin, queue=queue, why=why)


def _add_consent(found: ConsequenceList, after: Snapshot, event: AuditEvent) -> None:
    consent, in_use = event.after or event.before, scopes_in_use(after)
    facts = {"names": [event.target], "agent": consent["agent"]}
    for scope in consent["scopes"]:
        if scope not in in_use and event.after:
            found.add(About.USERS, _WARNING, phrase("No skill asks for the scope {scope}."), scope=scope)
        for name in in_use.get(scope, ()):
            if event.after:
                found.add(
                    About.USERS,
                    ConsequenceKind.GAIN,
                    phrase("{agent} has the consent of {names} for {skills}."),
                    name,
                    **facts,
                )
            else:
                found.add(
                    About.USERS,
                    _CHANGE,
                    phrase("{agent} can no longer use this consent of {names} for {skills}."),
                    name,
                    **facts,
                )


def _add_settlement(found: ConsequenceList, event: AuditEvent) -> None:
    if not event.after["ran"]:
        found.add(About.CALLS, _CHANGE, phrase("Its idempotency key is free, so the agent may send it again."))
    elif event.after["outcome"] == Settlement.NO_EFFECT:
        text = phrase("Its idempotency key stays taken, because an earlier step's write took effect.")
        found.add(About.CALLS, _WARNING, text)
    else:
        found.add(About.CALLS, _CHANGE, phrase("Its idempotency key stays taken, so a retry sends nothing."))
