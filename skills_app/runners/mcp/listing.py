"""Reads everything that an MCP server lists, page by page."""

from typing import Any

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import as_floats, to_json
from skills_app.messages import joined, msg
from skills_app.runners.base import AttemptError, Pools
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.server import McpServer

_MAX_PAGES = 500


async def list_tools(server: McpServer, pools: Pools) -> list[dict[str, Any]]:
    """Returns the tools from all pages, without duplicate names. Raises SkillwardError."""
    tools: dict[str, dict[str, Any]] = {}
    cursors: list[Any] = [None]
    size = 0
    while len(cursors) <= _MAX_PAGES and size <= settings.LIMITS.document_bytes:
        page, revision = await _page_of_tools(server, pools, cursors[-1])
        for tool in page["tools"]:
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                tools.setdefault(tool["name"], tool)
        # An empty cursor is valid under the stateless revision. Older servers send one on their last page.
        cursor = page.get("nextCursor")
        if cursor in cursors or (not cursor and revision != mcp.STATELESS_REVISION):
            return as_floats(server.credentials.scrub(list(tools.values())))
        cursors.append(cursor)
        size += len(to_json(page))
    cause = msg("The server's list of tools does not end, or is larger than a document may be.")
    raise SkillwardError(Code.TOO_LARGE, cause, msg("Have the server offer fewer tools at this address."))


async def _page_of_tools(server: McpServer, pools: Pools, cursor: Any) -> tuple[dict[str, Any], str]:
    try:
        response, revision = await server.send(pools, "tools/list", {} if cursor is None else {"cursor": cursor})
        # A server that calls its own empty cursor invalid meant it as the end of the list.
        if cursor == "" and messages.error_in(response).get("code") == mcp.INVALID_PARAMS:
            return {"tools": []}, revision
        if not isinstance((page := await server.result_of("tools/list", response)).get("tools"), list):
            raise messages.not_mcp(msg("it gave no list of tools"))
    except AttemptError as failure:
        if server.output:
            printed = msg("It last printed:\n{lines}", lines=server.output)
            failure.error.message = joined((failure.error.message, printed))
            failure.error.suggestion = msg("An operator must correct the server's command or its variables.")
        raise failure.error from None
    return page, revision
