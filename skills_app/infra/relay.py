"""Forwards a request to the worker that holds its session's channel. Redis carries it encrypted, and stores nothing."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.conf import settings

from skills_app.formats.jsontext import checked_to_json, from_json
from skills_app.infra import clock
from skills_app.infra.channels import OnProgress, SendCheck
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.outbound import BrokenExchangeError
from skills_app.infra.sessions import pool_for, store_unavailable

if TYPE_CHECKING:
    from skills_app.infra.redis_sessions import RedisSessions

# Takes a request, the seconds that it may wait for a free channel, a check to await just before sending, and a
# function to call when the server reports progress.
Serve = Callable[[dict[str, Any], float, SendCheck, OnProgress], Awaitable[dict[str, Any]]]

# A request waits for a channel for only this part of its time, so that a "no free channel" answer can still get back.
_WAITING_SHARE = 0.8


@dataclass
class _RelayedRequest:
    answer: asyncio.Future[dict[str, Any]]
    on_progress: OnProgress | None
    # True once the other worker has said that it is working on the request.
    is_acknowledged: bool = False


class Relay:
    def __init__(self, sessions: "RedisSessions", serve: Serve, errors: tuple[type[Exception], ...]) -> None:
        """If `serve` raises one of `errors`, the worker that asked raises it too. Their arguments must be JSON."""
        self._sessions, self._serve, self._errors, self._address = sessions, serve, errors, secrets.token_hex(16)
        self._receiving: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._pending: dict[str, _RelayedRequest] = {}
        self._serving: dict[str, asyncio.Task[None]] = {}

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
        on_progress: OnProgress | None,
    ) -> dict[str, Any] | None:
        """Returns the other worker's response, or None if that worker is gone and so nothing was sent.

        The request must be sent within `seconds`. It runs until this task is cancelled, or for `longest_seconds`.
        """
        message_id, now = secrets.token_hex(8), clock.timestamp()
        times = {"until": now + seconds, "ends": now + longest_seconds}
        envelope = {"id": message_id, "from": self._address, "request": request, **times}
        pending = self._pending[message_id] = _RelayedRequest(asyncio.get_running_loop().create_future(), on_progress)
        answer = None
        try:
            if (delivered := await self._send(worker, envelope)) is None:
                raise BrokenExchangeError
            answer = await pending.answer if delivered else None
        except asyncio.CancelledError:
            await self._send(worker, {"id": message_id, "cancel": True})
            raise
        finally:
            del self._pending[message_id]
            if answer is None and not pending.is_acknowledged:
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
            task = self._serving[message_id] = asyncio.create_task(self._answer(message))
            task.add_done_callback(lambda _: self._serving.pop(message_id, None))
        elif "cancel" in message:
            if message_id in self._serving:
                self._serving[message_id].cancel()
        elif (pending := self._pending.get(message_id)) and not pending.answer.done():
            pending.is_acknowledged = True
            if "progress" not in message:
                pending.answer.set_result(message)
            elif message["progress"] and pending.on_progress:
                pending.on_progress()

    async def _answer(self, envelope: dict[str, Any]) -> None:
        async def check_time() -> None:
            """Stops a late request: if this worker was frozen, a person may have settled the call in the meantime."""
            if clock.timestamp() >= envelope["until"]:
                raise TimeoutError

        seconds, progressed = float(envelope["until"]) - clock.timestamp(), asyncio.Event()
        reporting = asyncio.create_task(self._report(envelope, progressed, seconds / 2))
        try:
            async with asyncio.timeout(float(envelope["ends"]) - clock.timestamp()):
                response = await self._serve(envelope["request"], seconds * _WAITING_SHARE, check_time, progressed.set)
            answer: dict[str, Any] = {"response": response}
        except TimeoutError:
            return
        except self._errors as error:
            kind = next(each for each in self._errors if isinstance(error, each))
            answer = {"error": kind.__name__, "arguments": error.args}
        finally:
            reporting.cancel()
        await self._send(envelope["from"], answer | {"id": envelope["id"]})

    async def _report(self, envelope: dict[str, Any], progressed: asyncio.Event, seconds: float) -> None:
        """Passes progress on. With none after `seconds`, it still reports once, to show that this worker is alive."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await progressed.wait()
        while True:
            report = {"id": envelope["id"], "progress": progressed.is_set()}
            progressed.clear()
            # Cancelling a command midway would cost its connection to Redis.
            await asyncio.shield(self._send(envelope["from"], report))
            await progressed.wait()

    async def close(self) -> None:
        """Stops listening, so that other workers open their own sessions. Requests in progress are still answered."""
        if self._receiving:
            self._receiving.cancel()
            await asyncio.wait([self._receiving, *self._serving.values()], timeout=settings.DRAIN_SECONDS)
