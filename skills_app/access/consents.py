"""Queries about consents: who may see, collect or revoke one, and which scopes an end user can be asked for."""

from collections import defaultdict
from collections.abc import Collection

from django.db.models import Q, QuerySet

from policies.models import Account, Consent, UserSource
from policies.roles import Role, RolePermission
from skills_app.access.clients import clients_of
from skills_app.calls.checks.consents import consent_required, consents_needed, token_for
from skills_app.calls.snapshot.entries import Caller, Snapshot
from skills_app.calls.snapshot.people import read_person
from skills_app.errors import Code, SkillwardError
from skills_app.infra import clock
from skills_app.messages import msg
from skills_app.models import Status


def visible_consents(account: Account) -> QuerySet[Consent]:
    consents = Consent.objects.select_related("agent")
    if account.may(RolePermission.READ_END_USERS):
        return consents
    if account.is_end_user or (account.is_person and consents.filter(user_id=account.own_user_id).exists()):
        return consents.filter(Q(agent=account) | Q(user_id=account.own_user_id))
    if Role.AGENT not in account.roles and not consents.filter(agent=account).exists():
        cause = msg("{name} may not read consents.", name=account.name)
        fix = msg("Use the agent's key, or an issuer's, security's or an auditor's.")
        raise SkillwardError(Code.FORBIDDEN, cause, fix)
    return consents.filter(agent=account)


def live_consents(user_id: str) -> QuerySet[Consent]:
    return Consent.objects.filter(user_id=user_id, revoked_at=None, expires_at__gt=clock.now()).select_related("agent")


def collect_token(account: Account, consent: Consent) -> str:
    if consent.agent_id != account.pk:
        cause = msg("Only {agent} may collect this token.", agent=consent.agent.name)
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Use that agent's key."))
    if consent.state_at(clock.now()) != "valid":
        raise consent_required(msg("The consent has expired or been revoked."), account.name, consent.scopes)
    return token_for(consent.as_entry())


def may_revoke(account: Account, consent: Consent) -> bool:
    return account.may(RolePermission.REVOKE_CONSENTS) or account.is_user(consent.user_id)


def scopes_in_use(snapshot: Snapshot) -> dict[str, set[str]]:
    """Returns the names of the skills that ask for each scope, in any of their versions."""
    found = defaultdict(set)
    for skill in snapshot.skills.values():
        for scope in (
            scope for version in skill.versions.values() for scope in version.manifest.consents_with_connections
        ):
            found[scope].add(skill.name)
    return dict(found)


def agents_for(snapshot: Snapshot, person: Account) -> dict[str, Caller]:
    """Returns, by name, the agents that could act for this person. Their own clients are one, with their name."""
    agents = {
        caller.name: caller
        for caller in snapshot.callers.values()
        if Role.AGENT in caller.group_names
        and (caller.user_source != UserSource.FIXED or caller.user_id == person.own_user_id)
    }
    if (client := clients_of(person).first()) and (entry := read_person(person.pk)):
        agents[person.name] = entry.through_client(client.name)
    return agents


def requestable_scopes(snapshot: Snapshot, agents: Collection[Caller]) -> dict[str, dict[str, list[str]]]:
    """Returns {agent: {scope: titles of the skills that need it}}."""
    titles: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for skill in snapshot.skills.values():
        manifests = [v.manifest for v in skill.versions.values() if v.status not in (Status.DEV, Status.INACTIVE)]
        for manifest in (each for each in manifests if each.consents_with_connections):
            for agent in filter(skill.is_open_to, agents):
                fixed_user = agent.user_id if agent.user_source == UserSource.FIXED else ""
                for scope in consents_needed(manifest, agent, fixed_user):
                    titles[agent.name][scope].add(manifest.title)
    return {name: {scope: sorted(titles[name][scope]) for scope in sorted(titles[name])} for name in sorted(titles)}


def limits_recipients(snapshot: Snapshot, agent: Caller) -> bool:
    """Returns whether an enforced rule checks this agent's calls against a consent's list of recipients.

    Without such a rule, asking the end user for that list would promise a limit that nothing enforces.
    """
    rules = [
        rule
        for rule in snapshot.rules
        if rule.enforced and rule.covers_agent(agent.name) and ("consent", "constraints", "recipients") in rule.paths
    ]
    skills = (skill for skill in snapshot.skills.values() if rules and skill.is_open_to(agent))
    manifests = (version.manifest for skill in skills for version in skill.versions.values())
    return any(rule.covers_skill(manifest.name, manifest.tags) for manifest in manifests for rule in rules)
