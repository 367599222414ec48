"""OAuth2's scopes and tokens as providers write them."""

import re
from typing import Any, NamedTuple

# RFC 6749 also allows a comma in a scope, but GitHub and Slack separate scopes with it.
SCOPE = re.compile(r"[\x21\x23-\x2b\x2d-\x5b\x5d-\x7e]{1,200}")
# Only such a code is passed on from a provider's error, since any other text of it could hold a secret.
ERROR_CODE = re.compile(r"[a-z_]{1,40}")
MAX_TOKEN_LENGTH = 16_000
MAX_TOKEN_SECONDS = 100 * 365 * 86_400
_MAX_SCOPES = 200


class GrantedTokens(NamedTuple):
    access_token: str
    refresh_token: str = ""
    # None if the token does not expire, or the provider does not say when.
    expires_in: float | None = None
    # None if the provider does not say, which means that it granted what was asked for.
    scopes: list[str] | None = None

    def __repr__(self) -> str:
        return "GrantedTokens(...)"


def is_token(text: Any) -> bool:
    """Returns whether the text can be sent in a header."""
    return isinstance(text, str) and 0 < len(text) <= MAX_TOKEN_LENGTH and text.isascii() and text.isprintable()


def split_scopes(written: Any) -> list[str]:
    """Reads scopes from a list, or from text with spaces or commas between them."""
    items = written if isinstance(written, list) else [written]
    scopes = (scope for item in items if isinstance(item, str) for scope in re.split(r"[\s,]+", item))
    return list(dict.fromkeys(filter(SCOPE.fullmatch, scopes)))[:_MAX_SCOPES]


def read_tokens(reply: dict[str, Any]) -> GrantedTokens | None:
    """Reads a token endpoint's reply. Returns None if it has no usable access token."""
    if not is_token(access_token := reply.get("access_token")):
        return None
    refresh_token = reply["refresh_token"] if is_token(reply.get("refresh_token")) else ""
    try:
        seconds = float(reply.get("expires_in") or 0)
    except (TypeError, ValueError, OverflowError):
        seconds = 0
    expires_in = seconds if 0 < seconds <= MAX_TOKEN_SECONDS else None
    return GrantedTokens(str(access_token), refresh_token, expires_in, split_scopes(reply.get("scope")) or None)
