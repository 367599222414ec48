"""Sends requests to one MCP server, for a skill or for an import."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import as_floats, as_text, to_json
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg, shorten
from skills_app.runners.base import SHARED_SESSION, AttemptError, BeforeSend, Connections, UpstreamEffect
from skills_app.runners.credentials import credential_provider
from skills_app.runners.http_replies import status_failure
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.over_http import HttpStatusError, HttpTransport
from skills_app.runners.mcp.over_stdio import StdioTransport
from skills_app.runners.targets import DestinationAccess, resolve_execution
from skills_app.runners.timing import retryable_error, timed_attempt
from skills_app.schemas.redaction import Secrets

MAX_REASON_LENGTH = 1000
_MAX_PAGES = 500


def refusal(reason: str) -> AttemptError:
    message = msg("The tool refused: {reason}", reason=shorten(reason, MAX_REASON_LENGTH))
    suggestion = msg("Change the input as the reason says, or tell the user.")
    error = SkillwardError(Code.UPSTREAM_REJECTED, message, suggestion, status=422)
    return AttemptError(error, UpstreamEffect.ANSWERED)


class McpServer:
    def __init__(
        self, execution: Execution, access: DestinationAccess, credentials: Secrets, session_key: str = SHARED_SESSION
    ) -> None:
        """Raises SkillwardError if the server is not allowed. Adds the secrets used to sign in to `credentials`."""
        self._execution, self._credentials, self._key = execution, credentials, session_key
        self._target, token_url = resolve_execution(execution, access)
        self._auth = credential_provider(execution.auth, self._target, token_url, credentials)

    async def ask(
        self,
        connections: Connections,
        method: str,
        params: dict[str, Any],
        *,
        sensitive: Secrets | None = None,
        headers: Mapping[str, str] = {},
        before_send: BeforeSend | None = None,
        wants_session: bool = False,
    ) -> dict[str, Any]:
        """Makes one attempt at a request, and returns its result. Raises AttemptError."""

        def hidden() -> Secrets:
            return Secrets(self._credentials.values | (sensitive.values if sensitive else set()))

        try:
            async with timed_attempt(self._execution.timeout_ms, before_send) as attempt:
                transport: HttpTransport | StdioTransport
                if self._execution.speaks_http:
                    constants = self._execution.constant_headers
                    transport = HttpTransport(
                        connections, self._target, self._auth, attempt, constants, self._key, wants_session
                    )
                else:
                    transport = StdioTransport(connections, self._target, attempt, self._key)
                response = await transport.ask(method, params, headers)
        except HttpStatusError as error:
            failure = status_failure(error.reply, hidden())
            raise AttemptError(failure.error, attempt.effect(failure.effect)) from None
        if isinstance(problem := response.get("error"), dict):
            reason = shorten(hidden().scrub_text(as_text(problem.get("message"))), MAX_REASON_LENGTH)
            if problem.get("code") == mcp.INVALID_PARAMS:
                raise refusal(reason)
            cause = msg("The upstream failed: {reason}", reason=reason)
            raise retryable_error(Code.UPSTREAM_ERROR, cause, UpstreamEffect.ANSWERED)
        if not isinstance(result := response.get("result"), dict):
            raise messages.not_mcp(msg("its response has no result"), UpstreamEffect.ANSWERED)
        return result

    async def list_tools(self, connections: Connections) -> list[dict[str, Any]]:
        """Returns the tools from all pages, without duplicate names. Raises SkillwardError."""
        tools: dict[str, dict[str, Any]] = {}
        cursors: list[Any] = [None]
        size = 0
        try:
            while len(cursors) <= _MAX_PAGES and size <= settings.LIMITS.document_bytes:
                page = await self.ask(connections, "tools/list", {"cursor": cursors[-1]} if cursors[-1] else {})
                if not isinstance(page.get("tools"), list):
                    raise messages.not_mcp(msg("it gave no list of tools"))
                for tool in page["tools"]:
                    if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                        tools.setdefault(tool["name"], tool)
                if not page.get("nextCursor") or page["nextCursor"] in cursors:
                    return as_floats(self._credentials.scrub(list(tools.values())))
                cursors.append(page["nextCursor"])
                size += len(to_json(page))
        except AttemptError as failure:
            raise failure.error from None
        cause = msg("The server's list of tools does not end, or is larger than a document may be.")
        raise SkillwardError(Code.TOO_LARGE, cause, msg("Have the server offer fewer tools at this address."))
