"""Users' connections as cached rows. There are too many for the snapshot, and refreshes change them all day."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from policies.models import Connection
from skills_app.calls.snapshot.cache import RowKind
from skills_app.formats.jsontext import from_json, to_json
from skills_app.formats.oauth import GrantedTokens
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.rows import Row, in_batches, placeholders, select_rows_where

_EXPIRY_MARGIN = timedelta(seconds=30)
_COLUMNS = (
    *("id", "provider_id", "user_id", "generation", "encrypted_tokens", "scopes"),
    *("connected_at", "issued_at", "expires_at", "is_refused"),
)


class ConnectionEntry(Struct, frozen=True):
    id: int
    generation: int
    access_token: str
    refresh_token: str
    scopes: list[str]
    identity: str
    expires_at: datetime | None
    # When to refresh it, which is a little before it expires.
    due_at: datetime | None
    is_refused: bool

    @classmethod
    def of(cls, row: Row) -> "ConnectionEntry":
        access_token, refresh_token = decrypt_tokens(row["encrypted_tokens"])
        expires_at, identity = row["expires_at"], identity_of(row["id"], row["connected_at"])
        due_at = expires_at - min(_EXPIRY_MARGIN, (expires_at - row["issued_at"]) / 2) if expires_at else None
        tokens, times = (access_token, refresh_token), (expires_at, due_at)
        return cls(row["id"], row["generation"], *tokens, row["scopes"], identity, *times, row["is_refused"])

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def __repr__(self) -> str:
        return f"ConnectionEntry({self.id})"


def identity_of(connection_id: int, connected_at: datetime) -> str:
    """It changes when the user connects again, and not when the token is refreshed."""
    return f"{connection_id}-{connected_at.timestamp()}"


def decrypt_tokens(encrypted: str) -> tuple[str, str]:
    """Returns the access token, and the refresh token or ""."""
    access_token, refresh_token = from_json(decrypt(encrypted))
    return access_token, refresh_token


def token_columns(tokens: GrantedTokens, now: datetime) -> dict[str, Any]:
    """Returns the columns of a connection that has just been given these tokens, apart from its scopes."""
    return {
        "encrypted_tokens": encrypt(to_json([tokens.access_token, tokens.refresh_token])),
        "can_refresh": bool(tokens.refresh_token),
        "issued_at": now,
        "expires_at": None if tokens.expires_in is None else now + timedelta(seconds=tokens.expires_in),
        **{"is_refused": False, "lease_id": None, "lease_until": None},
    }


def provider_and_user(provider_id: int, user_id: str) -> str:
    return f"{provider_id} {user_id}"


def _read_connections(pairs: Sequence[str]) -> dict[str, ConnectionEntry | None]:
    found: dict[str, ConnectionEntry | None] = dict.fromkeys(pairs)
    for user_ids in in_batches({pair.partition(" ")[2] for pair in pairs}):
        for row in select_rows_where(Connection, _COLUMNS, f"user_id IN ({placeholders(user_ids)})", user_ids):
            if (pair := provider_and_user(row["provider_id"], row["user_id"])) in found:
                found[pair] = ConnectionEntry.of(row)
    return found


# By `provider_and_user`. It is None for a user who has not connected.
CONNECTIONS = RowKind("connection", _read_connections, reads_in_batches=True)


def key_of_connection(provider_id: int, user_id: str) -> str:
    return CONNECTIONS.key(provider_and_user(provider_id, user_id))
