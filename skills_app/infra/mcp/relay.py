"""Forwards a request to the worker that holds its session's channel. Redis carries it encrypted, and stores nothing."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from django.conf import settings

from skills_app.formats.jsontext import checked_to_json, from_json
from skills_app.infra import clock
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.mcp.channels import SendCheck
from skills_app.infra.mcp.session_questions import RequestHandler
from skills_app.infra.outbound import BrokenExchangeError
from skills_app.infra.sessions import pool_for, store_unavailable

if TYPE_CHECKING:
    from skills_app.infra.redis_sessions import RedisSessions

# Takes a request, the seconds that it may wait for a free channel, a check to await just before sending, and its
# handler.
Serve = Callable[[dict[str, Any], float, SendCheck, RequestHandler], Awaitable[dict[str, Any]]]

# A request waits for a channel for only this part of its time, so that a "no free channel" answer can still get back.
_WAITING_SHARE = 0.8
_MAX_REPORTS = 16


@dataclass
class _RelayedRequest:
    answer: asyncio.Future[dict[str, Any]]
    worker: str
    handler: RequestHandler
    # True once the other worker has said that it is working on the request.
    is_acknowledged: bool = False
    answering: list[asyncio.Task[None]] = field(default_factory=list)


class _RemoteHandler:
    """Stands for the handler of the worker that asked."""

    def __init__(self, send: Callable[[dict[str, Any]], Awaitable[Any]], envelope: dict[str, Any]) -> None:
        self._send, self._id, self.is_stopped = send, envelope["id"], False
        self.client_id, self.is_read = str(envelope["client_id"]), bool(envelope["is_read"])
        # The reports that have not been passed on yet.
        self.progress: list[dict[str, Any]] = []
        self._progressed = asyncio.Event()
        self.answers: list[asyncio.Future[dict[str, Any]]] = []

    async def send(self, message: dict[str, Any]) -> None:
        # Cancelling a command midway would cost its connection to Redis.
        await asyncio.shield(self._send(message | {"id": self._id}))

    def on_progress(self, params: dict[str, Any]) -> None:
        self.progress = [*self.progress[1 - _MAX_REPORTS :], params]
        self._progressed.set()

    async def report(self, seconds: float) -> None:
        """Passes progress on. With none after `seconds`, it still reports once, to show that this worker is alive."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._progressed.wait()
        while True:
            progress, self.progress = self.progress, []
            self._progressed.clear()
            await self.send({"progress": progress})
            await self._progressed.wait()

    async def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        self.answers.append(answer := asyncio.get_running_loop().create_future())
        await self.send({"question": question, "number": len(self.answers) - 1})
        return await answer


