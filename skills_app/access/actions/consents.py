"""Gives and revokes consents."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from policies.models import Account, Consent, UserSource
from policies.roles import RolePermission
from skills_app.access.actions.end_users import check_plain_json
from skills_app.access.consents import may_revoke, visible_consents
from skills_app.access.user_ids import check_user_id
from skills_app.calls.snapshot.cache import keys_of_consent
from skills_app.changes.lookups import find_account, find_row
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import RowChange, row_change
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.infra import clock
from skills_app.infra.ids import uuid7
from skills_app.messages import msg

DEFAULT_SECONDS = 30 * 86_400
MAX_SECONDS = 3650 * 86_400
MAX_CONSTRAINT_BYTES = 16_384


def _facts(consent: Consent) -> dict[str, Any]:
    # Erasing a user does not erase the audit log, so the log gets the constraints' names without their values.
    names = sorted(consent.constraints) if isinstance(consent.constraints, dict) else []
    who = {"id": consent.pk, "agent": consent.agent.name}
    return who | {"scopes": consent.scopes, "expires_at": consent.expires_at, "constraints": names}


def _require_may_give(actor: Account, user_id: str, agent: str, is_in_browser: bool) -> None:
    speaks_for_user = actor.may(RolePermission.RECORD_CONSENTS) or actor.is_user(user_id)
    # A person's clients call as their account. They may consent to those, but not by a key, which a program may hold.
    if not speaks_for_user or (agent == actor.name and not (actor.is_admin or is_in_browser)):
        fix = msg("An issuer, an admin or the end user gives one, and never the agent that it is for.")
        raise SkillwardError(Code.FORBIDDEN, msg("{name} may not give this consent.", name=actor.name), fix)


def give_consent(
    *,
    actor: Account,
    user_id: str,
    agent: str,
    scopes: Sequence[str],
    expires_in: int = DEFAULT_SECONDS,
    constraints: Any = None,
    is_in_browser: bool = False,
) -> Consent:
    _require_may_give(actor, user_id, agent, is_in_browser)
    check_user_id("user", user_id)
    if not 0 < expires_in <= MAX_SECONDS:
        raise invalid("expires_in", msg("A consent lasts from a second to ten years."), msg("Choose another span."))
    constraints = {} if constraints is None else constraints
    check_plain_json("constraints", constraints)
    if len(to_json(constraints).encode()) > MAX_CONSTRAINT_BYTES:
        problem = msg("The constraints are larger than {most:,} bytes.", most=MAX_CONSTRAINT_BYTES)
        raise invalid("constraints", problem, msg("Keep only what rules read."))
    with row_change(actor) as current:
        account = find_account(agent)
        if not account.is_active or (account.user_source == UserSource.FIXED and account.user_id != user_id):
            problem = msg("{name} is deactivated, or acts only for another user.", name=agent)
            raise invalid("agent", problem, msg("Name an agent that can act for this user."))
        consent = Consent.objects.create(
            id=uuid7(),
            user_id=user_id,
            agent=account,
            scopes=list(dict.fromkeys(scopes)),
            constraints=constraints,
            given_by=actor.name,
            expires_at=clock.now() + timedelta(seconds=expires_in),
        )
        current.record("consent.given", user_id, after=_facts(consent))
        current.invalidate(*keys_of_consent(consent))
    return consent


def revoke_consent(*, actor: Account, consent_id: Any, reason: str = "") -> Consent:
    with row_change(actor) as current:
        consent = find_row(visible_consents(actor), pk=consent_id)
        if not may_revoke(actor, consent):
            cause = msg("{name} may not revoke this consent.", name=actor.name)
            raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask the end user, an issuer or security."))
        revoke(current, consent, reason)
    return consent


def revoke(current: RowChange, consent: Consent, reason: str) -> None:
    if Consent.objects.filter(pk=consent.pk, revoked_at=None).update(revoked_at=clock.now()):
        current.record("consent.revoked", consent.user_id, before=_facts(consent), reason=reason)
    # This is done even if it was revoked already, as the first revocation may not have reached every process yet.
    current.invalidate(*keys_of_consent(consent))
