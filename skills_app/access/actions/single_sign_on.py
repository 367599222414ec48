"""Finds or creates the account of a person who has signed in at the identity provider."""

import itertools
import re
from collections.abc import Collection

from django.conf import settings

from policies.models import SINGLE_SIGN_ON, Account
from skills_app.access.actions.accounts import create_account, update_account
from skills_app.changes.transaction import change
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg


def get_or_create_sso_account(*, subject: str, name: str, user_id: str, groups: Collection[str]) -> Account:
    """Matches by subject only, as anyone may choose a name or an email address. The groups decide the roles."""
    assert settings.OIDC
    roles = sorted({role for group, role in settings.OIDC.roles if group in groups})
    known = Account.objects.filter(oidc_subject=f"{settings.OIDC.issuer} {subject}")
    account = known.first()
    if account and not account.is_active:
        raise SkillwardError(Code.FORBIDDEN, msg("{name} is deactivated.", name=account), msg("Ask an admin."))
    if account and (account.roles, account.user_id) == (roles, user_id):
        return account
    with change(SINGLE_SIGN_ON):
        if account := known.first():
            return update_account(actor=SINGLE_SIGN_ON, name=account.name, roles=roles, user=user_id)
        account = create_account(actor=SINGLE_SIGN_ON, name=_unused_name(name), roles=roles, user=user_id)
        account.oidc_subject = f"{settings.OIDC.issuer} {subject}"
        account.save()
        return account


def _unused_name(wanted: str) -> str:
    name = re.sub(r"[^\w.@+-]+", "_", Account.normalize_username(wanted)).lstrip(".@+-")[:140] or "person"
    choices = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(choice for choice in choices if not Account.objects.filter(name__iexact=choice).exists())
