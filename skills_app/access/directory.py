"""Matches the directory's users with the people who sign in at the identity provider.

Only ids match them, because people may choose their names. The id is the provider's subject, which the directory sends
as externalId, or the person's id as an end user, which is in the attribute that SKILLWARD_SCIM_USER_ATTRIBUTE names.
"""

from collections.abc import Collection
from typing import Any

from django.conf import settings

from policies.models import Account, DirectoryUser
from policies.names import folded
from policies.roles import Role
from skills_app.infra.rows import Query
from skills_app.messages import msg
from skills_app.models.instances import select_models, select_models_together

MATCH_THE_IDS = msg(
    "An operator can make SKILLWARD_OIDC_USER_CLAIM and SKILLWARD_SCIM_USER_ATTRIBUTE name the same id."
)


def full_subject(subject: str) -> str:
    """Returns what `Account.oidc_subject` holds for a subject."""
    return f"{settings.OIDC.issuer if settings.OIDC else ''} {subject}"


def user_id_in(document: dict[str, Any]) -> str:
    return document.get(settings.SCIM_USER_ATTRIBUTE) or document["userName"]


def accounts_with(user_id: str, subject: str) -> list[Account]:
    """Returns every account but an agent's that has either id, the oldest first. Local accounts are among them."""
    ids = any_account_with(user_id, subject)
    no_agent = """NOT EXISTS (
        SELECT 1 FROM policies_account_groups JOIN auth_group ON auth_group.id = group_id
        WHERE account_id = policies_account.id AND auth_group.name = %s
    )"""
    found = select_models(Account, f"{ids.where} AND {no_agent}", [*ids.values, Role.AGENT.value])
    return sorted(found, key=lambda account: account.pk)


def any_account_with(user_id: str, subject: str) -> Query:
    """Finds every account that has either id, an agent's too."""
    # SCIM ignores the case of a userName, and providers do not always send the same one in both places.
    same_user = "LOWER(user_id) = LOWER(%s)" if settings.SCIM_USER_ATTRIBUTE == "userName" else "user_id = %s"
    where = f"""id IN (
        SELECT id FROM policies_account WHERE {same_user}
        UNION ALL SELECT id FROM policies_account WHERE name = %s AND user_id = ''
        UNION ALL SELECT id FROM policies_account WHERE oidc_subject = %s
        UNION ALL SELECT account_id FROM policies_directoryuser WHERE subject = %s
    )"""
    return Query(Account, where, [user_id, user_id, full_subject(subject), subject or None])


def account_named_like(name: str) -> Account | None:
    """Returns an account whose name differs at most in case."""
    (found,) = select_models_together(named_like(Account, name))
    return next(iter(found), None)


def named_like(model: type[Account | DirectoryUser], name: str) -> Query:
    return Query(model, "folded_name = %s", [folded(name)])


def is_provisioned(account: Account) -> bool:
    """Returns whether the directory has this account's user now, or has had them."""
    return hasattr(account, "directory_user")


def user_ids_of(account: Account) -> list[str]:
    """Returns a person's id as an end user and any that the directory has sent, except those that someone else has."""
    sent = account.directory_user.user_ids if is_provisioned(account) else []
    if settings.SCIM_USER_ATTRIBUTE == "userName":  # Many providers write names in lower case.
        sent = [spelling for user_id in sent for spelling in (user_id, user_id.lower())]
    return [each for each in dict.fromkeys([account.own_user_id, *sent]) if not _is_anothers(each, account)]


def _is_anothers(user_id: str, account: Account) -> bool:
    return any(other.is_active and other != account for other in accounts_with(user_id, ""))


def leaver_with(user_id: str) -> Account | None:
    """Returns the account with this id that the directory has deactivated, unless an active account has the id too."""
    by_name = settings.SCIM_USER_ATTRIBUTE == "userName"
    sent = {"directory_user__folded_name": folded(user_id)} if by_name else {"directory_user__external_id": user_id}
    accounts = [*accounts_with(user_id, ""), *Account.objects.filter(**sent)]
    if any(account.is_active for account in accounts):
        return None
    return next((account for account in accounts if account.is_deactivated_by_directory), None)


def mapped_groups(their_names: Collection[str]) -> set[str]:
    """Returns the groups here that an operator has mapped these groups of the provider to."""
    return settings.OIDC.our_groups(their_names) if settings.OIDC else set()
