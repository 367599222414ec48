"""Sends requests to one MCP server, for a skill or for an import, over whichever transport it has."""

import contextlib
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from django.conf import settings
from msgspec import Raw

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.infra import large_payloads
from skills_app.infra.encryption import sign
from skills_app.infra.mcp.stdio import ServerCommand, ServerExitedError
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError
from skills_app.manifests.encoding import with_query
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.runners.base import SHARED_SESSION, AttemptError, BeforeSend, Pools, UpstreamEffect, UserConnection
from skills_app.runners.credentials import credential_provider
from skills_app.runners.http_errors import status_failure
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.failures import last_lines, refusal, rpc_failure
from skills_app.runners.mcp.features import FORM, QUESTIONS, TASKS, URL, capabilities_of
from skills_app.runners.mcp.handler import AttemptHandler
from skills_app.runners.mcp.http_client import HttpStatusError, ServerAddress
from skills_app.runners.mcp.messages import McpRequest
from skills_app.runners.mcp.over_channel import ask_over_sse, ask_over_stdio
from skills_app.runners.mcp.over_http import HttpTransport, NotStreamableError
from skills_app.runners.mcp.over_sse import ForeignEndpointError, NoEventStreamError
from skills_app.runners.mcp.unfinished_results import (
    MAX_ROUNDS,
    needs_stateless,
    params_with_input,
    require_safe_to_resend,
    response_of_task,
)
from skills_app.runners.targets import DestinationAccess, resolve_execution
from skills_app.runners.timing import Attempt
from skills_app.schemas.redaction import Secrets


