"""The MCP messages and errors that the HTTP and stdio transports share."""

from collections.abc import Awaitable, Callable
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, UpstreamEffect

# Sends one request with the given protocol revision, and returns the response.
Send = Callable[[RpcMessage, str], Awaitable[RpcMessage]]

INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def request(method: str, params: dict[str, Any], revision: str) -> RpcMessage:
    if revision == mcp.STATELESS_REVISION:
        client = {"io.modelcontextprotocol/clientInfo": mcp.IMPLEMENTATION}
        meta = params.get("_meta", {}) | {mcp.REVISION_KEY: revision, mcp.CAPABILITIES_KEY: {}, **client}
        params = params | {"_meta": meta}
    return {"jsonrpc": "2.0", "method": method, "params": params}


def result_in(response: RpcMessage) -> dict[str, Any]:
    return response["result"] if isinstance(response.get("result"), dict) else {}


async def discover(send: Send) -> str | None:
    """Returns the stateless revision if the server supports it, and otherwise None."""
    revision = mcp.STATELESS_REVISION
    supported = result_in(await send(request("server/discover", {}, revision), revision)).get("supportedVersions")
    return revision if isinstance(supported, list) and revision in supported else None


async def initialize(send: Send) -> str | None:
    """Performs the handshake, and returns the agreed revision, or None if the server names no supported revision."""
    params = {"protocolVersion": mcp.HANDSHAKE_REVISIONS[0], "capabilities": {}, "clientInfo": mcp.IMPLEMENTATION}
    revision = result_in(await send(request("initialize", params, ""), "")).get("protocolVersion")
    return revision if revision in mcp.HANDSHAKE_REVISIONS else None


def not_mcp(cause: str, effect: UpstreamEffect = UpstreamEffect.NONE) -> AttemptError:
    message = msg("The upstream does not answer as an MCP server: {cause}.", cause=cause)
    suggestion = msg("The skill's author must check its endpoint. It needs Streamable HTTP or stdio, and not SSE.")
    return AttemptError(SkillwardError(Code.UPSTREAM_ERROR, message, suggestion), effect)
