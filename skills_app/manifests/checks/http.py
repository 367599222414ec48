"""Checks an HTTP or MCP skill's endpoint, auth and request bindings when it is loaded."""

import re
from collections.abc import Iterator

from skills_app.formats.jsontext import Path, as_text
from skills_app.formats.mcp import STDIO
from skills_app.formats.oauth import SCOPE
from skills_app.manifests.bindings import bindable_sources, is_bindable
from skills_app.manifests.checks.resources import check_resource
from skills_app.manifests.documents import Document
from skills_app.manifests.encoding import PATH_STYLES
from skills_app.manifests.endpoints import parse_endpoint
from skills_app.manifests.findings import Finding
from skills_app.manifests.manifest import PLACES, Execution, Manifest
from skills_app.manifests.placement import CONTROL_CHARACTER, Layout
from skills_app.messages import either, msg
from skills_app.schemas.schema import properties_of, required_of

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_PLATFORM_HEADERS = {
    *("host", "content-length", "transfer-encoding", "connection", "upgrade", "expect", "te"),
    *("idempotency-key", "x-skill-context-id"),
}
_MCP_NAMES = ("tool", "resource", "prompt")
_ONLY_MCP = (
    *(*_MCP_NAMES, "mime_type", "tool_digest", "param_headers"),
    *("session", "mcp_revision", "max_duration_ms", "client_requests"),
)
_WHOLE_FORMATS = ("text", "ndjson", "binary")
_AUTH_HEADERS = {"authorization", "proxy-authorization", "cookie"}
_KEY_PLACES = ("header_name", "query_name", "cookie_name")
# For each auth type: the groups of keys from which exactly one key is needed, and then the optional keys.
_AUTH_KEYS: dict[str, tuple[list[tuple[str, ...]], list[str]]] = {
    "bearer_token": ([("token_source",)], ["header_name"]),
    "api_key": ([("token_source",), _KEY_PLACES], []),
    "basic": ([("username", "username_source"), ("password_source",)], []),
    "oauth2": (
        [("token_url",), ("client_id", "client_id_source"), ("client_secret_source",)],
        ["scopes", "client_auth", "audience", "resource"],
    ),
    "user_oauth": ([("provider",)], ["scopes", "header_name"]),
    "user_key": ([("provider",)], list(_KEY_PLACES)),
}


def check_http(source: Document, manifest: Manifest) -> Iterator[Finding]:
    execution = manifest.execution
    if execution.resource and not execution.is_http:
        yield from check_resource(source.at("execution"), manifest)
    if not execution.is_http_or_mcp:
        return
    at = source.at("execution")
    if not execution.endpoint:
        fix = msg("Add the URL to call, such as ${{API_URL}}/v1/items.")
        yield at.finding("missing_key", ("endpoint",), msg("execution.endpoint is missing."), fix)
        return
    nodes = manifest.input_schema.at()
    inputs = {*properties_of(nodes), *required_of(nodes)}
    yield from _check_keys_of_method(source, manifest)
    if execution.is_http:
        yield from _check_url(at, ("endpoint",), execution.endpoint, inputs | set(execution.request.get("path", ())))
        yield from _check_body(at, execution, inputs)
        yield from _check_styles(at, manifest)
    elif not STDIO.fullmatch(execution.endpoint):
        yield from _check_url(at, ("endpoint",), execution.endpoint, set())
    if execution.health_check:
        yield from _check_url(at, ("health_check",), execution.health_check, set())
    if execution.auth:
        yield from _check_auth(at, execution)
    yield from _check_bindings(at, execution, bindable_sources(manifest.input_schema))


def _check_keys_of_method(source: Document, manifest: Manifest) -> Iterator[Finding]:
    execution, written = manifest.execution, manifest.document["execution"]
    unused: list[Path] = [("execution", key) for key in _ONLY_MCP if execution.is_http and key in written]
    if execution.method == "mcp":
        if not execution.upstream_name:
            fix = msg("Add the tool's name, as its server lists it.")
            yield source.finding("missing_key", ("execution", "tool"), msg("execution.tool is missing."), fix)
        keys, places = ["reply_format", "response_headers"], ["body"]
        keys += [name for name in _MCP_NAMES if name != manifest.kind]
        keys += [] if execution.resource else ["mime_type"]
        if execution.speaks_http:
            places.append("header")
        else:
            keys += ["auth", "health_check"]
        unused += [("execution", key) for key in keys if key in written]
        unused += [("execution", "request", key) for key in execution.request if key not in places]
        unused += http_response_keys(manifest)
    for path in unused:
        cause = msg("{key} has no use with this method and endpoint.", key=".".join(map(str, path)))
        yield source.finding("unknown_key", path, cause, msg("Remove it."))