class McpServer:
    def __init__(
        self,
        execution: Execution,
        access: DestinationAccess,
        credentials: Secrets,
        session_key: str = SHARED_SESSION,
        sensitive: Secrets | None = None,
        connection: UserConnection | None = None,
    ) -> None:
        """Raises SkillwardError if the server is not allowed. Adds the secrets used to sign in to `credentials`."""
        self._execution, self.credentials = execution, credentials
        self._sensitive = sensitive or Secrets()
        self._target, token_url = resolve_execution(execution, access)
        self._auth = credential_provider(execution.auth, self._target, token_url, credentials, connection)
        self._key = self._auth.session_key(session_key)
        self._process_keys: dict[str, str] = {}
        # What a process printed as it exited, in the latest attempt.
        self.output = ""

    def _hidden(self) -> Secrets:
        return Secrets(self.credentials.values | self._sensitive.values)

    async def call(
        self,
        pools: Pools,
        method: str,
        params: dict[str, Any],
        headers: Mapping[str, str],
        before_send: BeforeSend,
        handler: AttemptHandler,
        *,
        gives_an_object: bool,
    ) -> dict[str, Any]:
        """Makes one attempt at a call, and returns its result. Raises AttemptError."""
        # A session keeps a tool's state, so it is preferred when the server also speaks the stateless revision.
        wants_session = gives_an_object or await self._wraps_results(pools)
        tool = self._execution.endpoint, self._execution.upstream_name
        may_switch = not (self._execution.mcp_revision or handler.features.isdisjoint((*QUESTIONS, TASKS)))

        async def ask(*request: Any, **options: Any) -> tuple[RpcMessage, str]:
            revision = mcp.STATELESS_REVISION if may_switch and tool in pools.stateless_tools else ""
            options |= {"features": handler.features, "wants_session": wants_session, "revision": revision}
            return await self._attempt(pools, *request, **options)

        async def send(task_method: str, task_params: dict[str, Any]) -> RpcMessage:
            return (await ask(task_method, task_params))[0]

        result: dict[str, Any] = {}
        for _round in range(MAX_ROUNDS):
            try:
                added = await params_with_input(result, handler) if result else {}
                response, revision = await ask(method, params | added, handler, before_send, headers=headers)
                if may_switch and revision != mcp.STATELESS_REVISION and needs_stateless(response, handler):
                    pools.stateless_tools.add(tool)
                    require_safe_to_resend(response, self._execution)
                    continue
                result = await self.result_of(method, response)
            except AttemptError as failure:
                if result and failure.effect is UpstreamEffect.NONE:  # The server has answered an earlier round.
                    failure.effect = UpstreamEffect.ANSWERED
                raise
            if result.get("resultType") == "task":
                response = await response_of_task(result, send, handler, self._execution.longest_attempt_ms)
                return await self.result_of(method, response)
            if result.get("resultType") != "input_required":
                return result
        raise refusal(msg("it has asked for more input {count} times.", count=MAX_ROUNDS))

    async def _wraps_results(self, pools: Pools) -> bool:
        """Returns whether a tool whose result is not an object can be called in a session.

        The revisions that have sessions allow only objects. Most servers then wrap the result, and the others cannot
        even list such a tool.
        """
        if not self._execution.speaks_http or self._execution.mcp_revision:
            return True
        if (server := self._server_id(wants_session=True)) not in pools.wraps_results:
            try:
                response, _ = await self._attempt(pools, "tools/list", {}, wants_session=True)
            except AttemptError as failure:
                failure.effect = UpstreamEffect.NONE
                raise
            pools.wraps_results[server] = "error" not in response
        return pools.wraps_results[server]

    async def send(self, pools: Pools, method: str, params: dict[str, Any]) -> tuple[RpcMessage, str]:
        """Sends a request that is no call. Returns the response, and the revision that was used."""
        # Some servers list a tool that asks questions only to a client that can answer them.
        return await self._attempt(pools, method, params, features=(FORM, URL))

    async def result_of(self, method: str, response: RpcMessage) -> dict[str, Any]:
        if response.get("error") is not None:
            raise rpc_failure(method, response["error"], self._hidden())
        if isinstance(result := response.get("result"), Raw):
            result = await large_payloads.parse(len(result), mcp.parse_result, result, settings.LIMITS.nesting)
        if not isinstance(result, dict):
            raise messages.not_mcp(msg("its response has no result"), UpstreamEffect.ANSWERED)
        return result

    async def _attempt(
        self,
        pools: Pools,
        method: str,
        params: dict[str, Any],
        handler: AttemptHandler | None = None,
        before_send: BeforeSend | None = None,
        *,
        features: Collection[str] = (),
        revision: str = "",
        **options: Any,
    ) -> tuple[RpcMessage, str]:
        """Returns the response, and the protocol revision that was used. Raises AttemptError."""
        handler, revision = handler or AttemptHandler(self._execution), revision or self._execution.mcp_revision
        options |= {"handler": handler, "capabilities": capabilities_of(features), "process_keys": self._process_keys}
        request = McpRequest(method, params, self._key, revision, handler.longest_seconds, **options)
        self.output = ""
        await self._auth.prepare()
        try:
            async with handler.timing(before_send) as attempt:
                if self._execution.speaks_http:
                    return await self._ask_with_a_valid_token(pools, request, attempt)
                return await self._ask_over_stdio(pools, request, attempt)
        except HttpStatusError as error:
            refused = self._auth.final_401() if error.reply.status == 401 else None
            refused = refused or status_failure(error.reply, self._hidden())
            refused.effect = attempt.effect(refused.effect)
            raise refused from None

    async def _ask_over_stdio(self, pools: Pools, request: McpRequest, attempt: Attempt) -> tuple[RpcMessage, str]:
        destination = self._target.destination
        command = ServerCommand(destination.origin, list(destination.command), self._target.values)
        try:
            return await ask_over_stdio(pools, command, request, attempt)
        except ServerExitedError as error:
            self.output = last_lines(error.output, command.command, self._hidden())
            if error.stage == "working":
                raise BrokenExchangeError from None
            if error.stage == "starting":
                raise NotConnectedError(msg("its command ended without speaking MCP; try it by hand")) from None
            raise NotConnectedError(msg("its process has ended")) from None

    async def _ask_with_a_valid_token(
        self, pools: Pools, request: McpRequest, attempt: Attempt
    ) -> tuple[RpcMessage, str]:
        """If the server refuses the token, sends the request once more with a new one, where that is safe."""
        try:
            return await self._ask_over_http(pools, request, attempt)
        except HttpStatusError as error:
            is_safe = self._execution.repeatable or request.method != "tools/call" or not attempt.sending
            if not (
                error.reply.status == 401 and await self._auth.renew_after_401(pools, attempt, is_repeatable=is_safe)
            ):
                raise
        return await self._ask_over_http(pools, request, attempt)

    def _server_id(self, *, wants_session: bool, revision: str = "") -> str:
        choices = self._execution.constant_headers, wants_session
        named = filter(None, [revision])
        return _signed_id(self._url(), repr(choices), *self._auth.identity, *named)

    def _url(self) -> str:
        return with_query(self._target.url({}), self._auth.query)

    async def _ask_over_http(self, pools: Pools, request: McpRequest, attempt: Attempt) -> tuple[RpcMessage, str]:
        """Tries Streamable HTTP and then HTTP+SSE, as MCP prescribes. It remembers who has only the latter."""

        async def get_headers(is_token_refused: bool) -> dict[str, str]:
            if is_token_refused:
                self._auth.forget_token(pools)
            credentials = await self._auth.headers(pools, attempt.seconds_to_connect())
            return self._execution.constant_headers | credentials

        server = self._server_id(wants_session=request.wants_session, revision=request.revision)
        target, query = self._target, self._auth.query
        origin, certificates = target.destination.origin, target.destination.ca_certificates
        address = ServerAddress(self._url(), origin, certificates, query, [*query.values(), *target.credentials])

        async def over_sse() -> tuple[RpcMessage, str]:
            pools.sse_servers.add(server)
            try:
                return await ask_over_sse(pools, server, address, await get_headers(False), request, attempt)
            except NoEventStreamError:
                pools.sse_servers.discard(server)
                attempt.sending = False
                raise
            except ForeignEndpointError:
                raise messages.not_mcp(msg("its event stream names an endpoint on another origin")) from None

        if server in pools.sse_servers:
            with contextlib.suppress(NoEventStreamError):
                return await over_sse()
        try:
            transport = HttpTransport(pools, server, address, get_headers, attempt, is_personal=self._auth.is_personal)
            return await transport.ask(request)
        except NotStreamableError as error:
            with contextlib.suppress(NoEventStreamError):
                return await over_sse()
            raise messages.not_mcp(msg("it answered {status}", status=error.args[0])) from None


@lru_cache(maxsize=1024)
def _signed_id(*parts: str) -> str:
    """Identifies a server by a keyed hash, because the id is derived from credentials and is stored in Redis."""
    return sign("mcp-server", *parts)
