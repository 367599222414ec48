"""MCP servers that run as child processes and speak JSON-RPC. Each starts on first use, and stops when idle."""

import asyncio
import contextlib
import itertools
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.conf import settings

from skills_app.formats.jsontext import JsonError, to_json
from skills_app.formats.mcp import RpcMessage, parse_message, reply_to_server
from skills_app.infra.channels import NoFreeChannelError
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.infra.processes import kill_process, start_process
from skills_app.messages import msg

# This is long because a launcher such as npx may have to download the server first.
_SECONDS_TO_START = 120
_SECONDS_TO_EXIT = 2


class _EndedError(NotConnectedError):
    pass


NoFreeProcessError = NoFreeChannelError


class ServerCommand(NamedTuple):
    name: str
    command: list[str]
    variables: dict[str, str]


class StdioProcess:
    def __init__(self, server: ServerCommand) -> None:
        self.server = server
        self.usable = True
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[RpcMessage]] = {}
        self._last_output_at = 0.0
        self._started: asyncio.Future[asyncio.subprocess.Process] = asyncio.get_running_loop().create_future()
        self._finished = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        _, command, variables = self.server
        with tempfile.TemporaryDirectory(prefix="skillward-stdio-", ignore_cleanup_errors=True) as home:
            try:
                process = await start_process(command, variables, home)
            except OSError as error:
                self.usable = False
                cause = msg("its command cannot be started ({cause})", cause=error.strerror)
                return self._started.set_exception(NotConnectedError(cause))
            self._started.set_result(process)
            reading = asyncio.create_task(self._read(process))
            try:
                await self._finished.wait()
            finally:
                await _stop(process)
                reading.cancel()
                self._fail_all(BrokenExchangeError)

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        try:
            while line := await process.stdout.readline():
                self._last_output_at = time.monotonic()
                # Many servers also print a banner or logs here.
                with contextlib.suppress(JsonError):
                    self._on_message(parse_message(line, settings.LIMITS.nesting))
        except ValueError:
            # A line was too long. Which request it answered is known only if a single request was pending.
            self._fail_all(ReplyTooLargeError if len(self._pending) == 1 else BrokenExchangeError)
        finally:
            self._fail_all(BrokenExchangeError)

    def _on_message(self, message: Any) -> None:
        if not isinstance(message, dict) or "id" not in message:
            return
        if "method" in message:
            self.notify(reply_to_server(message))
        elif type(message["id"]) is int and (waiting := self._pending.get(message["id"])) and not waiting.done():
            waiting.set_result(message)

    def _fail_all(self, error: type[Exception]) -> None:
        self.usable = False
        self._finished.set()
        for waiting in self._pending.values():
            if not waiting.done():
                waiting.set_exception(error())

    def notify(self, message: RpcMessage) -> None:
        if (stdin := self._started.result().stdin) and not stdin.is_closing():
            stdin.write(to_json(message).encode() + b"\n")

    async def request(self, message: RpcMessage) -> RpcMessage:
        await asyncio.shield(self._started)
        if self._finished.is_set():
            raise _EndedError(msg("its process has ended"))
        number, sent_at = next(self._ids), time.monotonic()
        self._pending[number] = asyncio.get_running_loop().create_future()
        try:
            self.notify(message | {"id": number})
            return await self._pending[number]
        except asyncio.CancelledError:
            self.notify({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}})
            # A process that has printed nothing since the request was sent may be hung, so later calls get another.
            self.usable = self.usable and self._last_output_at > sent_at
            raise
        finally:
            del self._pending[number]
            if not self.usable:
                self.retire()

    def retire(self) -> None:
        """Takes the process out of use. It stops after it has answered its pending requests."""
        self.usable = False
        if not self._pending:
            self._finished.set()


async def _stop(process: asyncio.subprocess.Process) -> None:
    if process.stdin:
        process.stdin.close()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _SECONDS_TO_EXIT)
    kill_process(process)


Handshake = Callable[[StdioProcess], Awaitable[str]]


@dataclass
class _StdioSession:
    child: StdioProcess
    handshake: asyncio.Task[str]
    calls: int = 0
    expiry: asyncio.TimerHandle | None = None


