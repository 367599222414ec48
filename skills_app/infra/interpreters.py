"""Python processes that each run one call at a time, and are kept for the next."""

import asyncio
import contextlib
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from skills_app.formats.jsontext import parse_json, to_json
from skills_app.infra.outbound import ReplyTooLargeError
from skills_app.infra.processes import kill_process, start_process

_IDLE_SECONDS = 300
_ENVELOPE_LEVELS = 2


class ProcessEndedError(Exception):
    pass


@dataclass(frozen=True)
class InterpreterConfig:
    """Calls share a process only when all of this is the same."""

    # So that what one skill leaves behind, such as a thread, cannot harm another.
    function: str
    package: str
    arguments: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]
    # So that what one user's call leaves in a module or the folder is never seen by another's.
    session_key: str


class Interpreter:
    def __init__(self, launch: InterpreterConfig) -> None:
        self.launch = launch
        # Whoever has it sets this once it has said its last word. Otherwise it is killed.
        self.reusable = False
        self._home = tempfile.TemporaryDirectory(prefix="skillward-python-", ignore_cleanup_errors=True)
        self._process: asyncio.subprocess.Process | None = None

    @property
    def is_new(self) -> bool:
        return self._process is None

    async def ask(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._process is None:
            command = [sys.executable, "-I", "-X", "utf8", *self.launch.arguments]
            self._process = await start_process(command, dict(self.launch.variables), self._home.name)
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
        return parse_json(line, settings.LIMITS.nesting + _ENVELOPE_LEVELS, lenient=True)

    def restart(self) -> None:
        """The next question goes to a new process."""
        if self._process:
            kill_process(self._process)
        self._process = None

    def close(self) -> None:
        self.restart()
        self._home.cleanup()


class Interpreters:
    def __init__(self) -> None:
        # By function, the least recently used first.
        self._idle: defaultdict[str, dict[Interpreter, asyncio.TimerHandle]] = defaultdict(dict)

    @contextlib.contextmanager
    def one_for(self, launch: InterpreterConfig) -> Iterator[Interpreter]:
        interpreter = self._take(launch)
        try:
            yield interpreter
        finally:
            self._put_back(interpreter)

    def _take(self, launch: InterpreterConfig) -> Interpreter:
        idle = self._idle[launch.function]
        if (interpreter := next((each for each in reversed(idle) if each.launch == launch), None)) is None:
            return Interpreter(launch)
        idle.pop(interpreter).cancel()
        interpreter.reusable = False
        return interpreter

    def _put_back(self, interpreter: Interpreter) -> None:
        if interpreter.reusable:
            idle = self._idle[interpreter.launch.function]
            idle[interpreter] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._expire, interpreter)
            if len(idle) > settings.PYTHON_PROCESSES:
                self._expire(next(iter(idle)))
        else:
            interpreter.close()

    def _expire(self, interpreter: Interpreter) -> None:
        self._idle[interpreter.launch.function].pop(interpreter).cancel()
        interpreter.close()

    async def close(self) -> None:
        for interpreter in [each for idle in self._idle.values() for each in idle]:
            self._expire(interpreter)
