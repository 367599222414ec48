"""Reads and checks the headers, query parameters and body of an agent's request."""

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any
from urllib.parse import unquote_to_bytes

from django.conf import settings
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Scope, Send

from policies.keys import bearer_key
from skills_app.calls.checks.identity import Identity
from skills_app.calls.requests import CallRequest, NamedUser
from skills_app.calls.runtime import current_runtime
from skills_app.calls.user_tokens import MAX_TOKEN_LENGTH
from skills_app.errors import Code, SkillwardError
from skills_app.formats.traces import Trace
from skills_app.infra.large_payloads import LARGE_BYTES
from skills_app.limits import MAX_SIZE_BUDGET, request_too_large
from skills_app.manifests.placement import CONTROL_CHARACTER
from skills_app.messages import either, msg, nearest, shorten

MAX_ID_LENGTH = 200
MAX_KEY_LENGTH = 255
MAX_WAIT_SECONDS = 120
_BODY_READ = "skillward.body_read"
_DISCARD_SECONDS = 2


class _IndexedHeaders(Headers):
    """Starlette searches the whole list for each name, and a call asks for a dozen."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope=scope)
        self._values: dict[str, list[str]] = {}
        for name, value in self.raw:
            self._values.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))

    def get(self, key: str, default: Any = None) -> Any:
        return values[0] if (values := self._values.get(key.lower())) else default

    def getlist(self, key: str) -> list[str]:
        return self._values.get(key.lower(), [])

    def __contains__(self, key: Any) -> bool:
        return key.lower() in self._values


class AgentRequest(Request):
    @cached_property
    def headers(self) -> Headers:
        return _IndexedHeaders(self.scope)


def send_of(request: Request) -> Send:
    """Returns the ASGI `send` that the request was made with, for a response that begins before its handler ends."""
    return request._send


def read_key(request: Request) -> str:
    return bearer_key(request.headers.get("authorization", ""))


def read_id(headers: Headers, header: str, limit: int = MAX_ID_LENGTH) -> str:
    """Reads a header that holds an id. Its bytes are decoded as UTF-8, so that ids may be in any language."""
    values = set(headers.getlist(header))
    try:
        text = values.pop().encode("latin-1").decode().strip() if values else ""
    except UnicodeDecodeError:
        text = "\0"
    if values or len(text) > limit or CONTROL_CHARACTER.search(text):
        cause = msg("The header {header} is repeated, too long or not UTF-8 text.", header=header)
        suggestion = msg("Send it once, as at most {limit} characters of UTF-8.", limit=limit)
        raise SkillwardError(Code.BAD_REQUEST, cause, suggestion)
    return text


def read_user(headers: Headers) -> NamedUser:
    """A malformed token is refused later, when it is checked."""
    user_id = read_id(headers, "X-User-ID")
    if "x-user-id-encoded" in headers:
        user_id = _read_encoded_user(headers, user_id)
    user_token = read_id(headers, "X-User-Token", MAX_TOKEN_LENGTH) if "x-user-token" in headers else ""
    consent_tokens = ", ".join(headers.getlist("x-user-consent-token")).strip()
    # Programs often pass on the whole of the Authorization header that they were sent.
    return NamedUser(user_id, consent_tokens, user_token and (bearer_key(user_token) or user_token))


def _read_encoded_user(headers: Headers, plain: str) -> str:
    """Reads the percent-encoded form of X-User-ID, which is for clients that send only ASCII in a header."""
    decoded = [(b"x-user-id-encoded", unquote_to_bytes(value)) for value in headers.getlist("x-user-id-encoded")]
    if (user_id := read_id(Headers(raw=decoded), "X-User-ID-Encoded")) != plain and plain:
        cause = msg("X-User-ID and X-User-ID-Encoded name different users.")
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Send only one of the two."))
    return user_id


def refuse_unknown_parameters(given: Iterable[str], known: Collection[str]) -> None:
    """Refuses a query parameter that a list does not have, since ignoring a filter would give a wrong list."""
    for name in given:
        # Libraries add names such as `_`, to get past caches. No filter begins in that way.
        if name not in known and not name.startswith("_"):
            cause = msg("There is no parameter named {name!r} here.", name=shorten(name, 40))
            suggestion = msg("Use {known}.", known=either(nearest(name, known) or known))
            raise SkillwardError(Code.BAD_REQUEST, cause, suggestion)


def refuse_repeated_parameters(given: Iterable[str]) -> None:
    for name, count in Counter(given).items():
        if count > 1:
            cause = msg("The parameter {name!r} is repeated.", name=shorten(name, 40))
            raise SkillwardError(Code.BAD_REQUEST, cause, msg("Send it once."))


def read_number(request: Request, name: str, default: int, minimum: int, maximum: int) -> int:
    return _checked_number(name, request.query_params.get(name, str(default)), minimum, maximum)


def _checked_number(name: str, text: str, minimum: int, maximum: int) -> int:
    if not (text.isdecimal() and len(text) < 10 and minimum <= int(text) <= maximum):
        cause = msg("{name} cannot be {text!r}.", name=name, text=shorten(text, 20))
        suggestion = msg("Set {name} to a whole number from {least} to {most}.", name=name, least=minimum, most=maximum)
        raise SkillwardError(Code.BAD_REQUEST, cause, suggestion)
    return int(text)


def read_max_chars(name: str, given: Sequence[str]) -> int | None:
    """Reads the values of a header or a query parameter that sets a size budget. The smallest applies."""
    return min((_checked_number(name, text, 1, MAX_SIZE_BUDGET) for text in given if text), default=None)


def read_budget(headers: Headers) -> int | None:
    return read_max_chars("X-Max-Chars", given) if (given := headers.getlist("x-max-chars")) else None


def read_wait(request: Request) -> int:
    return read_number(request, "wait", 0, 0, MAX_WAIT_SECONDS)


def read_list(request: Request, name: str) -> list[str]:
    """Reads a query parameter that may be repeated, or may hold several values separated by commas."""
    values = re.split("[,，]", ",".join(request.query_params.getlist(name)))
    return list(filter(None, map(str.strip, values)))


def read_choice(request: Request, name: str, choices: Sequence[str], default: str = "") -> str:
    text = request.query_params.get(name) or default
    if text != default and text not in choices:
        cause = msg("{name} cannot be {text!r}.", name=name, text=shorten(text, 20))
        suggestion = msg("Set {name} to one of: {choices}.", name=name, choices=", ".join(choices))
        raise SkillwardError(Code.BAD_REQUEST, cause, suggestion)
    return text


async def read_body(request: Request, limit: int) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise request_too_large(limit)
    chunks, size, has_more = [], 0, True
    while has_more:
        if (message := await request.receive())["type"] != "http.request":
            raise SkillwardError(Code.BAD_REQUEST, msg("The request was cut short."), msg("Send it again."))
        chunks.append(chunk := message.get("body", b""))
        if (size := size + len(chunk)) > limit:
            raise request_too_large(limit)
        has_more = message.get("more_body", False)
    request.scope[_BODY_READ] = True
    return b"".join(chunks)


def room_to_parse(request: Request, identity: Identity, body: bytes) -> AbstractAsyncContextManager[None]:
    """Waits until the process has memory for a large body. Raises SkillwardError if that takes too long."""
    if len(body) < LARGE_BYTES:
        return contextlib.nullcontext()
    has_key = "idempotency-key" in request.headers or b"/idempotency-key" in body
    return current_runtime().received_inputs.holding(
        identity.caller.id, body, settings.SLOT_WAIT_SECONDS, has_key=has_key
    )


async def closing_headers(request: Request) -> dict[str, str]:
    """Tells the client that the connection will close if the body was left unread, so it sends no more on it."""
    if _BODY_READ in request.scope:
        return {}
    has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
    if has_body and "x-forwarded-for" in request.headers:
        await _discard_body(request)
    return {"Connection": "close"} if has_body else {}


async def _discard_body(request: Request) -> None:
    """Lets a proxy finish sending. If the connection closed first, nginx would answer 502 in place of our refusal."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while (await request.receive()).get("more_body"):
                pass


