"""Turns an upstream's HTTP reply into a skill's data or error."""

import base64
import contextlib
import math
import time
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import JsonError, as_text, check_value, parse_json
from skills_app.infra.outbound import HttpReply
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.templates import MissingValueError, fill, lacks_value, placeholders, render
from skills_app.messages import msg, phrase, shorten
from skills_app.runners.base import AttemptError, Job, ResultFlag, UpstreamEffect
from skills_app.schemas.redaction import Redaction, Secrets, redact
from skills_app.schemas.schema import types_of

_REASON_KEYS = ("error_message", "message", "error_description", "detail", "reason", "errmsg", "msg", "error", "title")
# With these statuses, the upstream has refused the request without acting on it.
_NOT_PROCESSED = (401, 407, 429)
_MAX_REASON_LENGTH = 500
_MAX_RETRY_AFTER_SECONDS = 86_400


def read_reply(reply: HttpReply, manifest: Manifest, job: Job) -> Any:
    if reported := reply.headers.get("X-Consumed-Resources"):
        with contextlib.suppress(JsonError):
            job.consume(parse_json(reported, 4))
    if not 200 <= reply.status < 300:
        raise _failure(reply, manifest, job)
    if _is_partial(reply, manifest):
        job.flags.add(ResultFlag.PARTIAL)
    try:
        return _data(reply, manifest, job)
    except JsonError as error:
        cause = msg("The upstream's reply cannot be used: {cause}.", cause=error.message)
        suggestion = msg("Tell the user that the skill failed. Its author must correct the upstream or the contract.")
        raise AttemptError(SkillwardError(Code.OUTPUT_INVALID, cause, suggestion), UpstreamEffect.ANSWERED) from None


@lru_cache(maxsize=1024)
def _expected_body(manifest: Manifest) -> tuple[bool, list[str] | None]:
    """Returns whether the template reads fields of the body, and the types that the output schema allows the body."""
    paths = [steps or [] for _, _, steps in placeholders(manifest.success_template)]
    reads_fields = any(steps[:2] == ["response", "body"] and len(steps) > 2 for steps in paths)
    is_the_data = not manifest.success_template or manifest.success_template["data"] == "{{ .response.body }}"
    return reads_fields, types_of(manifest.output_schema.at()) if manifest.output_schema and is_the_data else None


def _data(reply: HttpReply, manifest: Manifest, job: Job) -> Any:
    if manifest.execution.reply_format == "base64":
        return {"media_type": reply.content_type, "base64": base64.b64encode(reply.body).decode()}
    reads_fields, promised_types = _expected_body(manifest)
    claims_json = reply.content_type.endswith(("/json", "+json"))
    text = _text(reply)
    body: Any = text
    if not text.strip():
        body = None
        if promised_types is not None and "null" not in promised_types:
            raise JsonError(msg("it is empty, and the output schema promises a value"))
    elif claims_json or reads_fields or (promised_types is not None and "string" not in promised_types):
        # The contract decides as well as the content type, since many servers label JSON as text.
        try:
            body = parse_json(text, settings.LIMITS.nesting, lenient=True)
        except JsonError as error:
            raise JsonError(msg("JSON was expected, but {cause}", cause=error.message)) from None
    if not manifest.success_template:
        return body
    template, scope = manifest.success_template["data"], _scope(reply, body, job.input)
    try:
        data = render(template, scope)
    except MissingValueError as missing:
        raise JsonError(msg("it has no value for {template}", template=shorten(str(missing), 100))) from None
    if any(lacks_value(text, scope) for _, text, _ in placeholders(template)):
        job.without_gaps = [fill(template, scope, strict=True)]
    # This collects the body's secrets in `job.sensitive`, so they stay masked even if the template renames their keys.
    redact(body, None, job.sensitive, for_caller=True)
    return data


def _is_partial(reply: HttpReply, manifest: Manifest) -> bool:
    """A 206 means that the upstream cut the result short, unless the skill itself asked for a range."""
    return reply.status == 206 and "range" not in map(str.lower, manifest.execution.request.get("header", ()))


def _text(reply: HttpReply) -> str:
    try:
        text = reply.body.decode(reply.charset or "utf-8").removeprefix("\ufeff")
    except (ValueError, LookupError):
        raise JsonError(msg("it is not text in the character set that it names (UTF-8 by default)")) from None
    check_value(text, 1, allow_nul=True)
    return text


