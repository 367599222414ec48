"""Finds the call that an MCP server's question is for, when the question comes on a stream that calls share.

Such a question does not name its call. Any of one client's calls can carry it, since the same person answers. If calls
of two clients are under way, it is refused.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage

_AMBIGUOUS = "Another client of this user has a call running here, so the question has no clear recipient. Try later."
_MAX_QUESTIONS = 100


class RequestHandler(Protocol):
    """Takes what a server sends while it works on a request."""

    # It differs between the callers that Skillward can tell apart.
    client_id: str
    is_read: bool

    @property
    def is_stopped(self) -> bool:
        """Returns whether the request is being given up for a reason of the caller's, and not for a timeout."""

    def on_progress(self, params: dict[str, Any]) -> None: ...

    async def answer(self, question: RpcMessage) -> dict[str, Any]:
        """Returns the `result` or the `error` for the server's own request."""


# Sends a message to the server without waiting.
Notify = Callable[[RpcMessage], None]


async def answer_question(question: RpcMessage, handler: RequestHandler | None, notify: Notify) -> None:
    """The server gets a reply even if this is cancelled."""
    outcome = mcp.unanswered(question) if handler else mcp.unasked(question)
    try:
        if handler and question["method"] != "ping":
            outcome = await handler.answer(question)
    finally:
        notify(mcp.response_to(question, outcome))


@dataclass(eq=False)
class _RunningCall:
    handler: RequestHandler
    notify: Notify
    # The tasks that are answering questions through this call, by the questions' ids.
    answering: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    # True once it has carried a question that may be another call's.
    has_guessed: bool = False
    # True once the server has answered it, so that no new question can be its own.
    is_done: bool = False


async def _nobody() -> set[str]:
    return set()


class SessionQuestions:
    def __init__(self, clients_elsewhere: Callable[[], Awaitable[set[str]]] = _nobody) -> None:
        """`clients_elsewhere` gives the clients whose calls other workers are running in the same session."""
        self._clients_elsewhere, self._calls = clients_elsewhere, list[_RunningCall]()

    @property
    def clients(self) -> set[str]:
        return {call.handler.client_id for call in self._calls if not call.is_done}

    @contextlib.asynccontextmanager
    async def during(self, handler: RequestHandler, notify: Notify) -> AsyncIterator[None]:
        self._calls.append(call := _RunningCall(handler, notify))
        try:
            yield
            call.is_done = True
            # Ending now would withdraw a question that another call is waiting for.
            if call.has_guessed and call.answering:
                await asyncio.wait(call.answering.values())
        finally:
            self._calls.remove(call)
            for task in call.answering.values():
                task.cancel()

    def take(self, message: RpcMessage, notify: Notify) -> None:
        """Takes a request or a notification of the server's."""
        if "id" in message:
            self._pass_on(message, notify)
        elif message["method"] == "notifications/cancelled" and isinstance(params := message.get("params"), dict):
            for call in self._calls:
                if task := call.answering.get(repr(params.get("requestId"))):
                    task.cancel()

    def _pass_on(self, question: RpcMessage, notify: Notify) -> None:
        running = [call for call in self._calls if not call.is_done]
        if not running or question["method"] == "ping":
            notify(mcp.response_to(question, mcp.unasked(question)))
            return
        # A question is likeliest from a recent write that is not waiting for an answer already.
        call = min(reversed(running), key=lambda each: (len(each.answering), each.handler.is_read))
        if len(call.answering) < _MAX_QUESTIONS:
            call.has_guessed |= len(running) > 1
            key = repr(question["id"])
            call.answering[key] = task = asyncio.create_task(self._answer(call, question, self.clients))
            task.add_done_callback(lambda _: call.answering.pop(key, None))

    async def _answer(self, call: _RunningCall, question: RpcMessage, clients: set[str]) -> None:
        call.has_guessed |= bool(elsewhere := await self._clients_elsewhere())
        if len(clients | elsewhere) > 1:
            call.notify(mcp.response_to(question, mcp.refused(_AMBIGUOUS)))
        else:
            await answer_question(question, call.handler, call.notify)
