"""Decides whether an upstream's HTTP reply is a success, and turns it into a skill's data."""

import contextlib
from functools import lru_cache
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import JsonError, parse_json
from skills_app.infra.outbound import HttpReply
from skills_app.manifests.error_conditions import status_of_error
from skills_app.manifests.manifest import Execution, Manifest
from skills_app.manifests.templates import MissingValueError, fill, lacks_value, placeholders, render
from skills_app.messages import msg, shorten
from skills_app.runners.base import AttemptError, Job, ResultFlag, UpstreamEffect
from skills_app.runners.http_bodies import claims_json, file_of, is_attachment, is_empty, json_of, json_or_text, text_of
from skills_app.runners.http_errors import skill_failure
from skills_app.runners.http_headers import all_headers, headers_for_caller
from skills_app.schemas.redaction import redact
from skills_app.schemas.schema import types_of

# When a reply has no result, these headers say where and when to get it, so they reach the caller unasked.
_WHERE_THE_RESULT_IS = ("Location", "Operation-Location", "Azure-AsyncOperation", "Content-Location", "Retry-After")


def failure_status(reply: HttpReply, manifest: Manifest) -> int | None:
    """Returns None if the reply is a success, and otherwise the status to treat it as."""
    execution = manifest.execution
    if 200 <= reply.status < 300:
        if not manifest.error_when:
            return None
        response = json_or_text(reply), reply.status, all_headers(reply)
        return status_of_error(manifest.error_when, manifest.error_status, *response)
    # A 302 after a POST is not a success, because servers also use it to send a client to their sign-in page.
    if reply.status == 303 and execution.method not in ("http_get", "http_head", "http_options"):
        return None
    if reply.status == 304 and _sends_header(execution, "if-none-match", "if-modified-since"):
        return None
    return reply.status


def read_reply(reply: HttpReply, failed_with: int | None, manifest: Manifest, job: Job) -> Any:
    """Returns the data or raises AttemptError. `failed_with` is the reply's `failure_status`."""
    _note_resources(reply, job)
    if failed_with:
        raise skill_failure(reply, failed_with, manifest, job)
    _note_success(reply, manifest.execution, job)
    if reply.status in (303, 304) or (reply.status == 202 and is_empty(reply)):
        # The body of a redirect is usually a page with a link, which says no more than the Location.
        return json_or_text(reply) if claims_json(reply) else None
    try:
        return _data(reply, manifest, job)
    except JsonError as error:
        cause = msg("The upstream's reply cannot be used: {cause}.", cause=error.message)
        if manifest.execution.repeatable:
            suggestion = msg(
                "Tell the user that the skill failed. Its author must correct the upstream or the contract."
            )
        else:
            suggestion = msg("Do not send it again: the upstream accepted it, and only its reply is unusable.")
        raise AttemptError(SkillwardError(Code.OUTPUT_INVALID, cause, suggestion), UpstreamEffect.DONE) from None


def note_lost_body(head: HttpReply, manifest: Manifest, job: Job) -> None:
    """Tells the caller of a write that succeeded that the body of its reply could not be read."""
    _note_resources(head, job)
    job.lacks_result = True
    job.flags.add(ResultFlag.PARTIAL)
    _note_success(head, manifest.execution, job)


def _note_resources(reply: HttpReply, job: Job) -> None:
    if reported := reply.headers.get("X-Consumed-Resources"):
        with contextlib.suppress(JsonError):
            job.consume(parse_json(reported, 4))


def _note_success(reply: HttpReply, execution: Execution, job: Job) -> None:
    if reply.status == 202:
        job.flags.add(ResultFlag.ACCEPTED)
    elif reply.status == 304:
        job.flags.add(ResultFlag.NOT_MODIFIED)
    elif reply.status == 206 and not _sends_header(execution, "range"):
        job.flags.add(ResultFlag.PARTIAL)
    job.lacks_result |= reply.status in (202, 303, 304)
    names = execution.response_headers
    if job.lacks_result or (reply.status == 201 and is_empty(reply)):
        names = [*names, *_WHERE_THE_RESULT_IS]
    if names:
        job.response_headers = headers_for_caller(reply, names)


