"""Reads everything that an MCP server lists, page by page."""

import asyncio
import contextlib
from typing import Any, NamedTuple

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import as_floats, to_json
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import joined, msg
from skills_app.runners.base import AttemptError, Pools
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.server import McpServer

# The definitions of a server's tools, resources or prompts, each under its name, URI or URI template.
Definitions = dict[str, dict[str, Any]]

_MAX_PAGES = 500
_SECONDS_FOR_A_GLANCE = 3


class _McpList(NamedTuple):
    method: str
    # The result's field that holds the entries, and the entry's field that tells it from the others.
    field: str
    key: str


_LISTS = {
    SkillKind.TOOL: [_McpList("tools/list", "tools", "name")],
    SkillKind.RESOURCE: [
        _McpList("resources/list", "resources", "uri"),
        _McpList("resources/templates/list", "resourceTemplates", "uriTemplate"),
    ],
    SkillKind.PROMPT: [_McpList("prompts/list", "prompts", "name")],
}


async def list_definitions(server: McpServer, pools: Pools, kind: SkillKind) -> Definitions:
    """Returns those of one kind from all pages. Of two with one name, the first counts. Raises SkillwardError."""
    found: Definitions = {}
    for listing in _LISTS[kind]:
        for entry in as_floats(server.credentials.scrub(await _entries(server, pools, listing))):
            if isinstance(entry, dict) and isinstance(entry.get(listing.key), str):
                found.setdefault(entry[listing.key], entry)
    return found


async def has_any(server: McpServer, pools: Pools, kind: SkillKind) -> bool:
    """Returns whether the server is seen to offer this kind. Nobody has asked for it, so a failure is no error."""
    with contextlib.suppress(SkillwardError, TimeoutError):
        async with asyncio.timeout(_SECONDS_FOR_A_GLANCE):
            for listing in _LISTS[kind]:
                if (await _page(server, pools, listing, None))[0][listing.field]:
                    return True
    return False


async def _entries(server: McpServer, pools: Pools, listing: _McpList) -> list[Any]:
    entries: list[Any] = []
    cursors: list[Any] = [None]
    size = 0
    while len(cursors) <= _MAX_PAGES and size <= settings.LIMITS.document_bytes:
        page, revision = await _page(server, pools, listing, cursors[-1])
        entries += page[listing.field]
        # An empty cursor is valid under the stateless revision. Older servers send one on their last page.
        cursor = page.get("nextCursor")
        if cursor in cursors or (not cursor and revision != mcp.STATELESS_REVISION):
            return entries
        cursors.append(cursor)
        size += len(to_json(page))
    cause = msg("The server's {method} does not end, or is larger than a document may be.", method=listing.method)
    raise SkillwardError(Code.TOO_LARGE, cause, msg("Have the server offer less at this address."))


async def _page(server: McpServer, pools: Pools, listing: _McpList, cursor: Any) -> tuple[dict[str, Any], str]:
    try:
        response, revision = await server.send(pools, listing.method, {} if cursor is None else {"cursor": cursor})
        # A server need not have every list. One that calls its own empty cursor invalid meant it as the end.
        if (cursor, messages.error_in(response).get("code")) in (
            (None, mcp.METHOD_NOT_FOUND),
            ("", mcp.INVALID_PARAMS),
        ):
            return {listing.field: []}, revision
        page = await server.result_of(listing.method, response)
        if page.get(listing.field, False) is None:  # Go writes an empty list as null.
            page[listing.field] = []
        if not isinstance(page.get(listing.field), list):
            raise messages.not_mcp(msg("it gave no list of {field}", field=listing.field))
    except AttemptError as failure:
        if server.output:
            printed = msg("It last printed:\n{lines}", lines=server.output)
            failure.error.message = joined((failure.error.message, printed))
            failure.error.suggestion = msg("An operator must correct the server's command or its variables.")
        raise failure.error from None
    return page, revision
