"""Converts an operation's security requirement to a manifest's `auth`, and names the variables for its secrets."""

import hashlib
from typing import Any

from skills_app.imports.drafts import SkipError, snake_case
from skills_app.imports.openapi.document import Api, ApiObject, listed, mapping
from skills_app.manifests.endpoints import origin_of
from skills_app.messages import msg

_RESERVED_PREFIXES = ("SKILLWARD", "DJANGO", "CELERY", "GRANIAN", "POSTGRES", "REDIS", "DATABASE")


def auth_of(api: Api, operation: ApiObject, prefix: str, server: str) -> dict[str, Any]:
    """Returns `auth` for the first security alternative that is supported. Its variables' names start with `prefix`."""
    schemes = mapping(api.root.get("securityDefinitions") or mapping(api.root.get("components")).get("securitySchemes"))
    alternatives = list(map(mapping, listed(operation.get("security", api.root.get("security")))))
    for alternative in alternatives:
        parts = [
            _scheme(api.resolve(schemes.get(name)), _variable(prefix, name), listed(scopes), server)
            for name, scopes in alternative.items()
        ]
        if not all(parts):
            continue
        first, *others = sorted(parts, key=lambda part: part["type"] == "api_key") or [{}]
        # Every type but api_key uses the Authorization header, so several of those count as one credential.
        keys = [other for other in others if other["type"] == "api_key"]
        also = [{key: value for key, value in other.items() if key != "type"} for other in keys]
        return first | ({"also": also} if also else {})
    if alternatives:
        names = ", ".join(dict.fromkeys(name for alternative in alternatives for name in alternative))
        cause = msg("It signs in by {names}, which is not supported. Give the import its own auth.", names=names)
        raise SkipError(cause)
    return {}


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


def _scheme(scheme: ApiObject, variable: str, scopes: list[Any], server: str) -> dict[str, Any]:
    """Returns one security scheme as a manifest's `auth`, or an empty dict if the scheme is not supported."""
    kind = str(scheme.get("scheme") if scheme.get("type") == "http" else scheme.get("type")).lower()
    if kind == "basic":
        sources = {"username_source": f"env:{variable}_USERNAME", "password_source": f"env:{variable}_PASSWORD"}
        return {"type": "basic", **sources}
    if kind == "apikey" and scheme.get("in") in ("header", "query"):
        return {"type": "api_key", "token_source": f"env:{variable}", f"{scheme['in']}_name": scheme.get("name")}
    flows = {"clientCredentials": scheme} if scheme.get("flow") == "application" else mapping(scheme.get("flows"))
    if kind == "oauth2" and list(flows) == ["clientCredentials"]:
        if not isinstance(token_url := mapping(flows["clientCredentials"]).get("tokenUrl"), str):
            return {}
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
