"""Queries about providers and connections."""

from collections import defaultdict

from django.db.models import QuerySet

from policies.models import Connection, Provider
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg, shorten
from skills_app.models import Status


def find_provider(key: str) -> Provider:
    """Finds a provider by its name or its id. A name is never all digits, so the two cannot be confused."""
    if key.isascii() and key.isprintable() and len(key) <= 64:
        is_id = key.isdecimal() and len(key) < 10
        if provider := Provider.objects.filter(**{"pk" if is_id else "name": key}).first():
            return provider
    cause = msg("There is no provider named {name!r}.", name=shorten(key, 64))
    raise SkillwardError(Code.NOT_FOUND, cause, msg("Security must add it, under Providers in the admin."))


def connections_of(user_id: str) -> QuerySet[Connection]:
    return Connection.objects.filter(user_id=user_id).select_related("provider")


def skills_by_provider(snapshot: Snapshot) -> dict[str, dict[str, set[str]]]:
    """Returns {provider: {skill: scopes}}, for the versions that sign in there themselves."""
    if (found := snapshot.cache.get(skills_by_provider)) is None:
        found = defaultdict(dict)
        for skill in snapshot.skills_by_name:
            versions = (each for each in skill.versions.values() if each.content.may_name_a_provider)
            for execution in (each.manifest.execution for each in versions if each.status != Status.INACTIVE):
                if execution.provider:
                    found[execution.provider].setdefault(skill.name, set()).update(execution.auth.get("scopes", ()))
        found = snapshot.cache[skills_by_provider] = dict(found)
    return dict(found)
