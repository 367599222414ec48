"""A pool of Python processes. Each process runs one call at a time, and is kept for later calls."""

import asyncio
import contextlib
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.conf import settings

from skills_app.formats.jsontext import parse_json, to_json
from skills_app.infra import large_payloads
from skills_app.infra.outbound import ReplyTooLargeError
from skills_app.infra.processes import kill_process, start_process
from skills_app.infra.sessions import pool_for

_IDLE_SECONDS = 300
_ENVELOPE_LEVELS = 2


class ProcessEndedError(Exception):
    pass


@dataclass(frozen=True)
class InterpreterConfig:
    """The settings of a process. Calls share a process only if all of these fields are equal."""

    # Each function has its own processes, so that a thread or other state left by one skill cannot harm another.
    function: str
    package: str
    arguments: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]
    # Each session has its own processes, so that one user never sees what another left in a module or in a file.
    session_key: str

    @property
    def pool(self) -> str:
        return pool_for(self.function, self.session_key)


class Interpreter:
    def __init__(self, config: InterpreterConfig) -> None:
        self.config = config
        # The runner sets this after the process has given its final answer. Otherwise the process is killed on release.
        self.reusable = False
        self._home = tempfile.TemporaryDirectory(prefix="skillward-python-", ignore_cleanup_errors=True)
        self._process: asyncio.subprocess.Process | None = None

    @property
    def is_new(self) -> bool:
        return self._process is None

    async def ask(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._process is None:
            command = [sys.executable, "-I", "-X", "utf8", *self.config.arguments]
            self._process = await start_process(command, dict(self.config.variables), self._home.name)
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin
        assert stdout
        if stdin.is_closing():
            raise ProcessEndedError
        stdin.write(to_json(message).encode() + b"\n")
        try:
            line = await stdout.readline()
        except ValueError:
            raise ReplyTooLargeError from None
        except OSError:
            raise ProcessEndedError from None
        if not line.endswith(b"\n"):
            raise ProcessEndedError
        read = partial(parse_json, line, settings.LIMITS.nesting + _ENVELOPE_LEVELS, lenient=True)
        return await large_payloads.process(line, read)

    def restart(self) -> None:
        """Kills the process. The next `ask` starts another."""
        if self._process:
            kill_process(self._process)
        self._process = None

    def close(self) -> None:
        self.restart()
        self._home.cleanup()


class Interpreters:
    def __init__(self) -> None:
        # The idle interpreters of each function with their expiry timers, least recently used first.
        self._idle: defaultdict[str, dict[Interpreter, asyncio.TimerHandle]] = defaultdict(dict)

    @contextlib.contextmanager
    def acquire(self, config: InterpreterConfig) -> Iterator[Interpreter]:
        interpreter = self._take(config)
        try:
            yield interpreter
        finally:
            self._release(interpreter)

    def _take(self, config: InterpreterConfig) -> Interpreter:
        idle = self._idle[config.pool]
        if (interpreter := next((each for each in reversed(idle) if each.config == config), None)) is None:
            return Interpreter(config)
        idle.pop(interpreter).cancel()
        interpreter.reusable = False
        return interpreter

    def _release(self, interpreter: Interpreter) -> None:
        if interpreter.reusable:
            idle = self._idle[interpreter.config.pool]
            idle[interpreter] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._expire, interpreter)
            if len(idle) > settings.PYTHON_PROCESSES:
                self._expire(next(iter(idle)))
        else:
            interpreter.close()

    def _expire(self, interpreter: Interpreter) -> None:
        self._idle[interpreter.config.pool].pop(interpreter).cancel()
        interpreter.close()

    async def close(self) -> None:
        for interpreter in [each for idle in self._idle.values() for each in idle]:
            self._expire(interpreter)
