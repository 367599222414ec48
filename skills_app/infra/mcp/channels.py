"""Lasting connections to MCP servers: a stdio process, or the event stream of HTTP+SSE. Each one is a session.

A channel opens on first use, and closes when it is idle or when its pool needs the room.
"""

import asyncio
import contextlib
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from django.conf import settings

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.mcp.session_questions import RequestHandler, SessionQuestions
from skills_app.infra.sessions import SHADOW_SESSION, for_shadows

# This is long because a launcher such as npx may have to download the server first.
_SECONDS_TO_OPEN = 120

# Awaited just before a request is sent. It raises if the request must not be sent.
SendCheck = Callable[[], Awaitable[None]]


class NoFreeChannelError(Exception):
    """A server has as many channels as it may, and all of them stayed busy. The message is the server's name."""


class PendingRequest(NamedTuple):
    message: RpcMessage
    handler: RequestHandler | None
    # An error is set as the result, since asyncio would log an exception that nobody was waiting for.
    outcome: asyncio.Future[RpcMessage | Exception]


class McpChannel(ABC):
    """Carries many requests at once, and matches responses to them by id."""

    def __init__(self) -> None:
        self.usable = True
        self._ids = itertools.count(1)
        self._pending: dict[int, PendingRequest] = {}
        self._questions = SessionQuestions()
        self._last_output_at = 0.0
        self._opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._finished = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    @abstractmethod
    async def _run(self) -> None:
        """Opens the channel and resolves `_opened`. Then it receives messages until `_finished` is set, and closes."""

    @abstractmethod
    async def send(self, message: RpcMessage, headers: dict[str, str], check: SendCheck | None = None) -> None:
        """Sends a message. Only HTTP uses `headers`."""

    @abstractmethod
    def notify(self, message: RpcMessage) -> None:
        """Sends a message without waiting, and ignores any failure."""

    @abstractmethod
    def _closed_error(self, message: RpcMessage, *, was_sent: bool) -> Exception:
        """Returns the error for a request that the channel can no longer answer."""

    @abstractmethod
    def _on_silence(self) -> None:
        """Handles a request that was given up after the server had sent nothing at all since it began."""

    async def request(
        self,
        message: RpcMessage,
        headers: dict[str, str] | None = None,
        check: SendCheck | None = None,
        handler: RequestHandler | None = None,
        may_ask: bool = False,
    ) -> RpcMessage:
        """Only a channel that has one user may set `may_ask`, since a question does not name its request."""
        await asyncio.shield(self._opened)
        if self._finished.is_set():
            raise self._closed_error(message, was_sent=False)
        number, sent_at = next(self._ids), time.monotonic()
        future = asyncio.get_running_loop().create_future()
        self._pending[number] = PendingRequest(message, handler, future)
        try:
            async with (
                self._questions.during(handler, self.notify) if handler and may_ask else contextlib.nullcontext()
            ):
                await self.send(message | {"id": number}, headers or {}, check)
                outcome = await future
        except asyncio.CancelledError:
            # MCP does not allow the handshake to be cancelled.
            if message["method"] != "initialize":
                self.notify(mcp.cancellation(number))
            if self._last_output_at <= sent_at and not (handler and handler.is_stopped):
                self._on_silence()
            raise
        finally:
            del self._pending[number]
            if not self.usable:
                self.retire()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _receive(self, message: dict[str, Any]) -> None:
        if "method" in message:
            self._questions.take(message, self.notify)
            for pending in self._pending.values():
                if pending.handler and mcp.is_progress_of(pending.message, message):
                    pending.handler.on_progress(message["params"])
        elif type(number := message.get("id")) is int and number in self._pending:
            with contextlib.suppress(asyncio.InvalidStateError):  # The request has been answered or given up.
                self._pending[number].outcome.set_result(message)

    def _fail_all(self, error: Exception | None = None) -> None:
        self.usable = False
        self._finished.set()
        for message, _, outcome in self._pending.values():
            if not outcome.done():
                outcome.set_result(error or self._closed_error(message, was_sent=True))

    def retire(self) -> None:
        """Takes the channel out of use. It closes after its pending requests have been answered."""
        self.usable = False
        if not self._pending:
            self._finished.set()


@dataclass(frozen=True)
class ChannelPlan:
    """How to open channels to one server."""

    # `server` identifies the server's pool, and `title` is what errors call it.
    server: str
    title: str
    destination: str
    max_channels: int
    # A channel that was opened with another configuration is replaced.
    configuration: Any
    open: Callable[[], McpChannel]
    # Makes the handshake on a new channel, and returns the protocol revision.
    handshake: Callable[[McpChannel], Awaitable[str]]


