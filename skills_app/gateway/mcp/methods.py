"""The MCP methods. Tool calls go through the same admission as REST calls."""

import contextlib
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from starlette.requests import Request

from policies.models import Phase, UserSource
from skills_app.calls.admission.stages import Admission
from skills_app.calls.approvals import waiting_holds
from skills_app.calls.checks.identity import Identity, audience_for, user_for_reading, user_for_tool_list
from skills_app.calls.checks.rules import covering_rules
from skills_app.calls.collecting import collect
from skills_app.calls.errors import as_refusal
from skills_app.calls.ownership import default_context
from skills_app.calls.requests import CallRequest, new_call
from skills_app.calls.results.size_budget import result_part, smallest, within_budget
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.discovery import skills as discovery
from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import to_json
from skills_app.gateway.mcp import results
from skills_app.gateway.mcp.content import ToolResult, text_block
from skills_app.gateway.mcp.options import ToolScope, read_options
from skills_app.gateway.mcp.suggestions import suggestion_for_tools
from skills_app.gateway.mcp.tools import BUILT_IN, DEFAULT_APPROVAL_WAIT, DEFAULT_SEARCH_LIMIT, encoded_tools, tool_for
from skills_app.gateway.mcp.unparsed_calls import UnparsedInput
from skills_app.gateway.mcp.wire import Rpc, RpcError
from skills_app.infra import large_payloads
from skills_app.limits import request_too_large
from skills_app.messages import msg, shorten
from skills_app.models import CallState
from skills_app.models.holds import Hold
from skills_app.schemas.input_reading import reader_of
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.violations import find_violations, invalid_input

_SERVER = {
    "capabilities": {"tools": {}},
    "instructions": "When a tool fails, follow the suggestion in its result. Never repeat a call that is pending.",
}
# Clients must not cache tool lists, which depend on the key and the user, and must reflect a kill switch at once.
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_BUILT_IN_INPUTS = {name: InputSchema(tool["inputSchema"]) for name, tool in BUILT_IN.items()}