def http_response_keys(manifest: Manifest) -> list[tuple[str, ...]]:
    """Returns the paths of what the manifest has under `response` that only an HTTP skill can use."""
    return [("response", key) for key in manifest.document.get("response", ()) if key != "max_chars"]


def _check_body(at: Document, execution: Execution, inputs: set[str]) -> Iterator[Finding]:
    request = execution.request
    whole, body_format = request.get("whole_body"), request.get("body_format", "json")
    fix, is_input = msg("Correct or remove it."), whole in {f"input.{name}" for name in inputs}
    if whole is not None and (not is_input or "body" in request or body_format not in ("json", *_WHOLE_FORMATS)):
        cause = msg("whole_body must be input.FIELD, with no body bindings, and not in a form or multipart format.")
        yield at.finding("bad_binding", ("request", "whole_body"), cause, fix)
    if (body_format in _WHOLE_FORMATS and not whole) or (body_format == "none" and "body" in request):
        cause = msg("The formats text, ndjson and binary need whole_body, and none takes no body bindings.")
        yield at.finding("bad_binding", ("request", "body_format"), cause, fix)
    if (files := request.get("multipart_for")) and (whole or body_format == "none" or not inputs.issuperset(files)):
        cause = msg("multipart_for lists inputs that are fields of the body.")
        yield at.finding("bad_binding", ("request", "multipart_for"), cause, fix)
    if "part_types" in request and body_format != "multipart" and not files:
        yield at.finding("bad_binding", ("request", "part_types"), msg("part_types is for a multipart body."), fix)


def _check_styles(at: Document, manifest: Manifest) -> Iterator[Finding]:
    layout, fix = Layout(manifest), msg("Correct or remove it.")
    places = {field: {place for place, _ in pairs} for field, pairs in layout.places.items()}
    if not all(map(places.get, layout.styles)):
        cause = msg("A style is for an input that path, query, header or body binds.")
        yield at.finding("bad_binding", ("request", "styles"), cause, fix)
    for key, fields, suited in (
        ("styles", [field for field, style in layout.styles.items() if style in PATH_STYLES], ["path"]),
        ("allow_empty", layout.allow_empty, ["path"]),
        ("allow_reserved", layout.allow_reserved, ["path", "query"]),
    ):
        for field in sorted(fields):
            if not places.get(field) or not places[field].issubset(suited):
                cause = msg("This setting for {name} needs an input in the {place}.", name=field, place=either(suited))
                yield at.finding("bad_binding", ("request", key), cause, fix)


def _check_url(at: Document, path: Path, url: str, inputs: set[str]) -> Iterator[Finding]:
    def finding(cause: str, fix: str) -> Finding:
        return at.finding("bad_endpoint", path, cause, fix)

    parts = parse_endpoint(url)
    text = "".join(part.value for part in parts if part.kind == "text")
    if not re.match(r"https?://[^/?]|\$\{", url, re.IGNORECASE):
        yield finding(msg("The URL has no http or https origin."), msg("Start it with https://HOST or ${{VARIABLE}}."))
    elif re.search(r"[{}#\\\x00-\x1f]", text):
        cause = msg("The URL holds a stray brace, #, backslash or line break.")
        yield finding(cause, msg("Write inputs as {{name}} and variables as ${{NAME}}, and percent-encode the rest."))
    elif re.match(r"https?://[^/?]*@", url, re.IGNORECASE):
        yield finding(msg("The URL holds a user name or password."), msg("Use execution.auth with type basic."))
    for part in parts:
        if part.kind == "input" and part.place == "origin":
            cause = msg("The input {name} would set the host.", name=part.value)
            yield finding(cause, msg('Put inputs after the "/" that follows the host.'))
        elif part.kind == "input" and part.value not in inputs:
            cause = msg("{{{name}}} is not an input that can be used here.", name=part.value)
            yield finding(cause, msg("Declare it in input_schema, or write a variable as ${{NAME}}."))


