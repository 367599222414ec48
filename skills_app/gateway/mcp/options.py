"""Reads the options that an MCP client sends in the URL, in headers and in `_meta`."""

from dataclasses import dataclass, replace
from typing import Any

from django.conf import settings
from starlette.requests import Request

from skills_app.calls.checks.routing import toolset_named
from skills_app.calls.requests import CallRequest
from skills_app.calls.results.size_budget import smallest
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.calls.user_tokens import MAX_TOKEN_LENGTH
from skills_app.errors import Code, SkillwardError
from skills_app.formats.traces import Trace
from skills_app.gateway.mcp.tools import VERSION_META_KEY
from skills_app.gateway.requests import (
    MAX_ID_LENGTH,
    MAX_KEY_LENGTH,
    read_call_options,
    read_choice,
    read_list,
    read_max_chars,
    refuse_unknown_parameters,
)
from skills_app.manifests.placement import CONTROL_CHARACTER
from skills_app.messages import either, joined, msg, nearest, shorten

_PARAMETERS = ("tags", "pin", "mode", "max_chars")
_PREFIX = "skillward/"
# For each key of `_meta`: the equivalent header, and the maximum length of its value.
_KEYS = {
    "context-id": ("X-Skill-Context-ID", MAX_ID_LENGTH),
    "user-id": ("X-User-ID", MAX_ID_LENGTH),
    "user-token": ("X-User-Token", MAX_TOKEN_LENGTH),
    "consent-token": ("X-User-Consent-Token", 8000),
    "idempotency-key": ("Idempotency-Key", MAX_KEY_LENGTH),
    "execution-mode": ("X-Execution-Mode", 40),
}
# The person who configured the client chose these headers, so a request's `_meta` may not override them.
_FIXED_HEADERS = ("X-User-ID", "X-User-Token", "X-Execution-Mode")


@dataclass(frozen=True)
class ToolScope:
    """Which of a caller's skills one MCP URL shows, at which versions, whether as a list, and with what budget."""

    tags: frozenset[str]
    pins: dict[str, str]
    search_mode: bool
    max_chars: int | None = None
    toolset: str = ""


_ALL_SKILLS = ToolScope(frozenset(), {}, search_mode=False)


def read_scope(request: Request, snapshot: Snapshot) -> ToolScope:
    scope = _scope_of_query(request)
    if (name := request.scope["path_params"].get("toolset")) is None:
        return scope
    return replace(scope, toolset=name, max_chars=smallest(scope.max_chars, toolset_named(snapshot, name).max_chars))


def _scope_of_query(request: Request) -> ToolScope:
    if not request.scope["query_string"]:
        return _ALL_SKILLS
    if any(nearest(name, ["toolset"]) for name in request.query_params):
        cause = msg("An MCP URL names its toolset in the path.")
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Use /mcp/NAME."))
    # Some clients add parameters of their own. A misspelt one of ours is refused, as it would offer every skill.
    refuse_unknown_parameters([name for name in request.query_params if nearest(name, _PARAMETERS)], _PARAMETERS)
    pins: dict[str, str] = {}
    for pin in read_list(request, "pin"):
        name, _, number = pin.partition("@")
        if not number or pins.setdefault(name, number) != number:
            cause = msg("pin cannot be {pin!r}.", pin=shorten(pin, 80))
            raise SkillwardError(Code.BAD_REQUEST, cause, msg("Pin each skill once, as in pin=air_quality@1.0.0."))
    mode = read_choice(request, "mode", ("list", "search"), "list")
    max_chars = read_max_chars("max_chars", request.query_params.getlist("max_chars"))
    return ToolScope(frozenset(read_list(request, "tags")), pins, mode == "search", max_chars)


def read_options(request: Request, meta: dict[str, Any], call: CallRequest) -> None:
    call.wait_seconds = settings.MCP_WAIT_SECONDS
    call.joins_duplicate = call.parses_text = call.skips_ended_consents = True
    try:
        _read_headers_and_meta(request, meta, call)
    except SkillwardError as error:
        advice = msg("You cannot correct this. Tell the user that this client's settings need this change:")
        error.suggestion = joined((advice, error.suggestion))
        raise


def _read_headers_and_meta(request: Request, meta: dict[str, Any], call: CallRequest) -> None:
    headers = request.headers
    for key, value in meta.items():
        # Some clients, such as the OpenAI Agents SDK, send a tool's own `_meta` back with each call.
        if key.startswith(_PREFIX) and key != VERSION_META_KEY and value is not None:
            header, text = _as_header(key, value)
            if header in _FIXED_HEADERS and headers.get(header, text).strip() not in (text, ""):
                cause = msg("{key} differs from the header {header}.", key=key, header=header)
                raise SkillwardError(Code.BAD_REQUEST, cause, msg("Send only one of the two."))
            headers = headers.mutablecopy()
            headers[header] = text
    read_call_options(headers, call)
    if "traceparent" in meta:
        call.trace = Trace.from_headers(meta["traceparent"], meta.get("tracestate"))


def _as_header(key: str, value: Any) -> tuple[str, str]:
    """Converts a `_meta` entry to a header. Unknown keys are refused, or a typo could make a dry run a real call."""
    if (name := key.removeprefix(_PREFIX)) not in _KEYS:
        known = either(_PREFIX + each for each in nearest(name, _KEYS) or _KEYS)
        cause = msg("{key} is not a known key of _meta.", key=shorten(key, 80))
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Use {known}.", known=known))
    header, limit = _KEYS[name]
    if not isinstance(value, str) or len(value) > limit or CONTROL_CHARACTER.search(value):
        cause = msg("{key} is not one line of text, of at most {limit} characters.", key=key, limit=limit)
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Correct it in _meta."))
    return header, value.strip().encode().decode("latin-1")