def prefers_async(header: str) -> bool:
    return "respond-async" in (preference.partition(";")[0].strip() for preference in header.lower().split(","))


def read_call_headers(request: Request) -> CallRequest:
    call = CallRequest(request.path_params["name"], request.path_params.get("version"))
    call.respond_async = prefers_async(",".join(request.headers.getlist("prefer")))
    try:
        read_call_options(request.headers, call)
        _refuse_dry_run_parameter(request)
        if not call.context_id:
            suggestion = msg("Send X-Skill-Context-ID with an id for your task, the same on each of its calls.")
            raise SkillwardError(Code.BAD_REQUEST, msg("The header X-Skill-Context-ID is missing."), suggestion)
    except SkillwardError as error:
        call.malformed = error
    return call


def read_call_options(headers: Headers, call: CallRequest) -> None:
    if traceparent := headers.get("traceparent"):
        call.trace = Trace.from_headers(traceparent, ",".join(headers.getlist("tracestate")))
    call.context_id = read_id(headers, "X-Skill-Context-ID")
    call.user_id, call.consent_token, call.user_token = read_user(headers)
    call.dry_run = _is_dry_run(headers)
    call.idempotency_key = _idempotency_key(headers)
    call.max_chars = read_budget(headers)


def _idempotency_key(headers: Headers) -> str:
    key = read_id(headers, "Idempotency-Key", MAX_KEY_LENGTH)
    if not key and "idempotency-key" in headers:
        cause = msg("The header Idempotency-Key is empty, so it would protect nothing.")
        suggestion = msg("Send a new random value for each action, and the same one on its retries.")
        raise SkillwardError(Code.BAD_REQUEST, cause, suggestion)
    return key


def _refuse_dry_run_parameter(request: Request) -> None:
    """The management API has such parameters. Ignoring one here would make a call that was meant only to be tried."""
    for name in request.query_params if request.scope["query_string"] else ():
        if re.fullmatch("dry[-_]?run|preview", name, re.IGNORECASE):
            cause = msg("There is no parameter named {name!r} here.", name=name)
            raise SkillwardError(Code.BAD_REQUEST, cause, msg("Set X-Execution-Mode to execute or dry-run."))


def _is_dry_run(headers: Headers) -> bool:
    mode = ", ".join(headers.getlist("x-execution-mode") or ["execute"])
    if mode not in ("execute", "dry-run"):
        cause = msg("X-Execution-Mode cannot be {mode!r}.", mode=shorten(mode, 40))
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Set X-Execution-Mode to execute or dry-run."))
    return mode == "dry-run"
