"""The MCP methods that list and read resources. Clients see the upstream's own URIs, so a tool's links can be read."""

import contextlib
import re
from functools import partial
from typing import Any

from skills_app.calls.checks.resource_uris import require_narrowest
from skills_app.calls.checks.routing import usable_skill
from skills_app.discovery.denials import always_denied
from skills_app.discovery.resources import ResourceMatch, find_resource
from skills_app.discovery.skills import SkillQuery
from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.content_blocks import Block, holds_contents
from skills_app.formats.jsontext import to_json
from skills_app.formats.uri_templates import MAX_URI_LENGTH
from skills_app.gateway.mcp.context import McpContext
from skills_app.gateway.mcp.reads import list_page, read_result
from skills_app.gateway.mcp.wire import RpcError
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.messages import msg

_NO_SUCH_RESOURCE = msg("There is no resource with this URI that you may read.")


async def list_resources(context: McpContext) -> dict[str, Any]:
    query = SkillQuery(kind=SkillKind.RESOURCE, is_template=False)
    return await list_page(context, "resources", query, partial(_address, "uri"))


async def list_templates(context: McpContext) -> dict[str, Any]:
    query = SkillQuery(kind=SkillKind.RESOURCE, is_template=True)
    return await list_page(context, "resourceTemplates", query, partial(_address, "uriTemplate"))


def _address(key: str, manifest: Manifest) -> dict[str, Any]:
    execution = manifest.execution
    return {key: execution.resource} | ({"mimeType": execution.mime_type} if execution.mime_type else {})


async def read_resource(context: McpContext) -> dict[str, Any]:
    uri = _uri_of(context)
    if (match := await _find(context, uri)) is None:
        # This refusal is recorded and throttled like a call to an unknown tool. No skill's name has a colon.
        with contextlib.suppress(RpcError):
            await context.read(re.split("[?#]", uri)[0], SkillKind.RESOURCE, {})
        raise _not_found(context, uri)
    try:
        name = match.version.manifest.name
        return await read_result(context, name, SkillKind.RESOURCE, match.input, partial(_result, uri))
    except RpcError as error:
        if error.code != 404:
            raise
        is_upstreams = error.data["code"] == Code.UPSTREAM_REJECTED
        raise _not_found(context, uri, error.message if is_upstreams else _NO_SUCH_RESOURCE) from None


def _result(uri: str, data: Any, notes: list[Block]) -> dict[str, Any]:
    """A fallback, a dry run or a mask can give data of another shape, which is then sent as its JSON."""
    if not holds_contents(data):
        data = {"contents": [{"uri": uri, "mimeType": "application/json", "text": to_json(data)}]}
    added = ({"uri": "skillward://note", "mimeType": "text/plain", "text": note["text"]} for note in notes)
    return {"contents": [*data["contents"], *added]}


async def subscribe(context: McpContext) -> dict[str, Any]:
    """No update is ever sent, so the capability is not declared. A client that asks anyway learns if it may read."""
    uri, snapshot, caller = _uri_of(context), context.identity.snapshot, context.identity.caller
    if context.rpc.method == "resources/unsubscribe":
        return {}
    if (match := await _find(context, uri)) and match.version.id not in always_denied(snapshot, caller):
        with contextlib.suppress(SkillwardError):
            usable_skill(snapshot, caller, match.version.manifest.name)
            require_narrowest(snapshot, match.version.manifest, match.input)
            return {}
    raise _not_found(context, uri)


def _uri_of(context: McpContext) -> str:
    uri = context.rpc.params.get("uri")
    if not isinstance(uri, str) or len(uri) > MAX_URI_LENGTH or not re.match("[^?#]+:", uri):
        cause = msg("params must hold a URI, with a scheme and at most {limit:,} characters.", limit=MAX_URI_LENGTH)
        raise RpcError(mcp.INVALID_PARAMS, cause)
    return uri


async def _find(context: McpContext, uri: str) -> ResourceMatch | None:
    scope, (audience, _) = context.scope, await context.audience()
    query = SkillQuery(scope.tags, toolset=scope.toolset, kind=SkillKind.RESOURCE)
    return find_resource(context.identity.snapshot, audience, query, scope.pins, uri)


def _not_found(context: McpContext, uri: str, message: str = _NO_SUCH_RESOURCE) -> RpcError:
    code = mcp.INVALID_PARAMS if context.rpc.is_stateless else mcp.RESOURCE_NOT_FOUND
    return RpcError(code, message, data={"uri": uri})
