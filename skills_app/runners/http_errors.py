"""Turns an upstream's HTTP error into a skill's error."""

import contextlib
import re
from typing import Any
from urllib.parse import unquote

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import as_text
from skills_app.infra.outbound import HttpReply
from skills_app.infra.redirects import MAX_REDIRECTS
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.templates import MissingValueError, render
from skills_app.messages import msg, phrase, shorten
from skills_app.runners.base import AttemptError, FailureScope, Job, UpstreamEffect
from skills_app.runners.http_bodies import json_or_text
from skills_app.runners.http_headers import all_headers, header, is_rate_limited, retry_after, seconds_until_reset
from skills_app.runners.http_reasons import MAX_REASON_LENGTH, reason_in
from skills_app.schemas.redaction import MASK, Redaction, Secrets, redact
from skills_app.schemas.sensitive_names import holds_a_credential

# With these statuses, the upstream has refused the request without acting on it.
_NOT_PROCESSED = (401, 407, 421, 425, 429)
# With these, the same request may be accepted later.
_TEMPORARY = (421, 423, 425)
# With these, another input is unlikely to help.
_NOT_PERMITTED = (402, 403, 451)
_NOT_SUPPORTED = (501, 505)
_SCOPES = {408: FailureScope.THIS_CALL, 503: FailureScope.ALL_CALLS}
_MAX_TEMPLATE_LENGTH = 2500
_PARAMETER = re.compile(r"(?<=[?&#;])([^=&#;?]+)=([^&#;]*)")
_USER_IN_URL = re.compile(r"(?<=//)[^/?#]*@")
CORRECT_THE_CREDENTIAL = msg("An operator must correct the skill's credential.")
_TRY_AGAIN = msg("Try again shortly. If it keeps failing, tell the user that the service is unavailable.")


def status_failure(reply: HttpReply, hidden: Secrets) -> AttemptError:
    return _failure(reply, reply.status, _masked(json_or_text(reply), hidden), hidden)


def skill_failure(reply: HttpReply, status: int, manifest: Manifest, job: Job) -> AttemptError:
    """Words the error with the manifest's template. `status` is the reply's, or the one that a 2xx error stands for."""
    hidden = Secrets(job.sensitive.values | job.credentials.values)
    given = redact(job.input, manifest.input_schema, hidden)
    job.source_value = body = json_or_text(reply)
    response = _masked({"body": body, "status_code": reply.status, "headers": all_headers(reply)}, hidden)
    failure = _failure(reply, status, response.get("body"), hidden)
    if not manifest.error_template:
        return failure
    scope, error = {"response": response, "input": hidden.scrub(given)}, failure.error
    scope, written = scope | {"error_message": error.message, "suggestion": error.suggestion}, {}
    for key, template in manifest.error_template.items():
        with contextlib.suppress(MissingValueError):  # The default message is better than one with a gap.
            written[key] = render(template, scope)
    error.message = shorten(as_text(written.get("error_message") or error.message), _MAX_TEMPLATE_LENGTH)
    error.suggestion = shorten(as_text(written.get("suggestion") or error.suggestion), _MAX_TEMPLATE_LENGTH)
    return failure


def _masked(value: Any, hidden: Secrets) -> Any:
    return hidden.scrub(Redaction(None, hidden, is_error=True).of(value))


def masked_location(reply: HttpReply, hidden: Secrets) -> str:
    def mask(pair: re.Match[str]) -> str:
        name = unquote(pair[1]).lower().replace("-", "_")
        is_secret = (
            holds_a_credential(name, pair[2]) or name.endswith(("signature", "sessionid")) or name in ("code", "ticket")
        )
        return f"{pair[1]}={MASK}" if is_secret else pair[0]

    location = hidden.scrub_text(header(reply, "Location"))
    return shorten(_PARAMETER.sub(mask, _USER_IN_URL.sub(f"{MASK}@", location)), MAX_REASON_LENGTH)


def _failure(reply: HttpReply, status: int, masked_body: Any, hidden: Secrets) -> AttemptError:
    if status < 400:
        failure = AttemptError(_not_followed(reply, hidden), UpstreamEffect.ANSWERED)
    else:
        failure = _refusal(reply, status, masked_body)
    failure.recorded["upstream_status"] = reply.status
    return failure


def _refusal(reply: HttpReply, status: int, masked_body: Any) -> AttemptError:
    reason = reason_in(masked_body)
    if reply.status < 300:
        text = (
            phrase("The upstream reported an error: {reason}")
            if reason.text
            else phrase("The upstream reported an error.")
        )
    else:
        text = (
            phrase("The upstream answered {status}: {reason}")
            if reason.text
            else phrase("The upstream answered {status}.")
        )
    if status == 403 and is_rate_limited(reply):
        status = 429
    error = _classify(reply, status, msg(text, status=reply.status, reason=reason.text))
    error.details += reason.details
    effect = UpstreamEffect.NONE if status in _NOT_PROCESSED else UpstreamEffect.ANSWERED
    return AttemptError(error, effect, scope=_SCOPES.get(status, FailureScope.UNKNOWN))


def _classify(reply: HttpReply, status: int, answered: str) -> SkillwardError:
    wait = retry_after(reply)
    if status == 429:
        wait = seconds_until_reset(reply) if wait is None else wait
        suggestion = msg("Wait {seconds} seconds before calling again.", seconds=wait or 1)
        return SkillwardError(Code.RATE_LIMIT_EXCEEDED, answered, suggestion, retryable=True, retry_after=wait)
    if status in (401, 407):
        cause = msg("The upstream refused the platform's credential. {answered}", answered=answered)
        return SkillwardError(Code.UPSTREAM_ERROR, cause, CORRECT_THE_CREDENTIAL)
    if status == 408:
        return SkillwardError(Code.TIMEOUT, answered, _TRY_AGAIN, retryable=True, retry_after=wait)
    if status in _NOT_SUPPORTED:
        return SkillwardError(
            Code.UPSTREAM_ERROR, answered, msg("Tell the user that the service does not support this.")
        )
    if status >= 500:
        return SkillwardError(Code.UPSTREAM_ERROR, answered, _TRY_AGAIN, retryable=True, retry_after=wait)
    if status in _TEMPORARY or (status in (409, 413) and wait is not None):
        suggestion = msg("Wait {seconds} seconds before calling again.", seconds=wait or 1)
        return SkillwardError(
            Code.UPSTREAM_REJECTED, answered, suggestion, status=status, retryable=True, retry_after=wait
        )
    if status in _NOT_PERMITTED:
        suggestion = msg("Unless the reason points at the input, tell the user that the service does not permit this.")
    else:
        suggestion = msg("Change the input as the reason says. The same input will be refused again.")
    return SkillwardError(Code.UPSTREAM_REJECTED, answered, suggestion, status=status)


def _not_followed(reply: HttpReply, hidden: Secrets) -> SkillwardError:
    if location := masked_location(reply, hidden):
        text = phrase(
            "The upstream answered {status}, with a redirect to {location}. "
            "Only a 307 or 308 within its origin is followed, at most {count} times."
        )
        cause = msg(text, status=reply.status, location=location, count=MAX_REDIRECTS)
    else:
        cause = msg("The upstream answered {status}.", status=reply.status)
    return SkillwardError(Code.UPSTREAM_ERROR, cause, msg("The skill's author must point it at the final URL."))
