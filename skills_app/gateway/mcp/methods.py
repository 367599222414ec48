"""The MCP methods. Tool calls go through the same admission as REST calls."""

from typing import Any

from django.conf import settings
from starlette.requests import Request

from skills_app.calls.admission.stages import Admission
from skills_app.calls.checks.identity import Identity, audience_for, user_for_reading
from skills_app.calls.collecting import collect
from skills_app.calls.ownership import default_context
from skills_app.calls.requests import CallRequest, new_call
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.discovery import skills as discovery
from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import to_json
from skills_app.gateway.mcp.content import ToolResult, text_block
from skills_app.gateway.mcp.options import ToolScope, read_options
from skills_app.gateway.mcp.results import failure, result_of
from skills_app.gateway.mcp.tools import BUILT_IN, DEFAULT_SEARCH_LIMIT, encoded_tools, tool_for
from skills_app.gateway.mcp.wire import Rpc, RpcError
from skills_app.limits import request_too_large
from skills_app.messages import msg, shorten
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.schema import Schema
from skills_app.schemas.violations import find_violations, invalid_input

_SERVER = {
    "capabilities": {"tools": {}},
    "instructions": "When a tool fails, follow the suggestion in its result. Never repeat a call that is pending.",
}
# Clients must not cache tool lists, which depend on the key and the user, and must reflect a kill switch at once.
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_BUILT_IN_INPUTS = {name: Schema(tool["inputSchema"]) for name, tool in BUILT_IN.items()}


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

    async def _user_and_context(self) -> tuple[str, str]:
        read_options(self._request, self._rpc.meta, options := CallRequest("", None))
        user_id = await user_for_reading(self._runtime, self._identity, options.user_id, options.consent_token)
        return user_id, options.context_id or default_context(self._identity.caller.id, user_id)

    async def _page(self, query: discovery.SkillQuery) -> discovery.SkillPage:
        audience = await audience_for(self._runtime, self._identity, *await self._user_and_context())
        return await discovery.find_page(self._identity.snapshot, audience, query, self._scope.pins)

    async def _list_tools(self) -> ToolResult:
        if self._scope.search_mode:
            return {"tools": list(BUILT_IN.values())}
        cursor = self._rpc.params.get("cursor") or ""
        if not isinstance(cursor, str):
            raise RpcError(mcp.INVALID_PARAMS, msg("cursor must be the nextCursor of the last page."))
        # Pages are as large as possible, because many clients read only the first.
        page = await self._page(discovery.SkillQuery(self._scope.tags, limit=discovery.MAX_LIMIT, cursor=cursor))
        return {"tools": encoded_tools(page, is_first=not cursor)} | ({"nextCursor": page.next} if page.next else {})

    async def _call_tool(self) -> ToolResult:
        name, given = self._rpc.params.get("name"), self._rpc.params.get("arguments")
        given = {} if given is None else given
        if not isinstance(name, str) or not isinstance(given, dict):
            raise RpcError(mcp.INVALID_PARAMS, msg("params must hold a tool's name, and its arguments as an object."))
        if name == mcp.RESULT_TOOL or (self._scope.search_mode and name in BUILT_IN):
            try:
                return await self._call_built_in(name, given)
            except SkillwardError as error:
                return failure(f"{error.code}: {error.message}\nSuggestion: {error.suggestion}")
        if self._scope.search_mode:
            cause = msg("There is no tool named {name!r}. Use {tool}.", name=shorten(name, 64), tool=mcp.CALL_TOOL)
            raise RpcError(mcp.INVALID_PARAMS, cause)
        reply = await self._call_skill(name, given)
        if reply["error"] and reply["error"]["code"] == Code.SKILL_NOT_FOUND:
            message = f"{reply['error_message']} {self._mcp_suggestion(reply)}"
            raise RpcError(mcp.INVALID_PARAMS, message, data=reply["error"])
        return self._result(reply)

    async def _call_built_in(self, name: str, given: dict[str, Any]) -> ToolResult:
        if violations := find_violations(_BUILT_IN_INPUTS[name], given, given, Secrets()):
            raise invalid_input(violations)
        if name == mcp.CALL_TOOL:
            return self._result(await self._call_skill(given["name"], given.get("arguments", {})))
        if name == mcp.RESULT_TOOL:
            user_id, _ = await self._user_and_context()
            return self._result(await self._collect(user_id, given["call_id"]))
        limit = int(given.get("limit", DEFAULT_SEARCH_LIMIT))
        page = await self._page(discovery.SkillQuery(self._scope.tags, sentence=given["query"].strip(), limit=limit))
        found = {"skills": [_search_result(version) for version in page.versions]}
        text = to_json(found) if page.versions else msg("No skill matches. Try other words, or tell the user.")
        return {"content": [text_block(text)], "structuredContent": found, "isError": False}

    async def _call_skill(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        call_request = CallRequest(name, self._scope.pins.get(name), to_json(given).encode(), tags=self._scope.tags)
        try:
            read_options(self._request, self._rpc.meta, call_request)
            if len(call_request.body) > settings.LIMITS.input_bytes:
                raise request_too_large(settings.LIMITS.input_bytes)
        except SkillwardError as error:
            call_request.malformed = error
        call = new_call(call_request)
        call.note("authenticate", "ok")
        reply = (answer := await Admission(self._runtime, self._identity, call_request, call).answer()).reply
        if reply["error"] and reply["error"]["code"] == Code.IN_PROGRESS:
            reply = await self._collect(call.user_id, reply["execution_metadata"]["call_id"], unless_held=True)
        if answer.has_joined:
            reply["execution_metadata"]["joined"] = True
        return reply

    async def _collect(self, user_id: str, call_id: str, *, unless_held: bool = False) -> dict[str, Any]:
        if unless_held:
            reply = (await collect(self._runtime, self._identity, user_id, call_id, 0)).reply
            if reply["execution_metadata"].get("state") not in ("queued", "running"):
                return reply
        return (await collect(self._runtime, self._identity, user_id, call_id, settings.MCP_WAIT_SECONDS)).reply

    def _mcp_suggestion(self, reply: dict[str, Any]) -> str:
        """Returns the reply's suggestion with REST routes replaced by the MCP equivalents that a model can use."""
        listing = mcp.FIND_TOOL if self._scope.search_mode else "tools/list"
        return str(reply["suggestion"]).replace("GET /skills", listing).replace("GET /calls/", f"{mcp.RESULT_TOOL} ")

    def _result(self, reply: dict[str, Any]) -> ToolResult:
        metadata = reply["execution_metadata"]
        version = self._identity.snapshot.version(metadata["skill_name"], metadata["skill_version"])
        reply = reply | {"suggestion": self._mcp_suggestion(reply)} if reply["error"] else reply
        return result_of(reply, version.manifest if version else None)


def _search_result(version: VersionEntry) -> dict[str, Any]:
    tool = tool_for(version.manifest)
    facts = {"input_schema": tool["inputSchema"], "read_only": tool["annotations"]["readOnlyHint"]}
    return {"name": tool["name"], "description": tool["description"], **facts}
