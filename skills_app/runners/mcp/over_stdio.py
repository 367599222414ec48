"""MCP's stdio transport. Workers start the server with its destination's command, one process for each session."""

from functools import partial
from typing import Any

from django.conf import settings

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.mcp.channels import ChannelPlan, McpChannel
from skills_app.infra.mcp.stdio import ServerCommand, ServerExitedError, StdioProcess
from skills_app.infra.outbound import NotConnectedError
from skills_app.runners.mcp import messages


def stdio_plan(command: ServerCommand, revision: str, capabilities: dict[str, Any]) -> ChannelPlan:
    name, opener = command.name, partial(StdioProcess, command)
    handshake = partial(_handshake, named=revision, capabilities=capabilities)
    return ChannelPlan(name, name, name, settings.STDIO_PROCESSES, command, opener, handshake)


async def _handshake(child: McpChannel, named: str, capabilities: dict[str, Any]) -> str:
    async def send(message: RpcMessage, revision: str) -> RpcMessage:
        return await child.request(message)

    try:
        # Try `initialize` first, because an older server may hang or exit on a method that it does not know.
        if named != mcp.STATELESS_REVISION and (revision := await messages.initialize(send, named, capabilities)):
            child.notify(messages.INITIALIZED)
            return revision
        if named not in mcp.HANDSHAKE_REVISIONS and (revision := await messages.discover(send)):
            return revision
    except ServerExitedError as error:
        raise ServerExitedError(error.output, "starting") from None
    raise NotConnectedError(messages.no_revision(named))
