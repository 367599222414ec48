"""Picks the code that answers an MCP method."""

from typing import Any

from skills_app.formats import mcp
from skills_app.gateway.mcp import packages, prompts, resources
from skills_app.gateway.mcp.client import TASKS_REVISION, UnfinishedResult
from skills_app.gateway.mcp.context import McpContext
from skills_app.gateway.mcp.tool_calls import ToolMethods
from skills_app.gateway.mcp.wire import RpcError
from skills_app.messages import msg, shorten

_EXTENSIONS: dict[str, Any] = {mcp.SKILLS_EXTENSION: packages.SETTINGS}
_CAPABILITIES: dict[str, Any] = {"tools": {}, "resources": {}, "prompts": {}, "extensions": _EXTENSIONS}
_OLDER_TASKS: dict[str, Any] = {"tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}
_INSTRUCTIONS = "When a tool fails, follow the suggestion in its result. Never repeat a call that is pending."
# Clients must not cache these results, which depend on the key and the user, and must reflect a kill switch at once.
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}


async def answer(context: McpContext) -> dict[str, Any]:
    try:
        return await _result(context)
    except UnfinishedResult as unfinished:
        return unfinished.result


async def _result(context: McpContext) -> dict[str, Any]:
    rpc = context.rpc
    match rpc.method, rpc.is_stateless:
        case "tools/call", _:
            return await ToolMethods(context).call_tool()
        case ("tasks/get" | "tasks/cancel", _) | ("tasks/update", True) | ("tasks/result", False):
            return await ToolMethods(context).answer_for_task()
        case "prompts/get", _:
            return await prompts.get_prompt(context)
        case "resources/subscribe" | "resources/unsubscribe", False:
            return await resources.subscribe(context)
        case "initialize", False:
            asked = rpc.params.get("protocolVersion")
            revision = asked if asked in mcp.HANDSHAKE_REVISIONS else mcp.HANDSHAKE_REVISIONS[0]
            capabilities = _CAPABILITIES | (_OLDER_TASKS if revision == TASKS_REVISION else {})
            server = {"serverInfo": mcp.IMPLEMENTATION, "capabilities": capabilities, "instructions": _INSTRUCTIONS}
            return {"protocolVersion": revision, **server}
        case "ping", False:
            return {}
    return await _cacheable_result(context) | (_NOT_CACHED if rpc.is_stateless else {})


async def _cacheable_result(context: McpContext) -> dict[str, Any]:
    rpc = context.rpc
    match rpc.method:
        case "tools/list":
            return await ToolMethods(context).list_tools()
        case "prompts/list":
            return await prompts.list_prompts(context)
        case "resources/list":
            page = await resources.list_resources(context)
            if not rpc.cursor:
                page["resources"] += await packages.as_resources(context)
            return page
        case "resources/templates/list":
            return await resources.list_templates(context)
        case "resources/read" if str(rpc.params.get("uri")).startswith(mcp.SKILL_SCHEME):
            return await packages.read_file(context)
        case "resources/read":
            return await resources.read_resource(context)
        case "resources/directory/read":
            return await packages.read_directory(context)
        case "skills/list":
            return await packages.list_packages(context)
        case "skills/get":
            return await packages.get_package(context)
        case "server/discover":
            capabilities: dict[str, Any] = _CAPABILITIES | {"extensions": _EXTENSIONS | {mcp.TASKS_EXTENSION: {}}}
            revisions = [mcp.STATELESS_REVISION, *mcp.HANDSHAKE_REVISIONS]
            return {"supportedVersions": revisions, "capabilities": capabilities, "instructions": _INSTRUCTIONS}
    raise RpcError(mcp.METHOD_NOT_FOUND, msg("There is no method {method!r}.", method=shorten(rpc.method, 80)), 404)
