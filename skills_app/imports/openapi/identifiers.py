"""Finds the fields that are named like a token but are ids, and marks them so that they are not masked.

An agent that gets "[REDACTED]" for a doc_token cannot pass it to the next operation.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from skills_app.imports.drafts import Draft, snake_case
from skills_app.imports.openapi.auth import security_schemes
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.parsing import mapping
from skills_app.messages import msg, shorten
from skills_app.schemas.schema import Node, Schema, subschemas
from skills_app.schemas.sensitive_names import sensitivity_of

# A token with one of these words in its name gives access to something, wherever it is sent.
_CREDENTIAL_WORDS = {
    *("access", "refresh", "id", "identity", "auth", "authentication", "authorization", "oauth", "bearer", "jwt"),
    *("api", "client", "session", "login", "sso", "saml", "user", "account", "admin", "service", "personal", "private"),
    *("secret", "password", "reset", "recovery", "security", "signing", "csrf", "xsrf", "mfa", "otp", "magic", "key"),
    *("verification", "verify", "confirmation", "confirm", "activation", "registration", "enrollment", "invite"),
    *("invitation", "webhook", "hook", "interaction", "bot", "deploy", "runner", "agent", "trigger", "push", "device"),
    *("tenant", "license", "share", "payment", "card", "vault", "root", "master", "impersonation", "github", "slack"),
}
_DESCRIBED_AS_CREDENTIAL = re.compile(
    r"secret|credential|authenticat|authoriz|password|bearer|grants? access|密钥|凭证|凭据|鉴权|认证", re.IGNORECASE
)
_SIGN_IN_PATH = re.compile(r"\b(o?auth\w*|log-?in|sign-?in|sessions?|tokens?|credentials?)(/|$)", re.IGNORECASE)
_SIGN_IN_FIELDS = {"expires_in", "expiresIn", "token_type", "tokenType"}


@dataclass(frozen=True)
class _Use:
    """One place where a draft has a field that is named like a token."""

    draft: Draft
    # "reply", or where the request has it: "path", "query", "header", "cookie" or "body".
    place: str
    name: str
    node: Node
    flags: set[bool]
    is_a_credential: bool


def mark_identifiers(api: Api, drafts: list[Draft]) -> None:
    uses: dict[str, list[_Use]] = defaultdict(list)
    for draft in drafts:
        for use in (*_reply_uses(draft), *_request_uses(draft)):
            uses[_key(use.name)].append(use)
    sign_in_names = {_key(str(mapping(scheme).get("name"))) for scheme in security_schemes(api).values()}
    marked: dict[str, set[str]] = defaultdict(set)
    for key, found in uses.items():
        if key not in sign_in_names and _is_an_id(key, found):
            for use in (use for use in found if not use.flags):
                use.node["x-sensitive"] = False
                marked[use.draft.key].add(use.name)
    for draft in drafts:
        if names := shorten(", ".join(sorted(marked[draft.key])), 200):
            note = msg("These look like ids, and are not masked: {names}. Check that none is a secret.", names=names)
            draft.notes.append(note)


def _is_an_id(key: str, uses: list[_Use]) -> bool:
    if any(use.is_a_credential or True in use.flags or use.place in ("header", "cookie") for use in uses):
        return False
    # An app_token names an app in a path, and elsewhere is usually the app's key.
    places = ("path",) if key == "app_token" else ("path", "query")
    givers = {use.draft.key for use in uses if use.place == "reply"}
    return any(use.place in places and givers - {use.draft.key} for use in uses)


def _key(name: str) -> str:
    return snake_case(name).replace("-", "_")


@lru_cache(maxsize=4096)
def _may_be_an_id(name: str) -> bool:
    *words, last = _key(name).split("_")
    return last == "token" and bool(words) and _CREDENTIAL_WORDS.isdisjoint(words) and bool(sensitivity_of(name))


def _token_fields(root: Node | None) -> Iterator[tuple[Node, str]]:
    for _, node in subschemas(root):
        properties = mapping(node.get("properties"))
        yield from ((properties, name) for name in properties if _may_be_an_id(name))


def _use(draft: Draft, place: str, name: str, node: Node, root: Node, *, is_from_sign_in: bool = False) -> _Use:
    nodes = Schema(root).expand(node)
    flags = {each["x-sensitive"] for each in nodes if "x-sensitive" in each}
    is_described_so = any(_DESCRIBED_AS_CREDENTIAL.search(each.get("description", "")) for each in nodes)
    return _Use(draft, place, name, node, flags, is_from_sign_in or is_described_so)


def _reply_uses(draft: Draft) -> Iterator[_Use]:
    root = draft.document["contract"].get("output_schema")
    for properties, name in _token_fields(root):
        is_from_sign_in = bool(_SIGN_IN_PATH.search(draft.key)) or not _SIGN_IN_FIELDS.isdisjoint(properties)
        if isinstance(properties[name], dict):
            yield _use(draft, "reply", name, properties[name], root, is_from_sign_in=is_from_sign_in)


def _request_uses(draft: Draft) -> Iterator[_Use]:
    root, request = draft.document["contract"]["input_schema"], draft.document["execution"].get("request", {})
    places = {
        source.removeprefix("input."): (place, name)
        for place in ("path", "query", "header", "cookie", "body")
        for name, source in request.get(place, {}).items()
        if isinstance(source, str)
    }
    for properties, field in _token_fields(root):
        place, name = places.get(field, ("body", field)) if properties is root["properties"] else ("body", field)
        if isinstance(properties[field], dict):
            yield _use(draft, place, name, properties[field], root)


def masking_hints(root: Node) -> int:
    """Counts the fields of a schema that are marked as sensitive or not, or that `mark_identifiers` may mark."""
    return sum("x-sensitive" in node for _, node in subschemas(root)) + sum(1 for _ in _token_fields(root))
