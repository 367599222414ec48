from policies.models.accounts import (
    BREAKER,
    DRIFT,
    HOST,
    OAUTH,
    PROVIDER,
    RAMP,
    SINGLE_SIGN_ON,
    Account,
    Actor,
    ApiKey,
    UserSource,
)
from policies.models.audit import AuditEvent
from policies.models.clients import (
    AccessToken,
    Authorization,
    AuthorizationCode,
    ClientRegistration,
    ClientState,
    OAuthClient,
    RefreshToken,
)
from policies.models.consents import Consent
from policies.models.destinations import Destination, DestinationSecret
from policies.models.directory import DirectoryGroup, DirectoryUser, MembershipSource, Source
from policies.models.end_users import EndUser
from policies.models.providers import ClientAuth, Connection, Provider, ProviderKind, Revocation
from policies.models.rules import Detector, Effect, Mode, Phase, Rule

__all__ = [
    "BREAKER",
    "DRIFT",
    "HOST",
    "OAUTH",
    "PROVIDER",
    "RAMP",
    "SINGLE_SIGN_ON",
    "AccessToken",
    "Account",
    "Actor",
    "ApiKey",
    "AuditEvent",
    "Authorization",
    "AuthorizationCode",
    "ClientAuth",
    "ClientRegistration",
    "ClientState",
    "Connection",
    "Consent",
    "Destination",
    "DestinationSecret",
    "Detector",
    "DirectoryGroup",
    "DirectoryUser",
    "Effect",
    "EndUser",
    "MembershipSource",
    "Mode",
    "OAuthClient",
    "Phase",
    "Provider",
    "ProviderKind",
    "RefreshToken",
    "Revocation",
    "Rule",
    "Source",
    "UserSource",
]
