"""Finds or creates the account of a person who has signed in at the identity provider."""

import itertools
import re
from collections.abc import Collection

from django.conf import settings

from policies.models import SINGLE_SIGN_ON, Account
from skills_app.access.actions.accounts import create_account, same_name_in, update_account
from skills_app.changes.transaction import change
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg, shorten

_MAX_GROUPS_SHOWN = 200


def get_or_create_sso_account(*, subject: str, name: str, user_id: str, groups: Collection[str] | None) -> Account:
    """Matches by subject only, as anyone may choose a name or an email address.

    The groups decide the roles that the provider gives. If it withheld them, `groups` is None and the roles stay.
    """
    assert settings.OIDC
    known = Account.objects.filter(oidc_subject=f"{settings.OIDC.issuer} {subject}")
    account = known.first()
    if account and not account.is_active:
        raise SkillwardError(Code.FORBIDDEN, msg("{name} is deactivated.", name=account), msg("Ask an admin."))
    if not account or (account.roles, account.oidc_roles, account.user_id) != (*_roles(account, groups), user_id):
        with change(SINGLE_SIGN_ON):
            roles, given = _roles(account := known.first(), groups)
            if account:
                account = update_account(actor=SINGLE_SIGN_ON, name=account.name, roles=roles, user=user_id)
            else:
                account = create_account(actor=SINGLE_SIGN_ON, name=_unused_name(name), roles=roles, user=user_id)
            account.oidc_subject, account.oidc_roles = f"{settings.OIDC.issuer} {subject}", given
            account.save()
    shown = [shorten(group.replace("\0", ""), 300) for group in sorted(groups or ())[:_MAX_GROUPS_SHOWN]]
    known.update(oidc_groups=shown, oidc_groups_withheld=groups is None)
    return account


def _roles(account: Account | None, groups: Collection[str] | None) -> tuple[list[str], list[str]]:
    """Returns all the roles that the account has after this sign-in, and those of them that the provider gives."""
    assert settings.OIDC
    held, given = (account.roles, account.oidc_roles) if account else ([], [])
    if groups is None:
        return held, given
    from_admins = set(held) - set(given)
    from_groups = {role for group, role in settings.OIDC.roles if group in groups}
    return sorted(from_admins | from_groups), sorted(from_groups - from_admins)


def _unused_name(wanted: str) -> str:
    name = re.sub(r"[^\w.@+-]+", "_", Account.normalize_username(wanted)).lstrip(".@+-")[:140] or "person"
    choices = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(choice for choice in choices if not same_name_in(Account.objects.all(), choice))
