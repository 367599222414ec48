"""Opens or closes a version's circuit breaker for a person."""

from policies.models import Actor
from policies.roles import RolePermission
from skills_app.calls.breakers import set_breaker
from skills_app.changes.lookups import find_version
from skills_app.changes.transaction import change
from skills_app.models import Version
from skills_app.rights import require_owner_or_security, require_permission


def switch_breaker(*, actor: Actor, name: str, number: str, is_open: bool, reason: str = "") -> Version:
    """Opens or closes a breaker by hand. Once a person has opened it, probes and trials do not close it."""
    require_permission(actor, RolePermission.READ_CATALOG)
    with change(actor) as current:
        version = find_version(name, number)
        require_owner_or_security(actor, version.skill)
        was_open = version.health == "degraded"
        if is_open != was_open or (is_open and not version.breaker.held):
            set_breaker(current, version, is_open, reason, held=is_open)
    return version