class Relay:
    def __init__(self, sessions: "RedisSessions", serve: Serve, errors: tuple[type[Exception], ...]) -> None:
        """If `serve` raises one of `errors`, the worker that asked raises it too. Their arguments must be JSON."""
        self._sessions, self._serve, self._errors, self._address = sessions, serve, errors, secrets.token_hex(16)
        self._receiving: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._pending: dict[str, _RelayedRequest] = {}
        self._serving: dict[str, tuple[asyncio.Task[None], _RemoteHandler]] = {}

    async def holder_of(self, server: str, key: str) -> str | None:
        """Returns the other worker that holds the session, or None if this worker does. Claims an unheld session."""
        if self._receiving is None:
            self._receiving = asyncio.create_task(self._sessions.receive(self._address, self._receive, self._ready.set))
        await self._ready.wait()
        if (found := await self._sessions.use(pool_for(server, key), key, self._address)) is None:
            raise store_unavailable()
        return None if found.session == self._address else found.session

    async def ask(
        self,
        worker: str,
        server: str,
        key: str,
        request: dict[str, Any],
        seconds: float,
        longest_seconds: float,
        handler: RequestHandler,
    ) -> dict[str, Any] | None:
        """Returns the other worker's response, or None if that worker is gone and so nothing was sent.

        The request must be sent within `seconds`. It runs until this task is cancelled, or for `longest_seconds`.
        """
        message_id, now = secrets.token_hex(8), clock.timestamp()
        times = {"until": now + seconds, "ends": now + longest_seconds}
        envelope = {"id": message_id, "from": self._address, "request": request, **times}
        envelope |= {"client_id": handler.client_id, "is_read": handler.is_read}
        pending = _RelayedRequest(asyncio.get_running_loop().create_future(), worker, handler)
        self._pending[message_id] = pending
        answer = None
        try:
            if (delivered := await self._send(worker, envelope)) is None:
                raise BrokenExchangeError
            answer = await pending.answer if delivered else None
        except asyncio.CancelledError:
            await self._send(worker, {"id": message_id, "cancel": True, "is_stopped": handler.is_stopped})
            raise
        finally:
            del self._pending[message_id]
            for task in pending.answering:
                task.cancel()
            if answer is None and not (pending.is_acknowledged or handler.is_stopped):
                # The worker is gone or frozen, so the next call must open another session.
                await self._sessions.forget(pool_for(server, key), key, worker)
        if answer and "error" in answer:
            raise next(each for each in self._errors if each.__name__ == answer["error"])(*answer["arguments"])
        return answer and answer["response"]

    async def _send(self, worker: str, message: dict[str, Any]) -> bool | None:
        return await self._sessions.send(worker, encrypt(checked_to_json(message)))

    def _receive(self, encrypted: str) -> None:
        message_id = (message := from_json(decrypt(encrypted)))["id"]
        if "request" in message:
            handler = _RemoteHandler(partial(self._send, message["from"]), message)
            self._serving[message_id] = asyncio.create_task(self._answer(message, handler)), handler
            self._serving[message_id][0].add_done_callback(lambda _: self._serving.pop(message_id, None))
        elif "cancel" in message or "answer" in message:
            if message_id in self._serving:
                task, handler = self._serving[message_id]
                if "cancel" in message:
                    handler.is_stopped = message["is_stopped"]
                    task.cancel()
                elif not (waiting := handler.answers[message["number"]]).done():
                    waiting.set_result(message["answer"])
        elif (pending := self._pending.get(message_id)) and not pending.answer.done():
            pending.is_acknowledged = True
            for params in message.get("progress", ()):
                pending.handler.on_progress(params)
            if "question" in message:
                pending.answering.append(asyncio.create_task(self._ask_client(pending, message)))
            elif "response" in message or "error" in message:
                pending.answer.set_result(message)

    async def _ask_client(self, pending: _RelayedRequest, message: dict[str, Any]) -> None:
        answer = await pending.handler.answer(message["question"])
        await self._send(pending.worker, {"id": message["id"], "number": message["number"], "answer": answer})

    async def _answer(self, envelope: dict[str, Any], handler: _RemoteHandler) -> None:
        async def check_time() -> None:
            """Stops a late request: if this worker was frozen, a person may have settled the call in the meantime."""
            if clock.timestamp() >= envelope["until"]:
                raise TimeoutError

        seconds = float(envelope["until"]) - clock.timestamp()
        reporting = asyncio.create_task(handler.report(seconds / 2))
        try:
            async with asyncio.timeout(float(envelope["ends"]) - clock.timestamp()):
                response = await self._serve(envelope["request"], seconds * _WAITING_SHARE, check_time, handler)
            answer: dict[str, Any] = {"response": response}
        except TimeoutError:
            return
        except self._errors as error:
            kind = next(each for each in self._errors if isinstance(error, each))
            answer = {"error": kind.__name__, "arguments": error.args}
        finally:
            reporting.cancel()
        await handler.send(answer | {"progress": handler.progress})

    async def close(self) -> None:
        """Stops listening, so that other workers open their own sessions. Requests in progress are still answered."""
        if self._receiving:
            self._receiving.cancel()
            serving = [task for task, _ in self._serving.values()]
            await asyncio.wait([self._receiving, *serving], timeout=settings.DRAIN_SECONDS)
