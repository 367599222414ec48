"""Withdraws a call when its client cancels the request that is waiting for it."""

import asyncio
import contextlib
from uuid import UUID

from skills_app.calls.cancelling import withdraw
from skills_app.gateway.mcp.client import McpClient, request_name
from skills_app.runners.mcp.http_client import in_background

# Most calls have ended by then, and so never pay for watching their connection.
_SECONDS_BEFORE_WATCHING = 0.2
_POLL_SECONDS = 0.05


class Cancellation:
    """A stateless client cancels by closing its connection, and an earlier one by sending a notification."""

    def __init__(self, client: McpClient, *, has_key: bool) -> None:
        """A client that has sent an idempotency key may come back for the result after it has lost its connection."""
        self._client, self._has_key = client, has_key
        # The request's own call. It is None while there is none, or if the request has joined another's.
        self.call_id: UUID | None = None
        self.is_cancelled = False
        self._watching: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._listening: contextlib.AbstractContextManager[None] | None = None

    def __enter__(self) -> "Cancellation":
        client = self._client
        if client.rpc.is_stateless:
            if not self._has_key:
                self._watching = asyncio.get_running_loop().call_later(_SECONDS_BEFORE_WATCHING, self._watch)
        elif name := request_name(client.identity, client.request, client.rpc.id):
            self._listening = client.runtime.updates.on_cancel(name, self._cancel)
            self._listening.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        if self._watching:
            self._watching.cancel()
        if self._listening:
            self._listening.__exit__(None, None, None)

    def _watch(self) -> None:
        self._watching = asyncio.create_task(self._cancel_on_disconnect())

    async def _cancel_on_disconnect(self) -> None:
        await self._client.until_disconnected()
        self._cancel()

    def _cancel(self) -> None:
        if not self.is_cancelled:
            self.is_cancelled = True
            in_background(self._withdraw())

    async def _withdraw(self) -> None:
        runtime = self._client.runtime
        while (call_id := self.call_id) and not await runtime.waiters.read(call_id):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)  # It is still being admitted.
        if call_id:
            await withdraw(runtime, call_id)