def _scope(reply: HttpReply, body: Any, given: Any) -> dict[str, Any]:
    headers = {
        spelling: value.encode(errors="replace").decode()
        for name, value in reply.headers.items()
        for spelling in (name, name.lower())
        if name.isascii()
    }
    return {"response": {"body": body, "status_code": reply.status, "headers": headers}, "input": given}


def _masked_response(reply: HttpReply, hidden: Secrets) -> dict[str, Any]:
    """Masks secrets in the reply. This must come before any shortening, or half of a secret could be left unmasked."""
    body = None
    with contextlib.suppress(JsonError):
        body = _text(reply)
        body = parse_json(body, settings.LIMITS.nesting, lenient=True)
    return hidden.scrub(Redaction(None, hidden, is_error=True).of(_scope(reply, body, None)["response"]))


def status_failure(reply: HttpReply, hidden: Secrets) -> AttemptError:
    error = _classify(reply, _reason(_masked_response(reply, hidden).get("body")))
    return AttemptError(error, UpstreamEffect.NONE if reply.status in _NOT_PROCESSED else UpstreamEffect.ANSWERED)


def _failure(reply: HttpReply, manifest: Manifest, job: Job) -> AttemptError:
    hidden = Secrets(job.sensitive.values | job.credentials.values)
    given = redact(job.input, manifest.input_schema, hidden)
    failure = status_failure(reply, hidden)
    if not manifest.error_template:
        return failure
    scope, error = {"response": _masked_response(reply, hidden), "input": hidden.scrub(given)}, failure.error
    scope, written = scope | {"error_message": error.message, "suggestion": error.suggestion}, {}
    for key, template in manifest.error_template.items():
        with contextlib.suppress(MissingValueError):  # The default message is better than one with a gap.
            written[key] = render(template, scope)
    error.message = shorten(as_text(written.get("error_message") or error.message), 2 * _MAX_REASON_LENGTH)
    error.suggestion = shorten(as_text(written.get("suggestion") or error.suggestion), 2 * _MAX_REASON_LENGTH)
    return failure


def _reason(body: Any) -> str:
    if isinstance(body, dict) and (key := next((key for key in _REASON_KEYS if body.get(key)), None)):
        return _reason(body[key])
    words = [] if body is None else as_text(body)[: 20 * _MAX_REASON_LENGTH].split()
    return shorten(" ".join(words), _MAX_REASON_LENGTH)


def _classify(reply: HttpReply, reason: str) -> SkillwardError:
    status = reply.status
    text = phrase("The upstream answered {status}: {reason}") if reason else phrase("The upstream answered {status}.")
    answered = msg(text, status=status, reason=reason)
    if status == 429:
        wait = _retry_after(reply)
        suggestion = msg("Wait {seconds} seconds before calling again.", seconds=wait or 1)
        return SkillwardError(Code.RATE_LIMIT_EXCEEDED, answered, suggestion, retryable=True, retry_after=wait)
    if status in (401, 407):
        cause = msg("The upstream refused the platform's credential. {answered}", answered=answered)
        return SkillwardError(Code.UPSTREAM_ERROR, cause, msg("An operator must correct the skill's credential."))
    if 400 <= status < 500:
        suggestion = msg("Change the input as the reason says. The same input will be refused again.")
        return SkillwardError(Code.UPSTREAM_REJECTED, answered, suggestion, status=status)
    if status >= 500:
        suggestion = msg("Try again shortly. If it keeps failing, tell the user that the service is unavailable.")
        wait = _retry_after(reply)
        return SkillwardError(Code.UPSTREAM_ERROR, answered, suggestion, retryable=True, retry_after=wait)
    cause = msg("The upstream answered {status}, and redirects are not followed.", status=status)
    return SkillwardError(Code.UPSTREAM_ERROR, cause, msg("The skill's author must point it at the final URL."))


def _retry_after(reply: HttpReply) -> int | None:
    text = reply.headers.get("Retry-After", "").strip()
    try:
        seconds = int(text) if text.isdecimal() else math.ceil(parsedate_to_datetime(text).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _MAX_RETRY_AFTER_SECONDS)
