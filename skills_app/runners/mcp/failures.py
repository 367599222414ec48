"""Turns an MCP server's errors, and what a stdio server printed before it exited, into text that is safe to show."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import JsonError, as_text, parse_json
from skills_app.messages import msg, shorten
from skills_app.runners.base import AttemptError, UpstreamEffect
from skills_app.runners.mcp.features import URL, feature_for, features_of
from skills_app.runners.timing import retryable_error
from skills_app.schemas.redaction import Redaction, Secrets, redact
from skills_app.schemas.sensitive_names import holds_a_credential

# An error's details have this key if the upstream gave a JSON-RPC error, and not a result with `isError`.
RPC_CODE = "rpc_code"
_CALLS = ("tools/call", "resources/read", "prompts/get")
_MAX_REASON_LENGTH, _MAX_LINKS = 8000, 5
_MAX_OUTPUT_LINES, _MAX_LINE_LENGTH = 20, 300
_COLOR_OR_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
# The SDKs give this error when a server that only forwards calls has lost the server behind it.
_CONNECTION_CLOSED = re.compile(r"(MCP error -32000: )*Connection closed")


def _bounded(reason: str) -> str:
    """Keeps the end of a long text too, because a traceback or a test's output has its cause there."""
    half = _MAX_REASON_LENGTH // 2
    return reason if len(reason) <= _MAX_REASON_LENGTH else f"{reason[:half]}…{reason[-half:]}"


def refusal(reason: str) -> AttemptError:
    message = msg("The tool refused: {reason}", reason=_bounded(reason))
    suggestion = msg("Change the input as the reason says, or tell the user.")
    error = SkillwardError(Code.UPSTREAM_REJECTED, message, suggestion, status=422)
    return AttemptError(error, UpstreamEffect.ANSWERED)


def unusable_result(message: str) -> AttemptError:
    suggestion = msg("Tell the user that the skill failed. Its author must correct the upstream or the contract.")
    return AttemptError(SkillwardError(Code.OUTPUT_INVALID, message, suggestion), UpstreamEffect.ANSWERED)


def rpc_failure(method: str, problem: Any, hidden: Secrets) -> AttemptError:
    """Classifies a JSON-RPC error. Servers use any code for a tool that throws, so only a few mean something else."""
    problem = problem if isinstance(problem, dict) else {"message": problem}
    shown = hidden.scrub(Redaction(None, hidden, is_error=True).of(problem))
    code, reason = problem.get("code"), as_text(shown.get("message") or "")
    if code == -32000 and _CONNECTION_CLOSED.fullmatch(reason):
        return retryable_error(Code.NETWORK_ERROR, _failed(reason), UpstreamEffect.UNKNOWN)
    if (data := as_text(shown.get("data") or "")) and not (reason and reason in data):
        reason = f"{reason} {data}".lstrip()
    reason = reason or msg("it gave no reason.")
    if method not in _CALLS or code in (mcp.PARSE_ERROR, mcp.UNSUPPORTED_REVISION):
        return retryable_error(Code.UPSTREAM_ERROR, _failed(reason), UpstreamEffect.ANSWERED)
    failure = refusal(reason)
    if method != "tools/call":
        failure.error.message = msg("The upstream refused: {reason}", reason=_bounded(reason))
    if method == "resources/read" and code in (mcp.RESOURCE_NOT_FOUND, mcp.INVALID_PARAMS):
        failure.error.status = 404
    failure.error.details = _details(code, hidden.scrub(problem.get("data")))
    return failure


def _details(code: Any, data: Any) -> list[dict[str, Any]]:
    """Keeps what an MCP client can act on: the capabilities that it lacks, or the links that its user must open."""
    data, detail = data if isinstance(data, dict) else {}, {RPC_CODE: code if type(code) is int else mcp.INTERNAL_ERROR}
    if code == mcp.MISSING_CAPABILITY:
        return [detail | {"client_needs": sorted(features_of(data.get("requiredCapabilities")))}]
    if code == mcp.URL_ELICITATION_REQUIRED and isinstance(listed := data.get("elicitations"), list):
        links = [each for each in listed[:_MAX_LINKS] if feature_for({"method": mcp.ELICIT, "params": each}) == URL]
        return [detail | {"url": each["url"], "message": _bounded(each["message"])} for each in links] or [detail]
    return [detail]


def _failed(reason: str) -> str:
    return msg("The upstream failed: {reason}", reason=_bounded(reason))


def last_lines(output: str, command: Sequence[str], hidden: Secrets) -> str:
    """Returns the end of a process's output, masked. Masking comes first, or half of a secret could be left."""
    # A usage error often repeats the command, which may have an option such as `--api-key VALUE`.
    options = [*itertools.pairwise(command), *(each.partition("=")[::2] for each in command)]
    in_command = (value for name, value in options if holds_a_credential(name.lstrip("-").replace("-", "_"), value))
    hidden = Secrets({*hidden.values, *in_command})
    lines = [_masked_if_json(line, hidden) for line in _COLOR_OR_CONTROL.sub("", output).split("\n") if line.strip()]
    masked = hidden.scrub_text(redact("\n".join(lines), None, hidden))
    return "\n".join(shorten(line, _MAX_LINE_LENGTH) for line in masked.split("\n")[-_MAX_OUTPUT_LINES:])


def _masked_if_json(line: str, hidden: Secrets) -> str:
    if line.startswith("{"):
        with contextlib.suppress(JsonError):
            return as_text(redact(parse_json(line, settings.LIMITS.nesting, lenient=True), None, hidden))
    return line