def _sends_header(execution: Execution, *names: str) -> bool:
    return any(name.lower() in names for name in execution.request.get("header", ()))


@lru_cache(maxsize=1024)
def _expected_body(manifest: Manifest) -> tuple[bool, list[str] | None]:
    """Returns whether the template reads fields of the body, and the types that the output schema allows the body."""
    paths = [steps or [] for _, _, steps in placeholders(manifest.success_template)]
    reads_fields = any(steps[:2] == ["response", "body"] and len(steps) > 2 for steps in paths)
    is_the_data = not manifest.success_template or manifest.success_template["data"] == "{{ .response.body }}"
    return reads_fields, types_of(manifest.output_schema.at()) if manifest.output_schema and is_the_data else None


def _data(reply: HttpReply, manifest: Manifest, job: Job) -> Any:
    passes = manifest.execution.on_invalid_output == "pass"
    if manifest.execution.reply_format == "base64":
        return _declared_file(reply) if passes else file_of(reply)
    # A write has taken effect, so its reply is refused only if it breaks a promise that the manifest made.
    promises_nothing = not manifest.output_schema and not manifest.success_template
    passes |= job.lacks_result or (promises_nothing and not manifest.execution.repeatable)
    try:
        body = _body(reply, manifest)
    except JsonError:
        if not passes:
            raise
        # The template is not applied, since it was written for another body and would drop this one.
        return _unexpected_body(reply, job)
    if not manifest.success_template:
        return body
    template = manifest.success_template["data"]
    scope = {"response": {"body": body, "status_code": reply.status, "headers": all_headers(reply)}, "input": job.input}
    try:
        data = render(template, scope)
    except MissingValueError as missing:
        raise JsonError(msg("it has no value for {template}", template=shorten(str(missing), 100))) from None
    if any(lacks_value(text, scope) for _, text, _ in placeholders(template)):
        job.without_gaps = [fill(template, scope, strict=True)]
    # This collects the body's secrets in `job.sensitive`, so they stay masked even if the template renames their keys.
    redact(body, None, job.sensitive, for_caller=True)
    return data


def _body(reply: HttpReply, manifest: Manifest) -> Any:
    """Reads the body as the reply's type and the contract say. Raises JsonError if it is not what they promise."""
    reads_fields, promised_types = _expected_body(manifest)
    if is_empty(reply):
        if promised_types is not None and "null" not in promised_types:
            raise JsonError(msg("it is empty, and the output schema promises a value"))
        return None
    # The contract decides as well as the content type, since many servers label JSON as text.
    if claims_json(reply) or reads_fields or (promised_types is not None and "string" not in promised_types):
        try:
            return json_of(reply)
        except JsonError as error:
            if claims_json(reply) or reads_fields or text_of(reply) is not None:
                raise JsonError(msg("JSON was expected, but {cause}", cause=error.message)) from None
    return file_of(reply) if (text := text_of(reply)) is None else text


def _unexpected_body(reply: HttpReply, job: Job) -> Any:
    if is_empty(reply):
        return None
    if (text := text_of(reply)) is not None:
        return text
    # JSON with a few broken characters is not given as a file, because its secrets could then not be masked.
    with contextlib.suppress(JsonError):
        data = json_of(reply, "replace")
        job.flags.add(ResultFlag.PARTIAL)
        return data
    return file_of(reply)


def _declared_file(reply: HttpReply) -> Any:
    """Returns the file, unless the upstream answered with JSON or with no content instead."""
    if not reply.body and reply.status != 200:
        return None
    if claims_json(reply) and not is_attachment(reply):
        with contextlib.suppress(JsonError):
            return json_of(reply)
    return file_of(reply)
