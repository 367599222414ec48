"""The roles, and what each may do."""

from collections.abc import Collection
from enum import Enum, StrEnum

# Marks a label for translation. Django's own marker needs the settings, and the settings import this module.
phrase = str


class Role(StrEnum):
    AUTHOR = "author"
    SECURITY = "security"
    OWNER = "owner"
    AUDITOR = "auditor"
    ISSUER = "issuer"
    AGENT = "agent"
    METRICS = "metrics"
    DIRECTORY = "directory"
    ADMIN = "admin"


class Right(StrEnum):
    """Something that an account or a group may be granted on one skill."""

    CALL = "call"
    DEVELOP = "develop"
    RELEASE = "release"


ROLE_NAMES = frozenset(role.value for role in Role)
ROLES_OF_PEOPLE = (Role.AUTHOR, Role.SECURITY, Role.OWNER, Role.AUDITOR, Role.ADMIN)


class RolePermission(Enum):
    """Something that a role may do anywhere. Each value is a label, and the roles that have it besides admin."""

    READ_CATALOG = phrase("read the catalog"), (Role.AUTHOR, Role.SECURITY, Role.OWNER, Role.AUDITOR)
    READ_CALLS = phrase("read calls"), (Role.AUTHOR, Role.SECURITY, Role.OWNER, Role.AUDITOR, Role.AGENT)
    READ_PAYLOADS = phrase("read inputs and outputs"), (Role.SECURITY, Role.AUDITOR)
    READ_ACCOUNTS = phrase("read accounts, groups and keys"), (Role.SECURITY, Role.AUDITOR)
    READ_END_USERS = phrase("read end users"), (Role.SECURITY, Role.AUDITOR, Role.ISSUER)
    READ_AUDIT_LOG = phrase("read the audit log"), (Role.SECURITY, Role.AUDITOR)
    READ_METRICS = phrase("read the metrics"), (Role.METRICS, Role.AUDITOR)
    READ_CHANNELS = phrase("read alert channels"), (Role.AUDITOR,)
    REGISTER = phrase("register skills"), (Role.AUTHOR,)
    RELEASE = phrase("release skills"), (Role.OWNER,)
    REVIEW_SECURITY = phrase("give the security review"), (Role.SECURITY,)
    STOP_ANY_SKILL = phrase("stop any skill"), (Role.SECURITY,)
    EDIT_DESTINATIONS = phrase("edit destinations"), (Role.SECURITY,)
    EDIT_PROVIDERS = phrase("edit providers"), (Role.SECURITY,)
    EDIT_GRANTS = phrase("edit grants"), (Role.SECURITY,)
    EDIT_CLIENTS = phrase("approve and block clients"), (Role.SECURITY,)
    EDIT_END_USERS = phrase("record end users"), (Role.ISSUER,)
    ERASE_END_USERS = phrase("erase end users"), (Role.ISSUER, Role.SECURITY)
    RECORD_CONSENTS = phrase("record consents"), (Role.ISSUER,)
    REVOKE_CONSENTS = phrase("revoke consents"), (Role.ISSUER, Role.SECURITY)
    RECORD_CONNECTIONS = phrase("record connections"), (Role.ISSUER,)
    REMOVE_CONNECTIONS = phrase("remove connections"), (Role.ISSUER, Role.SECURITY)
    PASS_ON_DECISIONS = phrase("pass on an end user's decision on a call"), (Role.ISSUER,)
    EDIT_RULES = phrase("edit rules"), (Role.SECURITY,)
    # This is restricted because a replay can reveal what payloads hold, and a simulation shows end users' profiles.
    TRY_RULES = phrase("simulate and replay rules"), (Role.SECURITY, Role.AUDITOR)
    PROVISION = phrase("provision people and groups over SCIM"), (Role.DIRECTORY,)
    EDIT_ACCOUNTS = phrase("edit accounts, groups and keys"), ()
    EDIT_CHANNELS = phrase("edit alert channels"), ()
    FORCE = phrase("force a release"), ()

    def __init__(self, label: str, roles: tuple[Role, ...]) -> None:
        self.label = label
        self.roles = (*roles, Role.ADMIN)

    def is_held_by(self, roles: Collection[str]) -> bool:
        return any(role in roles for role in self.roles)
