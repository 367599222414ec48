"""Finds the caller of an agents' route by its API key or its access token, and tells a client where to sign in."""

from urllib.parse import quote

from django.conf import settings
from django.http.request import split_domain_port
from starlette.requests import Request

from policies.keys import ACCESS_TOKEN_PREFIX
from skills_app.calls.checks.identity import Identity, authenticate_key, authenticate_token
from skills_app.calls.runtime import current_runtime
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.gateway.requests import read_key

# The first path segments of the routes that take an access token.
AGENTS_ROOTS = ("mcp", "skills", "calls")
RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"


async def authenticate(request: Request, snapshot: Snapshot | None = None) -> Identity:
    if (key := read_key(request)).startswith(ACCESS_TOKEN_PREFIX):
        return await authenticate_token(current_runtime(), key, _public_url(request), snapshot)
    return await authenticate_key(current_runtime(), key, snapshot)


def _public_url(request: Request) -> str:
    """Gives the same as `public_url` in governance/addresses.py does for Django's requests."""
    if settings.PUBLIC_URL:
        return settings.PUBLIC_URL
    host = request.headers.get("host", "")
    return f"http://{host}" if split_domain_port(host)[0] else settings.OWN_URL


def challenge(request: Request) -> str:
    """Returns the WWW-Authenticate header of a 401."""
    if (root := request.scope["path"].split("/")[1]) not in AGENTS_ROOTS:
        return "Bearer"
    # A client checks that the metadata names the URL that it was given. REST's clients are given the server's own.
    path = quote(request.scope["path"].rstrip("/")[:100], errors="replace") if root == "mcp" else ""
    metadata = f"{_public_url(request)}{RESOURCE_METADATA_PATH}{path}"
    return f'Bearer resource_metadata="{metadata}"' + (', error="invalid_token"' if read_key(request) else "")
