"""Converts an operation's security requirement to a manifest's `auth`, and names the variables for its secrets."""

import hashlib
from enum import IntEnum
from typing import Any

from skills_app.imports.drafts import SkipError, snake_case, text_of
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.parsing import ApiObject, listed, mapping
from skills_app.manifests.endpoints import origin_of
from skills_app.messages import msg

_RESERVED_PREFIXES = ("SKILLWARD", "DJANGO", "CELERY", "GRANIAN", "POSTGRES", "REDIS", "DATABASE")


class _Upkeep(IntEnum):
    """How much attention a credential needs, from least to most."""

    NONE = 0
    # A bearer token may be a key that lasts, or may expire.
    UNKNOWN = 1
    # A person must sign in to get the token or the cookie, and must do so again when it expires.
    A_PERSON = 2


def auth_of(api: Api, operation: ApiObject, prefix: str, server: str) -> dict[str, Any]:
    """Returns `auth` for the best security alternative that is supported. Its variables' names start with `prefix`."""
    return _choice(api, operation, prefix, server)[1]


def auth_notes(api: Api, operation: ApiObject) -> list[str]:
    """Returns what a reviewer should know about the credential that `auth_of` chose."""
    (upkeep, auth), alternatives = _choice(api, operation, "", ""), _alternatives(api, operation)
    notes: list[str] = []
    if auth and {} in alternatives:
        notes.append(msg("Its credential is optional, and is sent. To send none, import it with no auth."))
    elif not auth and any(alternatives):
        notes.append(msg("Its credential is optional, and of a kind that is not supported, so none is sent."))
    if upkeep is _Upkeep.A_PERSON:
        notes.append(msg("Its credential comes from a person's sign-in, and must be replaced when it expires."))
    return notes


def security_schemes(api: Api) -> ApiObject:
    return mapping(api.root.get("securityDefinitions") or mapping(api.root.get("components")).get("securitySchemes"))


def _alternatives(api: Api, operation: ApiObject) -> list[ApiObject]:
    written = operation.get("security", api.root.get("security"))
    api.resolve(written)  # If it is in a file that was not read, the operation must not pass for a public one.
    return list(map(mapping, listed(written)))


def _choice(api: Api, operation: ApiObject, prefix: str, server: str) -> tuple[_Upkeep, dict[str, Any]]:
    alternatives, usable, failure = _alternatives(api, operation), [], None
    unsupported: dict[str, None] = {}
    for alternative in filter(None, alternatives):
        try:
            schemes = {name: api.resolve(security_schemes(api).get(name)) for name in alternative}
        except SkipError as skip:
            failure = skip
            continue
        parts = [_scheme(schemes[name], _variable(prefix, name), listed(alternative[name]), server) for name in schemes]
        for (name, scheme), part in zip(schemes.items(), parts, strict=True):
            unsupported |= {} if part else {f"{name} ({scheme.get('scheme', scheme.get('type'))!r})": None}
        if all(parts):
            usable.append((max(map(_upkeep, schemes.values(), parts)), _combined(parts)))
    if usable:
        # The document's order decides, except that a bearer token gives way to one that Skillward can renew.
        renews = any(auth["type"] == "oauth2" for _, auth in usable)
        return min(usable, key=lambda each: each[0] if renews else each[0] is _Upkeep.A_PERSON)
    if not alternatives or {} in alternatives:
        return _Upkeep.NONE, {}
    names = text_of(", ".join(unsupported), 200)
    cause = msg("It signs in by {names}, which is not supported. Give the import its own auth.", names=names)
    raise failure or SkipError(cause)


def _upkeep(scheme: ApiObject, auth: dict[str, Any]) -> _Upkeep:
    if auth["type"] == "bearer_token":
        return _Upkeep.UNKNOWN if scheme.get("type") == "http" else _Upkeep.A_PERSON
    return _Upkeep.A_PERSON if "cookie_name" in auth else _Upkeep.NONE


def _combined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    first, *others = sorted(parts, key=lambda part: (part["type"] == "api_key", part["type"] != "oauth2"))
    # Every type but api_key uses the Authorization header, so several of those count as one credential.
    keys = [other for other in others if other["type"] == "api_key"]
    also = [{key: value for key, value in other.items() if key != "type"} for other in keys]
    return first | ({"also": also} if also else {})


def _distinct_word(text: str) -> str:
    """Returns the text in snake case. Long or non-ASCII text gets a hash, so that two APIs do not share a secret."""
    if text.isascii() and 0 < len(word := snake_case(text)) <= 40:
        return word
    return f"{snake_case(text)[:30]}_{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("_")


def _variable(prefix: str, scheme: str) -> str:
    name = "_".join(map(_distinct_word, (prefix, scheme))).replace("-", "_").upper()
    return name if name[0].isalpha() and not name.startswith(_RESERVED_PREFIXES) else f"API_{name}"


def _absolute(url: str, server: str) -> str:
    if "://" in url:
        return url
    return origin_of(server) + url if url.startswith("/") else f"{server}/{url}"


def _needs_another_flow(flows: ApiObject, scopes: list[Any]) -> bool:
    """Returns whether the client credentials flow lists its scopes, and lacks a needed one that another flow has."""
    offered = {name: mapping(mapping(flow).get("scopes")) for name, flow in flows.items()}
    own = offered.pop("clientCredentials")
    return bool(own) and any(scope not in own and scope in other for scope in scopes for other in offered.values())


def _scheme(scheme: ApiObject, variable: str, scopes: list[Any], server: str) -> dict[str, Any]:
    """Returns one security scheme as a manifest's `auth`, or an empty dict if the scheme is not supported."""
    kind = str(scheme.get("scheme") if scheme.get("type") == "http" else scheme.get("type")).lower()
    if kind == "basic":
        sources = {"username_source": f"env:{variable}_USERNAME", "password_source": f"env:{variable}_PASSWORD"}
        return {"type": "basic", **sources}
    if kind == "apikey" and scheme.get("in") in ("header", "query", "cookie"):
        return {"type": "api_key", "token_source": f"env:{variable}", f"{scheme['in']}_name": scheme.get("name")}
    flows = {"clientCredentials": scheme} if scheme.get("flow") == "application" else mapping(scheme.get("flows"))
    token_url = mapping(flows.get("clientCredentials")).get("tokenUrl")
    if kind == "oauth2" and list(flows) == ["clientCredentials"] and not isinstance(token_url, str):
        return {}
    if kind == "oauth2" and isinstance(token_url, str) and not _needs_another_flow(flows, scopes):
        return {
            "type": "oauth2",
            "token_url": _absolute(token_url, server),
            **{f"{part}_source": f"env:{variable}_{part.upper()}" for part in ("client_id", "client_secret")},
            **({"scopes": scopes} if scopes else {}),
        }
    # The other OAuth flows need a person, who can fetch a token and put it in the variable.
    if kind in ("bearer", "oauth2", "openidconnect"):
        return {"type": "bearer_token", "token_source": f"env:{variable}"}
    return {}
