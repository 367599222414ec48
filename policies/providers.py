"""Providers as plain values. A provider is a service at which end users have accounts of their own."""

import re
from dataclasses import dataclass, field

PROVIDER_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


@dataclass(frozen=True)
class ProviderClient:
    """Skillward's registration at a provider, as an OAuth2 client."""

    token_url: str
    revoke_url: str
    client_id: str
    # The secret is in a variable of the token URL's destination, or is stored here encrypted. A public client has none.
    client_secret_source: str
    encrypted_secret: str = field(repr=False)
    client_auth: str


@dataclass(frozen=True)
class ProviderEntry:
    id: int
    name: str
    kind: str
    origins: frozenset[str]
    mcp_url: str
    resource: str
    client: ProviderClient
