"""The program that a Python skill's process runs. It imports only the standard library and `exact_numbers`.

The worker asks it to load a function, and then to run it. Each request and each answer is one line of JSON.
"""

import contextlib
import importlib
import os
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine
from typing import Any

Json = dict[str, Any]

_MAX_TEXT_LENGTH = 20_000


class CallError(Exception):
    """Raised in a skill when a dependency that it called was refused or failed."""

    def __init__(self, outcome: Json, number: int) -> None:
        super().__init__(outcome["error_message"])
        self.number, self.code, self.status_code = number, outcome["error"]["code"], outcome["status_code"]
        self.message, self.suggestion = outcome["error_message"], outcome["suggestion"]


class _Refusal(BaseException):
    """Raised by `refuse`. It is a BaseException so that a skill's own `except Exception` does not catch it."""


class _WorkerPipe:
    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self.lock = threading.Lock()
        self._json = importlib.import_module("skills_app.formats.exact_numbers")
        # Redirect stdin and stdout to /dev/null, so that the skill cannot disturb the messages to the worker.
        for standard in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), standard)

    def receive(self) -> Json:
        if not (line := self._in.readline()):
            os._exit(0)
        return self._json.loads(line)

    def send(self, message: Json) -> None:
        self._out.write(self._json.dumps(message, ensure_ascii=False, allow_nan=False).encode() + b"\n")
        self._out.flush()


def _text(value: object) -> str:
    return str(value)[:_MAX_TEXT_LENGTH].encode(errors="replace").decode()


def _is_in(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _describe_error(error: BaseException, package: str) -> Json:
    frames = [(frame.f_globals.get("__name__", ""), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [f"{module}, line {line}" for module, line in frames if _is_in(module, package)]
    return {"kind": type(error).__name__, "text": _text(error), "place": own[-1] if own else ""}


class _PackageLoader:
    def __init__(self, package: str) -> None:
        self._package, self._stamps = package, dict[str, tuple[int, int]]()

    def load(self, name: str) -> Callable[..., Any]:
        module, _, attribute = name.partition(":")
        importlib.invalidate_caches()
        function = getattr(importlib.import_module(module), attribute)
        # Without this check, a manifest could name anything that the module has imported, such as `system`.
        if not callable(function) or not _is_in(getattr(function, "__module__", None) or "", self._package):
            raise TypeError(f"{attribute} is not a function that {self._package} defines")
        return function

    def record_file_stamps(self) -> None:
        for name, module in list(sys.modules.items()):
            if _is_in(name, self._package) and (path := getattr(module, "__file__", None)):
                self._stamps.setdefault(path, _stamp(path))

    def is_outdated(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0
    return status.st_mtime_ns, status.st_size


class _Run:
    def __init__(self, pipe: _WorkerPipe, package: str) -> None:
        self._pipe, self._package = pipe, package
        self._consumed: dict[str, float] = {}
        self._is_over = False

    def call(self, name: str, input: Any = None) -> Any:
        with self._pipe.lock:
            if self._is_over:
                raise RuntimeError("This context's call has ended.")
            self._pipe.send({"call": _text(name), "input": {} if input is None else input})
            answer = self._pipe.receive()
        if answer["outcome"]["error"]:
            raise CallError(answer["outcome"], answer["number"])
        return answer["outcome"]["data"]

    def consume(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self._consumed[name] = self._consumed.get(name, 0) + (amount if type(amount) is int else float(amount))

    def refuse(self, message: str, suggestion: str = "") -> None:
        raise _Refusal(_text(message), _text(suggestion))

    def answer(self, function: Callable[..., Any], request: Json) -> None:
        helpers = {"call": self.call, "consume": self.consume, "refuse": self.refuse, "CallError": CallError}
        result = self._run_function(function, request["input"], request["context"] | helpers)
        with self._pipe.lock:
            self._is_over = True
            try:
                self._pipe.send(result | {"consumed": self._consumed})
            except (TypeError, ValueError, RecursionError, MemoryError) as error:
                self._pipe.send({"unusable": _describe_error(error, self._package)})

    def _run_function(self, function: Callable[..., Any], given: Any, context: Json) -> Json:
        try:
            if isinstance(data := function(given, context), Coroutine):
                data = importlib.import_module("asyncio").run(data)
        except _Refusal as refusal:
            return {"refusal": refusal.args}
        except CallError as error:
            return {"failed_call": error.number}
        except BaseException as error:
            return {"raised": _describe_error(error, self._package)}
        return {"data": data}


def main(package: str, memory_mb: str, *paths: str) -> None:
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    pipe, loader, main_pid = _WorkerPipe(), _PackageLoader(package), os.getpid()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError, OSError):  # The host may have a lower limit, or not support this one.
        resource.setrlimit(resource.RLIMIT_DATA, (int(memory_mb) << 20,) * 2)
    while os.getpid() == main_pid:
        request = pipe.receive()
        # If the worker dies, SIGALRM's default action still ends a runaway skill, even one that holds the GIL.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(request["seconds"])
        if "load" not in request:
            _Run(pipe, package).answer(loader.load(request["run"]), request)
        elif loader.is_outdated():
            pipe.send({"outdated": True})
        else:
            try:
                loader.load(request["load"])
            except BaseException as error:
                pipe.send({"raised": _describe_error(error, package)})
            else:
                pipe.send({})
        loader.record_file_stamps()
        signal.alarm(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
