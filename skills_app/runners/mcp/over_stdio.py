"""A server that this worker starts, with the command and the variables of its destination."""

from collections.abc import Mapping
from typing import Any

from skills_app.infra.stdio import Child
from skills_app.runners.base import Connections
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.messages import Message
from skills_app.runners.targets import Target
from skills_app.runners.timing import Attempt


class StdioLink:
    def __init__(self, connections: Connections, target: Target, attempt: Attempt) -> None:
        self._children, self._target, self._attempt = connections.children, target, attempt

    async def ask(self, method: str, params: dict[str, Any], headers: Mapping[str, str]) -> Message:
        destination = self._target.destination
        child, revision = await self._children.get(destination.origin, destination.command, self._target.values, _greet)
        await self._attempt.begin_sending()
        return await child.request(messages.request(method, params, revision))


async def _greet(child: Child) -> str:
    async def send(message: Message, revision: str) -> Message:
        return await child.request(message)

    # The handshake first: an older server may hang or die on a method that it does not know.
    if revision := await messages.initialize(send):
        child.notify(messages.INITIALIZED)
        return revision
    if revision := await messages.discover(send):
        return revision
    raise messages.no_common_revision()
