"""The MCP messages and errors that all transports share."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import to_json
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.mcp.session_questions import RequestHandler
from skills_app.messages import msg
from skills_app.runners.base import SHARED_SESSION, AttemptError, UpstreamEffect

# Sends one request with the given protocol revision, and returns the response.
Send = Callable[[RpcMessage, str], Awaitable[RpcMessage]]

INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


@dataclass
class McpRequest:
    method: str
    params: dict[str, Any]
    session_key: str
    # The revision that the manifest names. If it is empty, the revision is negotiated.
    revision: str
    # How long the request can last if the server keeps reporting progress.
    longest_seconds: float
    handler: RequestHandler
    # The client's capabilities, as the server is told of them.
    capabilities: dict[str, Any]
    # The key of the process that the call has used on each stdio server. All of the call's requests share this.
    process_keys: dict[str, str]
    headers: Mapping[str, str] = field(default_factory=dict)
    # Decides which to use when a server supports both sessions and the stateless revision.
    wants_session: bool = False

    @property
    def session_capabilities(self) -> dict[str, Any]:
        """A session that all callers share declares none, since a question there could reach the wrong person."""
        if not self.capabilities:
            return {}
        is_shared = self.session_key == SHARED_SESSION and not self.method.endswith("/list")
        return {} if is_shared else {name: each for name, each in self.capabilities.items() if name != "extensions"}

    @property
    def may_ask(self) -> bool:
        """Returns whether a question in this request's session can be passed on to a client."""
        return bool(self.session_capabilities) and not self.method.endswith("/list")

    @property
    def key_of_session(self) -> str:
        """A session keeps the capabilities of its handshake, so a client with others needs another session."""
        declared = self.session_capabilities
        return f"{self.session_key} {to_json(declared)}" if declared else self.session_key


def request(method: str, params: dict[str, Any], revision: str, capabilities: Mapping[str, Any] = {}) -> RpcMessage:
    if revision == mcp.STATELESS_REVISION:
        client = {"io.modelcontextprotocol/clientInfo": mcp.IMPLEMENTATION}
        meta = params.get("_meta", {}) | {
            mcp.REVISION_KEY: revision,
            mcp.CAPABILITIES_KEY: dict(capabilities),
            **client,
        }
        params = params | {"_meta": meta}
    return {"jsonrpc": "2.0", "method": method, "params": params}


def result_in(response: RpcMessage) -> dict[str, Any]:
    return (
        result if isinstance(result := mcp.parse_result(response.get("result"), settings.LIMITS.nesting), dict) else {}
    )


def error_in(response: RpcMessage) -> dict[str, Any]:
    return response["error"] if isinstance(response.get("error"), dict) else {}


async def discover(send: Send) -> str | None:
    """Returns the stateless revision if the server supports it, and otherwise None."""
    revision = mcp.STATELESS_REVISION
    supported = result_in(await send(request("server/discover", {}, revision), revision)).get("supportedVersions")
    return revision if isinstance(supported, list) and revision in supported else None


async def initialize(send: Send, named: str, capabilities: dict[str, Any]) -> str | None:
    """Performs the handshake, and returns the agreed revision or None. If a revision is `named`, only that will do."""
    allowed = (named,) if named else mcp.HANDSHAKE_REVISIONS
    params = {"protocolVersion": allowed[0], "capabilities": capabilities, "clientInfo": mcp.IMPLEMENTATION}
    revision = result_in(await send(request("initialize", params, ""), "")).get("protocolVersion")
    return revision if revision in allowed and revision != mcp.STATELESS_REVISION else None


def no_revision(named: str) -> str:
    if named:
        return msg("it does not speak revision {revision}, which execution.mcp_revision names", revision=named)
    return msg("it agreed on no revision of the protocol")


def not_mcp(cause: str, effect: UpstreamEffect = UpstreamEffect.NONE) -> AttemptError:
    message = msg("The upstream does not answer as an MCP server: {cause}.", cause=cause)
    suggestion = msg("The skill's author must check its endpoint. Its path commonly ends in /mcp or /sse.")
    return AttemptError(SkillwardError(Code.UPSTREAM_ERROR, message, suggestion), effect)
