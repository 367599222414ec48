"""Finds the authorization server of an MCP server, and registers Skillward there, as MCP's specification prescribes."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.request import parse_http_list, parse_keqv_list

from policies.destinations import split_origin
from policies.models import ClientAuth, Destination
from skills_app.calls.connections.provider_requests import ProviderReply, fetch
from skills_app.calls.runtime import current_runtime
from skills_app.changes.refusals import invalid
from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import to_json
from skills_app.formats.oauth import is_token, split_scopes
from skills_app.messages import msg, shorten

_MAX_URL_LENGTH = 2000
_JSON = {"Content-Type": "application/json", "Accept": "application/json"}
_MCP_HEADERS = _JSON | {"Accept": "application/json, text/event-stream"}
# In order of preference. RFC 8414 makes the first the default.
_AUTH_METHODS = ("client_secret_basic", "client_secret_post", "none")
_BY_HAND = msg("Add the provider with its URLs and client id instead.")


def checked_url(field: str, url: Any) -> str:
    """Returns the URL with its origin normalised. Raises unless that origin is a destination."""
    is_plain = isinstance(url, str) and url.isascii() and url.isprintable() and not {" ", "#"} & set(url)
    if not (is_plain and len(url) <= _MAX_URL_LENGTH and (split := split_origin(url))):
        problem = msg("{url!r} is not a plain http or https URL.", url=shorten(str(url), 100))
        raise invalid(field, problem, msg("Write it whole, and with no password."))
    if not Destination.objects.filter(origin=(origin := split[0])).exists():
        fix = msg("Add it under Destinations, or on the server: skillward allow {origin}", origin=origin)
        raise invalid(field, msg("{origin} is not a destination.", origin=origin), fix)
    return "".join(split)


class Discovery(NamedTuple):
    # Values for the fields of a Provider.
    fields: dict[str, Any]
    # The authorization server's metadata.
    metadata: dict[str, Any]


def discover(mcp_url: str) -> Discovery:
    """Raises SkillwardError. The server chooses most of these URLs, so each must be a destination to be fetched."""
    origin, path = _split(mcp_url)
    challenge = _challenge_of(mcp_url)
    urls = [challenge["resource_metadata"]] if "resource_metadata" in challenge else []
    urls += [f"{origin}/.well-known/oauth-protected-resource{each}" for each in (path, "")]
    protected = _first_document(urls, "authorization_servers")
    # Before MCP had resource metadata, the server's own origin was its authorization server.
    issuers = protected.get("authorization_servers", [origin])
    issuer = next(iter(issuers), None) if isinstance(issuers, list) else None
    metadata = _server_metadata(checked_url("mcp_url", issuer), str(issuer))
    scopes = split_scopes(challenge.get("scope")) or split_scopes(protected.get("scopes_supported"))
    if "offline_access" in split_scopes(metadata.get("scopes_supported")):
        scopes = split_scopes([*scopes, "offline_access"])  # Such a server gives a refresh token only if asked.
    authorize_url = checked_url("mcp_url", metadata.get("authorization_endpoint"))
    if "offline_access" in scopes:  # OpenID Connect has a server ignore that scope without this parameter.
        authorize_url += f"{'&' if '?' in authorize_url else '?'}prompt=consent"
    revoke_url = metadata.get("revocation_endpoint")
    fields = {
        "issuer": metadata["issuer"],
        "origins": [origin],
        "scopes": scopes,
        "resource": _checked_resource(protected.get("resource", origin + path), origin, path),
        "authorize_url": authorize_url,
        "token_url": checked_url("mcp_url", metadata["token_endpoint"]),
        "revoke_url": checked_url("mcp_url", revoke_url) if revoke_url else "",
        "client_auth": _client_auth(_auth_method(metadata)),
    }
    return Discovery(fields, metadata)


def register_client(metadata: dict[str, Any], callbacks: Iterable[str], scopes: list[str]) -> dict[str, Any]:
    """Registers by RFC 7591, and returns `client_id`, `client_secret` and `client_auth`."""
    if not metadata.get("registration_endpoint"):
        fix = msg("Register Skillward there by hand, and give its client id and secret together with this URL.")
        raise invalid("mcp_url", msg("Its authorization server does not let clients register themselves."), fix)
    # Skills may ask for more scopes later, and some servers allow a client only those that it registered.
    scope = " ".join(split_scopes([*scopes, *split_scopes(metadata.get("scopes_supported"))]))
    asked = {
        "client_name": "Skillward",
        "redirect_uris": list(dict.fromkeys(callbacks)),
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": _auth_method(metadata),
        **({"scope": scope} if scope else {}),
    }
    reply = _fetch(metadata["registration_endpoint"], to_json(asked), _JSON)
    given = asked | reply.document
    if reply.status >= 300 or not is_token(given.get("client_id")):
        problem = msg("Its authorization server refused the registration, with {status}.", status=reply.summary)
        fix = msg("Register Skillward there by hand, and give its client id and secret together with this URL.")
        raise invalid("mcp_url", problem, fix)
    method = given["token_endpoint_auth_method"]
    secret = given.get("client_secret") if method != "none" and is_token(given.get("client_secret")) else ""
    return {"client_id": given["client_id"], "client_secret": secret, "client_auth": _client_auth(method)}


def _split(url: str) -> tuple[str, str]:
    """Returns the origin, and the path without a query or a final slash."""
    origin, rest = split_origin(url) or ("", "")
    return origin, rest.partition("?")[0].rstrip("/")


def _fetch(url: Any, *request: Any) -> ProviderReply:
    runtime, url = current_runtime(), checked_url("mcp_url", url)
    runtime.submit(runtime.catalog.reread()).result()  # The destination may have been added a moment ago.
    try:
        return runtime.submit(fetch(runtime, url, *request)).result()
    except SkillwardError as error:
        if error.code is not Code.UPSTREAM_ERROR:
            raise
        problem = msg("{origin} did not answer. {cause}", origin=_split(url)[0], cause=error.message)
        raise invalid("mcp_url", problem, msg("Check the address, and that the server is running.")) from None


def _challenge_of(mcp_url: str) -> dict[str, str]:
    """Returns the parameters of the Bearer challenge with which the server refuses a request that has no token."""
    hello = {"protocolVersion": mcp.HANDSHAKE_REVISIONS[0], "capabilities": {}, "clientInfo": mcp.IMPLEMENTATION}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    challenge = _fetch(mcp_url, to_json(request), _MCP_HEADERS).challenge
    start = challenge.lower().find("bearer ")
    pairs = parse_http_list(challenge[start + len("bearer ") :]) if start >= 0 else []
    return parse_keqv_list([pair for pair in pairs if pair.partition("=")[2]])


def _first_document(urls: list[str], needed_key: str) -> dict[str, Any]:
    replies = map(_fetch, dict.fromkeys(urls))
    return next((reply.document for reply in replies if reply.status == 200 and reply.document.get(needed_key)), {})


def _server_metadata(url: str, issuer: str) -> dict[str, Any]:
    origin, path = _split(url)
    urls = [f"{origin}/.well-known/{name}{path}" for name in ("oauth-authorization-server", "openid-configuration")]
    metadata = _first_document([*urls, f"{origin}{path}/.well-known/openid-configuration"], "token_endpoint")
    if not metadata:
        raise invalid("mcp_url", msg("No OAuth2 metadata was found for that server."), _BY_HAND)
    # Without this check, one server could pass itself off as another, and be sent that one's codes.
    if not isinstance(named := metadata.get("issuer"), str) or named.rstrip("/") != issuer.rstrip("/"):
        problem = msg("The metadata of {issuer} is for another issuer.", issuer=url)
        raise invalid("mcp_url", problem, _BY_HAND)
    if "S256" not in split_scopes(metadata.get("code_challenge_methods_supported")):
        raise invalid("mcp_url", msg("Its authorization server does not say that it supports PKCE."), _BY_HAND)
    return metadata


def _checked_resource(resource: Any, origin: str, path: str) -> str:
    """A server that named another resource would be sent tokens that are valid for that one."""
    own_origin, own_path = _split(resource) if is_token(resource) else ("", "")
    if own_origin != origin or not f"{path}/".startswith(f"{own_path}/"):
        problem = msg("Its metadata is for another server: {resource!r}.", resource=shorten(str(resource), 100))
        raise invalid("mcp_url", problem, msg("Give the URL by which the server knows itself."))
    return str(resource)


def _auth_method(metadata: dict[str, Any]) -> str:
    supported = split_scopes(metadata.get("token_endpoint_auth_methods_supported"))
    return next((method for method in _AUTH_METHODS if method in supported), _AUTH_METHODS[0])


def _client_auth(method: Any) -> str:
    return ClientAuth.BODY.value if method == "client_secret_post" else ClientAuth.BASIC.value
