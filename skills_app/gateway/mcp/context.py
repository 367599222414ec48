"""One MCP request, with the steps that all methods share. Calls go through the same admission as REST calls."""

from dataclasses import replace
from typing import Any

from django.conf import settings

from policies.models import UserSource
from skills_app.calls.checks.identity import audience_for, user_for_tool_list
from skills_app.calls.checks.routing import Audience
from skills_app.calls.ownership import default_context
from skills_app.calls.requests import CallRequest
from skills_app.calls.results.size_budget import smallest
from skills_app.discovery import skills as discovery
from skills_app.errors import SkillwardError
from skills_app.gateway.mcp.calling import McpCall
from skills_app.gateway.mcp.client import McpClient
from skills_app.gateway.mcp.options import ToolScope, read_options
from skills_app.gateway.mcp.suggestions import suggestion_for_tools
from skills_app.gateway.mcp.unparsed_calls import UnparsedInput
from skills_app.gateway.mcp.wire import RpcError
from skills_app.infra import large_payloads
from skills_app.limits import request_too_large
from skills_app.manifests.manifest import SkillKind


class McpContext:
    def __init__(self, client: McpClient, scope: ToolScope) -> None:
        self.client, self.scope = client, scope
        self.runtime, self.identity, self.request, self.rpc = (
            client.runtime,
            client.identity,
            client.request,
            client.rpc,
        )

    def options(self) -> CallRequest:
        read_options(self.request, self.rpc.meta, options := CallRequest("", None))
        return options

    def budget(self, options: CallRequest) -> int | None:
        return smallest(options.max_chars, self.scope.max_chars)

    def suggestion(self, reply: dict[str, Any]) -> str:
        needs_tokens = self.identity.caller.user_source != UserSource.FIXED
        return suggestion_for_tools(reply, search_mode=self.scope.search_mode, needs_tokens=needs_tokens)

    async def audience(self) -> tuple[Audience, frozenset[str]]:
        """Returns whom the request is for, and the scopes that only consents which have ended would give."""
        runtime, identity, options = self.runtime, self.identity, self.options()
        user_id, lost_scopes = await user_for_tool_list(runtime, identity, options.named_user)
        context_id = options.context_id or default_context(identity.caller.id, user_id)
        return await audience_for(runtime, identity, user_id, context_id), lost_scopes

    async def page(self, query: discovery.SkillQuery) -> discovery.SkillPage:
        """Returns a page of what this URL offers to the request's user."""
        audience, lost_scopes = await self.audience()
        query = replace(query, tags=self.scope.tags, lost_scopes=lost_scopes, toolset=self.scope.toolset)
        return await discovery.find_page(self.identity.snapshot, audience, query, self.scope.pins)

    async def call(self, name: str, kind: SkillKind, given: dict[str, Any]) -> tuple[dict[str, Any], CallRequest]:
        """Makes a call. Returns its reply, and its request, which by then names the user."""
        scope = self.scope
        call_request = CallRequest(name, scope.pins.get(name), tags=scope.tags, toolset=scope.toolset, kind=kind)
        if isinstance(given, UnparsedInput):
            call_request.body, call_request.may_be_turned_away = given.text, True
        else:
            await large_payloads.process(given, call_request.set_input, given, settings.LIMITS.nesting)
        try:
            read_options(self.request, self.rpc.meta, call_request)
            # The input has been written again, which makes a number such as 1e15 longer than its caller wrote it.
            if min(len(call_request.body), self.request.state.body_bytes) > settings.LIMITS.input_bytes:
                raise request_too_large(settings.LIMITS.input_bytes)
        except SkillwardError as error:
            call_request.malformed = error
        reply = await (call := McpCall(self.client, call_request)).reply()
        call_request.user_id = call.user_id
        return reply, call_request

    async def read(self, name: str, kind: SkillKind, given: dict[str, Any]) -> dict[str, Any]:
        """Makes a call for a method whose result cannot report a failure. Returns a successful reply, or raises."""
        reply, _ = await self.call(name, kind, given)
        if reply["error"]:
            reply = reply | {"suggestion": self.suggestion(reply)}
        if reply["status_code"] != 200:
            raise RpcError.of_reply(reply)
        return reply
