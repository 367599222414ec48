"""Forwards a request to the worker that holds its stdio session. Redis carries it encrypted, and does not store it."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from django.conf import settings

from skills_app.formats.jsontext import from_json, to_json
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.infra.sessions import store_unavailable
from skills_app.infra.stdio import NoFreeProcessError

if TYPE_CHECKING:
    from skills_app.infra.redis_sessions import RedisSessions

# Takes a request, the seconds that it may wait for a free process, and a check to await just before sending.
Serve = Callable[[dict[str, Any], float, Callable[[], Awaitable[None]]], Awaitable[RpcMessage]]

_ERRORS = {
    error.__name__: error for error in (NotConnectedError, BrokenExchangeError, ReplyTooLargeError, NoFreeProcessError)
}
# A request waits for a process for only this part of its time, so that a "no free process" answer can still get back.
_WAITING_SHARE = 0.8


class Relay:
    def __init__(self, sessions: "RedisSessions", serve: Serve) -> None:
        self._sessions, self._serve, self._address = sessions, serve, secrets.token_hex(16)
        self._receiving: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._pending: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self._serving: set[asyncio.Task[None]] = set()

    async def holder_of(self, server: str, key: str) -> str | None:
        """Returns the other worker that holds the session, or None if this worker does. Claims an unheld session."""
        if self._receiving is None:
            self._receiving = asyncio.create_task(self._sessions.receive(self._address, self._receive, self._ready.set))
        await self._ready.wait()
        if (found := await self._sessions.use(server, key, self._address)) is None:
            raise store_unavailable()
        return None if found.session == self._address else found.session

    async def ask(
        self, worker: str, server: str, key: str, request: dict[str, Any], seconds: float
    ) -> RpcMessage | None:
        """Returns the other worker's response, or None if that worker is gone and so nothing was sent."""
        message_id = secrets.token_hex(8)
        envelope = {"id": message_id, "from": self._address, "until": time.time() + seconds, "request": request}
        self._pending[message_id], answer = asyncio.get_running_loop().create_future(), None
        try:
            if (delivered := await self._sessions.send(worker, encrypt(to_json(envelope)))) is None:
                raise BrokenExchangeError
            answer = await self._pending[message_id] if delivered else None
        finally:
            del self._pending[message_id]
            if answer is None:  # The worker is gone or frozen, so the next call must open another session.
                await self._sessions.forget(server, key, worker)
        if answer and "error" in answer:
            raise _ERRORS[answer["error"]](answer["cause"])
        return answer and answer["response"]

    def _receive(self, encrypted: str) -> None:
        if "request" in (message := from_json(decrypt(encrypted))):
            self._serving.add(task := asyncio.create_task(self._answer(message)))
            task.add_done_callback(self._serving.remove)
        elif (awaited := self._pending.get(message["id"])) and not awaited.done():
            awaited.set_result(message)

    async def _answer(self, envelope: dict[str, Any]) -> None:
        async def check_time() -> None:
            """Stops a late request: if this worker was frozen, a person may have settled the call in the meantime."""
            if time.time() >= envelope["until"]:
                raise TimeoutError

        seconds = envelope["until"] - time.time()
        with contextlib.suppress(TimeoutError):
            try:
                async with asyncio.timeout(seconds):
                    response = await self._serve(envelope["request"], seconds * _WAITING_SHARE, check_time)
                answer: RpcMessage = {"response": response}
            except tuple(_ERRORS.values()) as error:
                kind = next(name for name, each in _ERRORS.items() if isinstance(error, each))
                answer = {"error": kind, "cause": str(error)}
            await self._sessions.send(envelope["from"], encrypt(to_json(answer | {"id": envelope["id"]})))

    async def close(self) -> None:
        """Stops listening, so that other workers open their own sessions. Requests in progress are still answered."""
        if self._receiving:
            self._receiving.cancel()
            await asyncio.wait([self._receiving, *self._serving], timeout=settings.DRAIN_SECONDS)
