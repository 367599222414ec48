"""Child processes that speak JSON-RPC, a message a line. Each is started when first needed, and then kept."""

import asyncio
import contextlib
import itertools
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from django.conf import settings

from skills_app.contracts.jsontext import JsonError, to_json
from skills_app.contracts.mcp import answer_to, parse_message
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.infra.processes import kill_process, start_process
from skills_app.messages import msg

Message = dict[str, Any]

# A package runner may have to download the server first.
_SECONDS_TO_START = 120
_SECONDS_TO_EXIT = 2


class _EndedError(NotConnectedError):
    pass


class Child:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self.launched_as = tuple(command), dict(variables)
        self.usable = True
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Message]] = {}
        self._heard_at = 0.0
        self._started: asyncio.Future[asyncio.subprocess.Process] = asyncio.get_running_loop().create_future()
        self._finished = asyncio.Event()
        self.life = asyncio.create_task(self._live())

    async def _live(self) -> None:
        command, variables = self.launched_as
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
                self._heard_at = time.monotonic()
                # Many servers also print a banner or logs here.
                with contextlib.suppress(JsonError):
                    self._take(parse_message(line, settings.LIMITS.nesting))
        except ValueError:
            # Whose reply it was cannot be told, unless only one was awaited.
            self._fail_all(ReplyTooLargeError if len(self._pending) == 1 else BrokenExchangeError)
        finally:
            self._fail_all(BrokenExchangeError)

    def _take(self, message: Any) -> None:
        if not isinstance(message, dict) or "id" not in message:
            return
        if "method" in message:
            self.notify(answer_to(message))
        elif type(message["id"]) is int and (waiting := self._pending.get(message["id"])) and not waiting.done():
            waiting.set_result(message)

    def _fail_all(self, error: type[Exception]) -> None:
        self.usable = False
        self._finished.set()
        for waiting in self._pending.values():
            if not waiting.done():
                waiting.set_exception(error())

    def notify(self, message: Message) -> None:
        if (stdin := self._started.result().stdin) and not stdin.is_closing():
            stdin.write(to_json(message).encode() + b"\n")

    async def request(self, message: Message) -> Message:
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
            # Silent all that time, it may be hung. Later calls get another.
            self.usable = self.usable and self._heard_at > sent_at
            raise
        finally:
            del self._pending[number]
            if not self.usable:
                self.retire()

    def retire(self) -> None:
        """It stops once it has answered what it was asked."""
        self.usable = False
        if not self._pending:
            self._finished.set()


async def _stop(process: asyncio.subprocess.Process) -> None:
    if process.stdin:
        process.stdin.close()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _SECONDS_TO_EXIT)
    kill_process(process)


class Children:
    def __init__(self) -> None:
        self._current: dict[str, tuple[Child, asyncio.Task[str]]] = {}
        self._alive: set[asyncio.Task[None]] = set()

    async def get(
        self, name: str, command: Sequence[str], variables: Mapping[str, str], greet: Callable[[Child], Awaitable[str]]
    ) -> tuple[Child, str]:
        """With what `greet` returned for it. A start goes on even when the call that needed it has timed out."""
        known = self._current.get(name)
        if not (known and known[0].usable and known[0].launched_as == (tuple(command), variables)):
            self.retire(name)
            child = Child(command, variables)
            self._alive.add(child.life)
            child.life.add_done_callback(self._alive.remove)
            known = self._current[name] = child, asyncio.create_task(_greeted(child, greet))
            known[1].add_done_callback(lambda task: task.cancelled() or task.exception())
        return known[0], await asyncio.shield(known[1])

    def retire(self, name: str) -> None:
        if known := self._current.pop(name, None):
            known[0].retire()

    def keep_only(self, names: Mapping[str, Any]) -> None:
        for name in self._current.keys() - names.keys():
            self.retire(name)

    async def close(self) -> None:
        for life in self._alive:
            life.cancel()
        await asyncio.gather(*self._alive, return_exceptions=True)


async def _greeted(child: Child, greet: Callable[[Child], Awaitable[str]]) -> str:
    try:
        return await asyncio.wait_for(greet(child), _SECONDS_TO_START)
    except BaseException as error:
        child.retire()
        if isinstance(error, BrokenExchangeError | _EndedError):
            raise NotConnectedError(msg("its command ended without speaking MCP; try it by hand")) from None
        raise
