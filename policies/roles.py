"""The roles, and what each may do."""

from collections.abc import Collection
from enum import Enum, StrEnum

from django.utils.translation import gettext_noop


class Role(StrEnum):
    AUTHOR = "author"
    SECURITY = "security"
    OWNER = "owner"
    AUDITOR = "auditor"
    ISSUER = "issuer"
    AGENT = "agent"
    METRICS = "metrics"
    ADMIN = "admin"


class Right(StrEnum):
    """Held on one skill, by an account or a group."""

    CALL = "call"
    DEVELOP = "develop"
    RELEASE = "release"


ROLE_NAMES = frozenset(role.value for role in Role)
ROLES_OF_PEOPLE = (Role.AUTHOR, Role.SECURITY, Role.OWNER, Role.AUDITOR, Role.ADMIN)


class Power(Enum):
    """What it allows, and the roles that have it besides admin."""

    READ_CATALOG = gettext_noop("read the catalog"), (Role.AUTHOR, Role.SECURITY, Role.OWNER, Role.AUDITOR)
    READ_CALLS = gettext_noop("read calls"), (Role.AUTHOR, Role.SECURITY, Role.OWNER, Role.AUDITOR, Role.AGENT)
    READ_PAYLOADS = gettext_noop("read inputs and outputs"), (Role.SECURITY, Role.AUDITOR)
    READ_ACCOUNTS = gettext_noop("read accounts, groups and keys"), (Role.SECURITY, Role.AUDITOR)
    READ_END_USERS = gettext_noop("read end users"), (Role.SECURITY, Role.AUDITOR, Role.ISSUER)
    READ_AUDIT_LOG = gettext_noop("read the audit log"), (Role.SECURITY, Role.AUDITOR)
    REGISTER = gettext_noop("register skills"), (Role.AUTHOR,)
    RELEASE = gettext_noop("release skills"), (Role.OWNER,)
    REVIEW_SECURITY = gettext_noop("give the security review"), (Role.SECURITY,)
    STOP_ANY_SKILL = gettext_noop("stop any skill"), (Role.SECURITY,)
    EDIT_DESTINATIONS = gettext_noop("edit destinations"), (Role.SECURITY,)
    EDIT_GRANTS = gettext_noop("edit grants"), (Role.SECURITY,)
    EDIT_END_USERS = gettext_noop("record end users"), (Role.ISSUER,)
    ERASE_END_USERS = gettext_noop("erase end users"), (Role.ISSUER, Role.SECURITY)
    RECORD_CONSENTS = gettext_noop("record consents"), (Role.ISSUER,)
    REVOKE_CONSENTS = gettext_noop("revoke consents"), (Role.ISSUER, Role.SECURITY)
    EDIT_RULES = gettext_noop("edit rules"), (Role.SECURITY,)
    # A replay could be used to question payloads, and a simulation shows profiles.
    TRY_RULES = gettext_noop("simulate and replay rules"), (Role.SECURITY, Role.AUDITOR)
    EDIT_ACCOUNTS = gettext_noop("edit accounts, groups and keys"), ()
    FORCE = gettext_noop("force a release"), ()

    def __init__(self, label: str, roles: tuple[Role, ...]) -> None:
        self.label = label
        self.roles = (*roles, Role.ADMIN)

    def is_held_by(self, roles: Collection[str]) -> bool:
        return any(role in roles for role in self.roles)
