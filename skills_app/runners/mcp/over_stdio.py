"""MCP's stdio transport. Workers start the server with its destination's command, one process for each session."""

from collections.abc import Mapping
from typing import Any

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.outbound import NotConnectedError
from skills_app.infra.stdio import ServerCommand, StdioProcess
from skills_app.messages import msg
from skills_app.runners.base import SHARED_SESSION, BeforeSend, Connections
from skills_app.runners.mcp import messages
from skills_app.runners.targets import Target
from skills_app.runners.timing import Attempt


class StdioTransport:
    def __init__(self, connections: Connections, target: Target, attempt: Attempt, session_key: str) -> None:
        self._connections, self._attempt, self._key = connections, attempt, session_key
        self._command = ServerCommand(target.destination.origin, list(target.destination.command), target.values)

    async def ask(self, method: str, params: dict[str, Any], headers: Mapping[str, str]) -> RpcMessage:
        connections, command, attempt = self._connections, self._command, self._attempt
        key = SHARED_SESSION if repr(command) in connections.stateless_servers else self._key
        request = {"launch": command, "key": key, "method": method, "params": params}
        if connections.relay and key != SHARED_SESSION:
            while worker := await connections.relay.holder_of(command.name, key):
                await attempt.begin_sending()
                if response := await connections.relay.ask(worker, command.name, key, request, attempt.seconds_left()):
                    return response
                attempt.sending = False
        return await ask_local_process(connections, request, attempt.seconds_to_connect(), attempt.begin_sending)


async def ask_local_process(
    connections: Connections, request: dict[str, Any], seconds: float, before_send: BeforeSend
) -> RpcMessage:
    """Sends a request to a server process of this worker, waiting up to `seconds` for a process to be free."""
    command = ServerCommand(*request["launch"])
    async with connections.stdio_processes.using(command, request["key"], _handshake, seconds) as (child, revision):
        if revision == mcp.STATELESS_REVISION:
            connections.stateless_servers[repr(command)] = revision
        await before_send()
        return await child.request(messages.request(request["method"], request["params"], revision))


async def _handshake(child: StdioProcess) -> str:
    async def send(message: RpcMessage, revision: str) -> RpcMessage:
        return await child.request(message)

    # Try `initialize` first, because an older server may hang or exit on a method that it does not know.
    if revision := await messages.initialize(send):
        child.notify(messages.INITIALIZED)
        return revision
    if revision := await messages.discover(send):
        return revision
    raise NotConnectedError(msg("it agreed on no revision of the protocol"))
