"""The skills that a person can call from their own clients."""

from policies.models import Account, EndUser
from policies.roles import Right
from skills_app.calls.checks.routing import Audience, routed_version
from skills_app.calls.snapshot.entries import Caller, Snapshot, VersionEntry
from skills_app.rights import holder_keys_of


def skills_of(snapshot: Snapshot, person: Account) -> list[VersionEntry]:
    """Returns the version that the person is routed to, of each skill that they or their groups may call."""
    caller = Caller(person.pk, person.name, is_admin=False, holder_keys=holder_keys_of(person))
    is_internal = snapshot.has_staging and EndUser.objects.filter(user_id=person.own_user_id, internal=True).exists()
    audience = Audience(caller, person.own_user_id, is_internal)
    granted = (skill for skill in snapshot.skills_by_name if skill.enabled and skill.grants(caller, Right.CALL))
    routed = ((skill, routed_version(skill, audience)) for skill in granted)
    return [version for skill, version in routed if version and skill.grants_call(caller, version)]