@dataclass
class _PooledChannel:
    channel: McpChannel
    configuration: Any
    handshake: asyncio.Task[str]
    calls: int = 0
    expiry: asyncio.TimerHandle | None = None


class _Pool:
    """The channels to one server, by session key. A channel never serves a second key."""

    def __init__(self, destination: str) -> None:
        self.destination = destination
        # The sessions are ordered with the least recently used first.
        self.sessions: dict[str, _PooledChannel] = {}
        # The tasks of all open channels, including the channels that are closing.
        self.alive: set[asyncio.Task[None]] = set()
        self._waiting = 0
        self._changed = asyncio.Event()

    async def acquire(self, key: str, plan: ChannelPlan, seconds: float) -> _PooledChannel:
        self._waiting += 1
        try:
            async with asyncio.timeout(seconds):
                while not (session := self._usable(key, plan) or self._open(key, plan)):
                    await self._changed.wait()
        except TimeoutError:
            raise NoFreeChannelError(plan.title) from None
        finally:
            self._waiting -= 1
        if session.expiry:
            session.expiry.cancel()
        session.calls += 1
        self.sessions[key] = self.sessions.pop(key)
        return session

    def release(self, key: str, session: _PooledChannel) -> None:
        session.calls -= 1
        if not session.calls and self.sessions.get(key) is session:
            session.expiry = asyncio.get_running_loop().call_later(settings.MCP_IDLE_SECONDS, self.retire, key)
        self._wake()

    def _usable(self, key: str, plan: ChannelPlan) -> _PooledChannel | None:
        known = self.sessions.get(key)
        if known and not (known.channel.usable and known.configuration == plan.configuration):
            self.retire(key)
        return self.sessions.get(key)

    def _open(self, key: str, plan: ChannelPlan) -> _PooledChannel | None:
        """Opens a channel. If the pool is full, returns None and retires an idle channel unless enough are closing."""
        if len(self.alive) >= plan.max_channels:
            idle = next((other for other, session in self.sessions.items() if not session.calls), None)
            if idle is not None and len(self.alive) - len(self.sessions) < self._waiting:
                self.retire(idle)
            return None
        channel = plan.open()
        self.alive.add(channel.task)
        handshake = asyncio.create_task(_run_handshake(channel, plan))
        handshake.add_done_callback(lambda task: task.cancelled() or task.exception())
        session = self.sessions[key] = _PooledChannel(channel, plan.configuration, handshake)
        channel.task.add_done_callback(lambda _: self._ended(key, session))
        return session

    def _ended(self, key: str, session: _PooledChannel) -> None:
        self.alive.remove(session.channel.task)
        if self.sessions.get(key) is session:
            self.retire(key)
        self._wake()

    def retire(self, key: str) -> None:
        session = self.sessions.pop(key)
        if session.expiry:
            session.expiry.cancel()
        session.channel.retire()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


class Channels:
    def __init__(self) -> None:
        self._pools: dict[str, _Pool] = {}

    @contextlib.asynccontextmanager
    async def using(self, plan: ChannelPlan, key: str, seconds: float) -> AsyncIterator[tuple[McpChannel, str]]:
        """Yields the key's channel and its protocol revision, waiting up to `seconds` for room in the pool."""
        if key.startswith(SHADOW_SESSION):
            plan = replace(plan, server=SHADOW_SESSION + plan.server, max_channels=for_shadows(plan.max_channels))
        if (pool := self._pools.get(plan.server)) is None:
            pool = self._pools[plan.server] = _Pool(plan.destination)
        session = await pool.acquire(key, plan, seconds)
        try:
            # The shield lets a slow server finish starting for the next call, even if this call times out.
            yield session.channel, await asyncio.shield(session.handshake)
        finally:
            pool.release(key, session)

    def retire_unlisted(self, destinations: Container[str]) -> None:
        for pool in self._pools.values():
            if pool.destination not in destinations:
                for key in list(pool.sessions):
                    pool.retire(key)

    async def close(self) -> None:
        alive = [task for pool in self._pools.values() for task in pool.alive]
        for task in alive:
            task.cancel()
        await asyncio.gather(*alive, return_exceptions=True)


async def _run_handshake(channel: McpChannel, plan: ChannelPlan) -> str:
    try:
        return await asyncio.wait_for(plan.handshake(channel), _SECONDS_TO_OPEN)
    except BaseException:
        channel.retire()
        raise