class _Pool:
    """The processes of one server, by session key. A process never serves a second key."""

    def __init__(self, name: str) -> None:
        self._name = name
        # The sessions are ordered with the least recently used first.
        self.sessions: dict[str, _StdioSession] = {}
        # The tasks of all running processes, including the processes that are stopping.
        self.alive: set[asyncio.Task[None]] = set()
        self._waiting = 0
        self._changed = asyncio.Event()

    async def acquire(self, key: str, server: ServerCommand, handshake: Handshake, seconds: float) -> _StdioSession:
        self._waiting += 1
        try:
            async with asyncio.timeout(seconds):
                while not (session := self._usable(key, server) or self._start(key, server, handshake)):
                    await self._changed.wait()
        except TimeoutError:
            raise NoFreeProcessError(self._name) from None
        finally:
            self._waiting -= 1
        if session.expiry:
            session.expiry.cancel()
        session.calls += 1
        self.sessions[key] = self.sessions.pop(key)
        return session

    def release(self, key: str, session: _StdioSession) -> None:
        session.calls -= 1
        if not session.calls and self.sessions.get(key) is session:
            session.expiry = asyncio.get_running_loop().call_later(settings.MCP_IDLE_SECONDS, self.retire, key)
        self._wake()

    def _usable(self, key: str, server: ServerCommand) -> _StdioSession | None:
        if (known := self.sessions.get(key)) and not (known.child.usable and known.child.server == server):
            self.retire(key)
        return self.sessions.get(key)

    def _start(self, key: str, server: ServerCommand, handshake: Handshake) -> _StdioSession | None:
        """Starts a process. If the pool is full, returns None and retires an idle process unless enough are exiting."""
        if len(self.alive) >= settings.STDIO_PROCESSES:
            idle = next((other for other, session in self.sessions.items() if not session.calls), None)
            if idle is not None and len(self.alive) - len(self.sessions) < self._waiting:
                self.retire(idle)
            return None
        child = StdioProcess(server)
        self.alive.add(child.task)
        session = self.sessions[key] = _StdioSession(child, asyncio.create_task(_run_handshake(child, handshake)))
        session.handshake.add_done_callback(lambda task: task.cancelled() or task.exception())
        child.task.add_done_callback(lambda _: self._ended(key, session))
        return session

    def _ended(self, key: str, session: _StdioSession) -> None:
        self.alive.remove(session.child.task)
        if self.sessions.get(key) is session:
            self.retire(key)
        self._wake()

    def retire(self, key: str) -> None:
        session = self.sessions.pop(key)
        if session.expiry:
            session.expiry.cancel()
        session.child.retire()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


class StdioProcesses:
    def __init__(self) -> None:
        self._pools: dict[str, _Pool] = {}

    @contextlib.asynccontextmanager
    async def using(
        self, server: ServerCommand, key: str, handshake: Handshake, seconds: float
    ) -> AsyncIterator[tuple[StdioProcess, str]]:
        """Yields the key's process and its protocol revision, waiting up to `seconds` for room in the pool."""
        if (pool := self._pools.get(server.name)) is None:
            pool = self._pools[server.name] = _Pool(server.name)
        session = await pool.acquire(key, server, handshake, seconds)
        try:
            # The shield lets a slow process finish starting for the next call, even if this call times out.
            yield session.child, await asyncio.shield(session.handshake)
        finally:
            pool.release(key, session)

    def retire_unlisted(self, names: Mapping[str, Any]) -> None:
        for name in self._pools.keys() - names.keys():
            for key in list(self._pools[name].sessions):
                self._pools[name].retire(key)

    async def close(self) -> None:
        alive = [task for pool in self._pools.values() for task in pool.alive]
        for task in alive:
            task.cancel()
        await asyncio.gather(*alive, return_exceptions=True)


async def _run_handshake(child: StdioProcess, handshake: Handshake) -> str:
    try:
        return await asyncio.wait_for(handshake(child), _SECONDS_TO_START)
    except BaseException as error:
        child.retire()
        if isinstance(error, BrokenExchangeError | _EndedError):
            raise NotConnectedError(msg("its command ended without speaking MCP; try it by hand")) from None
        raise