class McpMethods:
    def __init__(self, runtime: Runtime, identity: Identity, request: Request, scope: ToolScope, rpc: Rpc) -> None:
        self._runtime, self._identity, self._request, self._scope, self._rpc = runtime, identity, request, scope, rpc

    async def answer(self) -> ToolResult:
        rpc = self._rpc
        match rpc.method, rpc.is_stateless:
            case "tools/call", _:
                return await self._call_tool()
            case "tools/list", _:
                return await self._list_tools() | (_NOT_CACHED if rpc.is_stateless else {})
            case "server/discover", True:
                return _SERVER | _NOT_CACHED | {"supportedVersions": [mcp.STATELESS_REVISION, *mcp.HANDSHAKE_REVISIONS]}
            case "initialize", False:
                asked = rpc.params.get("protocolVersion")
                revision = asked if asked in mcp.HANDSHAKE_REVISIONS else mcp.HANDSHAKE_REVISIONS[0]
                return _SERVER | {"protocolVersion": revision, "serverInfo": mcp.IMPLEMENTATION}
            case "ping", False:
                return {}
        cause = msg("There is no method {method!r}: this server has only tools.", method=shorten(rpc.method, 80))
        raise RpcError(mcp.METHOD_NOT_FOUND, cause, 404)

    def _options(self) -> CallRequest:
        read_options(self._request, self._rpc.meta, options := CallRequest("", None))
        return options

    def _budget(self, options: CallRequest) -> int | None:
        return smallest(options.max_chars, self._scope.max_chars)

    def _is_masked_read(self, version: VersionEntry) -> bool:
        """Such a tool lists no output schema, which a masked result may not fit.

        A write keeps its schema. A client that listed it earlier would refuse the result, and the model might resend.
        """
        snapshot, agent = self._identity.snapshot, self._identity.caller.name
        if not (snapshot.has_rules_for_workers and version.manifest.execution.read_only):
            return False
        return any(
            rule.masks and rule.enforced for rule in covering_rules(snapshot, agent, version, Phase.RESULT).rules
        )

    async def _page(self, query: discovery.SkillQuery) -> discovery.SkillPage:
        runtime, identity, options = self._runtime, self._identity, self._options()
        user_id, lost_scopes = await user_for_tool_list(runtime, identity, options.named_user)
        context_id = options.context_id or default_context(identity.caller.id, user_id)
        audience = await audience_for(runtime, identity, user_id, context_id)
        query = replace(query, lost_scopes=lost_scopes, toolset=self._scope.toolset)
        return await discovery.find_page(identity.snapshot, audience, query, self._scope.pins)

    async def _list_tools(self) -> ToolResult:
        if self._scope.search_mode:
            return {"tools": list(BUILT_IN.values())}
        cursor = self._rpc.params.get("cursor") or ""
        if not isinstance(cursor, str):
            raise RpcError(mcp.INVALID_PARAMS, msg("cursor must be the nextCursor of the last page."))
        # Pages are as large as possible, because many clients read only the first.
        page = await self._page(discovery.SkillQuery(self._scope.tags, limit=discovery.MAX_LIMIT, cursor=cursor))
        if self._budget(self._options()):
            without_output = None
        elif self._identity.snapshot.has_rules_for_workers:
            without_output = frozenset(each.manifest.name for each in page.versions if self._is_masked_read(each))
        else:
            without_output = frozenset[str]()
        tools = encoded_tools(page, without_output, is_first=not cursor, is_stateless=self._rpc.is_stateless)
        return {"tools": tools} | ({"nextCursor": page.next} if page.next else {})

    async def _call_tool(self) -> ToolResult:
        name, given = self._rpc.params.get("name"), self._rpc.params.get("arguments")
        given = {} if given is None else given
        if not isinstance(name, str) or not isinstance(given, dict):
            raise RpcError(mcp.INVALID_PARAMS, msg("params must hold a tool's name, and its arguments as an object."))
        try:
            if name == mcp.RESULT_TOOL or (self._scope.search_mode and name in BUILT_IN):
                return await self._call_built_in(name, given)
            if not self._scope.search_mode:
                return await self._call_skill(name, given)
            cause = msg("There is no tool named {name!r}.", name=shorten(name, 64))
            raise SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("Use {known}.", known=mcp.CALL_TOOL))
        except Exception as error:
            # Even an unknown tool gives a result. A grant can be revoked in mid-run, and a protocol error ends the run.
            refusal = as_refusal(error)
            refusal.suggestion = self._suggestion(refusal.as_body())
            return results.refused(refusal)

    async def _call_built_in(self, name: str, given: dict[str, Any]) -> ToolResult:
        schema, unparsed = _BUILT_IN_INPUTS[name], given.get("arguments")
        given, is_valid = reader_of(schema).read(given, settings.LIMITS.nesting + 1, parses_text=True)
        if not is_valid:
            raise invalid_input(find_violations(schema, given, given, Secrets()))
        if name == mcp.CALL_TOOL:
            return await self._call_skill(
                given["name"], unparsed if isinstance(unparsed, UnparsedInput) else given.get("arguments", {})
            )
        if name == mcp.RESULT_TOOL:
            return await self._read_result(given)
        limit = int(given.get("limit", DEFAULT_SEARCH_LIMIT))
        page = await self._page(discovery.SkillQuery(self._scope.tags, sentence=given["query"].strip(), limit=limit))
        found = {"skills": [_search_result(version) for version in page.versions]}
        text = to_json(found) if page.versions else msg("No skill matches. Try other words, or tell the user.")
        return {"content": [text_block(text)], "structuredContent": found, "isError": False}

    async def _read_result(self, given: dict[str, Any]) -> ToolResult:
        options, cursor, select = self._options(), given.get("cursor", ""), given.get("select", "")
        user_id = await user_for_reading(self._runtime, self._identity, options.named_user, skips_ended=True)
        reply = await self._collect(user_id, given["call_id"], int(given.get("wait", DEFAULT_APPROVAL_WAIT)))
        if reply["status_code"] == 200 and (cursor or select):
            part = await result_part(self._identity.snapshot, reply, self._budget(options), cursor, select)
            return await large_payloads.process(part, results.part_of_result, reply, part)
        return await self._result(reply, user_id, self._budget(options), is_collecting=True)

    async def _call_skill(self, name: str, given: dict[str, Any]) -> ToolResult:
        call_request = CallRequest(name, self._scope.pins.get(name), tags=self._scope.tags, toolset=self._scope.toolset)
        if isinstance(given, UnparsedInput):
            call_request.body, call_request.may_be_turned_away = given.text, True
        else:
            await large_payloads.process(given, call_request.set_input, given, settings.LIMITS.nesting)
        try:
            read_options(self._request, self._rpc.meta, call_request)
            # The input has been written again, which makes a number such as 1e15 longer than its caller wrote it.
            if min(len(call_request.body), self._request.state.body_bytes) > settings.LIMITS.input_bytes:
                raise request_too_large(settings.LIMITS.input_bytes)
        except SkillwardError as error:
            call_request.malformed = error
        call = new_call(call_request)
        call.note("authenticate", "ok")
        reply = (answer := await Admission(self._runtime, self._identity, call_request, call).answer()).reply
        if reply["error"] and reply["error"]["code"] == Code.IN_PROGRESS:
            reply = await self._collect(call.user_id, reply["execution_metadata"]["call_id"], seconds_if_held=0)
        if answer.has_joined:
            reply["execution_metadata"]["joined"] = True
        return await self._result(reply, call.user_id, self._budget(call_request))

    async def _collect(self, user_id: str, call_id: str, seconds_if_held: int) -> dict[str, Any]:
        reply = (await collect(self._runtime, self._identity, user_id, call_id, 0)).reply
        is_held = reply["execution_metadata"].get("state") == CallState.AWAITING_APPROVAL
        seconds = min(seconds_if_held, settings.MCP_WAIT_SECONDS) if is_held else settings.MCP_WAIT_SECONDS
        if reply["status_code"] != 202 or not seconds:
            return reply
        return (await collect(self._runtime, self._identity, user_id, call_id, seconds)).reply

    def _suggestion(self, reply: dict[str, Any]) -> str:
        needs_tokens = self._identity.caller.user_source != UserSource.FIXED
        return suggestion_for_tools(reply, search_mode=self._scope.search_mode, needs_tokens=needs_tokens)

    async def _result(
        self, reply: dict[str, Any], user_id: str, budget: int | None, *, is_collecting: bool = False
    ) -> ToolResult:
        reply = await within_budget(self._identity.snapshot, reply, budget)
        metadata = reply["execution_metadata"]
        if reply["status_code"] == 202:
            holds = await self._waiting_holds(metadata)
            return results.pending(reply, holds, self._runtime.catalog.latest.rules, is_collecting=is_collecting)
        if reply["error"] and (suggestion := self._suggestion(reply)) != reply["suggestion"]:
            reply = await self._runtime.translate(user_id, reply | {"suggestion": suggestion})
        version = self._identity.snapshot.version(metadata["skill_name"], metadata["skill_version"])
        manifest = version.manifest if version else None
        may_have_schema = not (budget or (version and self._is_masked_read(version)))
        if large_payloads.is_large(reply["data"]):
            return await large_payloads.run(results.ended_as_text, reply, manifest, may_have_schema)
        return results.ended(reply, manifest, may_have_schema)

    async def _waiting_holds(self, metadata: dict[str, Any]) -> list[Hold]:
        if metadata["state"] == CallState.AWAITING_APPROVAL:
            # The call has been accepted, so an error here would invite a second one.
            with contextlib.suppress(DatabaseError):
                return await self._runtime.database.run(waiting_holds, metadata["call_id"])
        return []


def _search_result(version: VersionEntry) -> dict[str, Any]:
    tool = tool_for(version.manifest)
    facts = {"input_schema": tool["inputSchema"], "read_only": tool["annotations"]["readOnlyHint"]}
    return {"name": tool["name"], "description": tool["description"], **facts}