def _check_auth(at: Document, execution: Execution) -> Iterator[Finding]:
    auth = execution.auth
    needed, optional = _AUTH_KEYS[auth["type"]]
    for group in needed:
        if sum(key in auth for key in group) != 1:
            keys = either(group)
            cause = msg("Auth of type {type} needs exactly one {keys}.", type=auth["type"], keys=keys)
            yield at.finding("bad_auth", ("auth",), cause, msg("Set {keys}.", keys=keys))
    for key in auth.keys() - {"type", "also", *optional, *(key for group in needed for key in group)}:
        cause = msg("Auth of type {type} does not use {key}.", type=auth["type"], key=key)
        yield at.finding("bad_auth", ("auth", key), cause, msg("Remove it."))
    for key in auth.get("also", ()):
        if sum(place in key for place in _KEY_PLACES) != 1:
            cause = msg("Each further key needs exactly one {keys}.", keys=either(_KEY_PLACES))
            yield at.finding("bad_auth", ("auth", "also"), cause, msg("Set {keys}.", keys=either(_KEY_PLACES)))
    for cookie in _credential_names(execution, "cookie_name"):
        if not _HEADER_NAME.fullmatch(cookie):
            cause = msg("{name!r} cannot carry a credential.", name=cookie)
            yield at.finding("bad_auth", ("auth", "cookie_name"), cause, msg("Write the cookie's name alone."))
    for header in _credential_names(execution, "header_name"):
        if not _HEADER_NAME.fullmatch(header) or header.lower() in _PLATFORM_HEADERS:
            cause = msg("{name!r} cannot carry a credential.", name=header)
            yield at.finding("bad_auth", ("auth", "header_name"), cause, msg("Use a header such as X-API-Key."))
    if "token_url" in auth:
        yield from _check_url(at, ("auth", "token_url"), auth["token_url"], set())
    if execution.provider:
        yield from _check_user_auth(at, execution)


def _check_user_auth(at: Document, execution: Execution) -> Iterator[Finding]:
    if sum(place in execution.auth for place in _KEY_PLACES) > 1:
        cause = msg("A user's key is sent in one place.")
        yield at.finding("bad_auth", ("auth",), cause, msg("Keep only one {keys}.", keys=either(_KEY_PLACES)))
    for index, scope in enumerate(execution.auth.get("scopes", ())):
        if not SCOPE.fullmatch(scope):
            cause = msg("{name!r} is not one scope.", name=scope)
            yield at.finding("bad_auth", ("auth", "scopes", index), cause, msg("List each scope by itself."))
    if execution.session == "shared":
        cause = msg("A session that is signed in as one user cannot be shared.")
        yield at.finding("bad_auth", ("session",), cause, msg("Remove it."))


def _credential_names(execution: Execution, key: str) -> list[str]:
    return [part[key] for part in (execution.auth, *execution.auth.get("also", ())) if key in part]


def is_reserved(execution: Execution, place: str, name: str) -> bool:
    """Returns whether Skillward itself sets this header or query parameter."""
    if place == "header":
        credentials = map(str.lower, _credential_names(execution, "header_name"))
        return name.lower() in {*_PLATFORM_HEADERS, *_AUTH_HEADERS, *credentials}
    if place == "cookie":
        return name.lower() in map(str.lower, _credential_names(execution, "cookie_name"))
    return place == "query" and name in _credential_names(execution, "query_name")


def _check_bindings(at: Document, execution: Execution, sources: set[str]) -> Iterator[Finding]:
    in_endpoint = {part.value for part in parse_endpoint(execution.endpoint) if part.kind == "input"}
    for place in PLACES:
        for name, bound in execution.request.get(place, {}).items():
            if isinstance(bound, str) and not is_bindable(bound, sources):
                cause = msg("{bound} is not a declared input or a context field.", bound=bound)
                fix = msg("Use {{value: CONSTANT}} or one of: {sources}.", sources=", ".join(sorted(sources)))
            elif place == "header" and (is_reserved(execution, place, name) or not _HEADER_NAME.fullmatch(name)):
                cause = msg("The header {name!r} cannot be set by a binding.", name=name)
                fix = msg("Choose another header. Credentials go in execution.auth.")
            elif place == "header" and isinstance(bound, dict) and CONTROL_CHARACTER.search(as_text(bound["value"])):
                cause, fix = msg("The header {name!r} holds a line break.", name=name), msg("Write it on one line.")
            elif place == "path" and name not in in_endpoint:
                cause, fix = msg("The endpoint has no {{{name}}}.", name=name), msg("Add it there, or remove it here.")
            elif place in ("query", "cookie") and is_reserved(execution, place, name):
                cause, fix = msg("{name} carries the credential.", name=name), msg("Remove the binding.")
            else:
                continue
            yield at.finding("bad_binding", ("request", place, name), cause, fix)
