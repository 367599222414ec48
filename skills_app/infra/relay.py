"""Takes a request to the worker whose process holds a stdio session, and brings the response back.

Both pass through Redis encrypted, and are not stored there.
"""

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

# Given a request, the seconds that it may wait for room, and what to await just before sending.
Serve = Callable[[dict[str, Any], float, Callable[[], Awaitable[None]]], Awaitable[RpcMessage]]

_ERRORS = {
    error.__name__: error for error in (NotConnectedError, BrokenExchangeError, ReplyTooLargeError, NoFreeProcessError)
}
# The rest of the time is for saying that there was no room.
_WAITING_SHARE = 0.8


class Relay:
    def __init__(self, sessions: "RedisSessions", serve: Serve) -> None:
        self._sessions, self._serve, self._address = sessions, serve, secrets.token_hex(16)
        self._receiving: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._awaited: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self._serving: set[asyncio.Task[None]] = set()

    async def holder_of(self, server: str, key: str) -> str | None:
        """The other worker that has this session. None when this one has it, from now on if none did."""
        if self._receiving is None:
            self._receiving = asyncio.create_task(self._sessions.receive(self._address, self._take, self._ready.set))
        await self._ready.wait()
        if (found := await self._sessions.use(server, key, self._address)) is None:
            raise store_unavailable()
        return None if found.session == self._address else found.session

    async def ask(
        self, worker: str, server: str, key: str, request: dict[str, Any], seconds: float
    ) -> RpcMessage | None:
        """None when that worker is gone, so nothing was sent."""
        number = secrets.token_hex(8)
        asked = {"id": number, "from": self._address, "until": time.time() + seconds, "request": request}
        self._awaited[number], answer = asyncio.get_running_loop().create_future(), None
        try:
            if (was_heard := await self._sessions.send(worker, encrypt(to_json(asked)))) is None:
                raise BrokenExchangeError
            answer = await self._awaited[number] if was_heard else None
        finally:
            del self._awaited[number]
            if answer is None:  # It is gone, or may be frozen. The next call opens a new session.
                await self._sessions.forget(server, key, worker)
        if answer and "error" in answer:
            raise _ERRORS[answer["error"]](answer["cause"])
        return answer and answer["response"]

    def _take(self, sealed: str) -> None:
        if "request" in (message := from_json(decrypt(sealed))):
            self._serving.add(task := asyncio.create_task(self._answer(message)))
            task.add_done_callback(self._serving.remove)
        elif (awaited := self._awaited.get(message["id"])) and not awaited.done():
            awaited.set_result(message)

    async def _answer(self, asked: dict[str, Any]) -> None:
        async def check_time() -> None:
            """After a freeze, whoever asked may have given up, and a person may have settled the call."""
            if time.time() >= asked["until"]:
                raise TimeoutError

        seconds = asked["until"] - time.time()
        with contextlib.suppress(TimeoutError):
            try:
                async with asyncio.timeout(seconds):
                    response = await self._serve(asked["request"], seconds * _WAITING_SHARE, check_time)
                answer: RpcMessage = {"response": response}
            except tuple(_ERRORS.values()) as error:
                kind = next(name for name, each in _ERRORS.items() if isinstance(error, each))
                answer = {"error": kind, "cause": str(error)}
            await self._sessions.send(asked["from"], encrypt(to_json(answer | {"id": asked["id"]})))

    async def close(self) -> None:
        """Other workers then open new sessions. What it has been asked already is still answered."""
        if self._receiving:
            self._receiving.cancel()
            await asyncio.wait([self._receiving, *self._serving], timeout=settings.DRAIN_SECONDS)
