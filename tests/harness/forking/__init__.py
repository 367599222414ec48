"""Starts a script by forking a server that has already imported the libraries, which saves half of each start.

That fork server imports nothing of Skillward's, so each child reads its own settings. The one in multiprocessing would
not do: its children skip the interpreter's shutdown, and Skillward would take them for a supervisor's web processes.
"""

import atexit
import functools
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Pipe
from pathlib import Path

_SERVER = str(Path(__file__).with_name("server.py"))
# Only Skillward reads these. Python or a library might have read any other variable before the fork.
_READ_LATER = ("SKILLWARD_", "DATABASE_URL", "REDIS_URL", "JOB_SPEEDUP", "PYTEST_CURRENT_TEST")
# A child has its parent's hash seed. Two fork servers take turns, so that processes do not all share one.
_turns = itertools.cycle(range(2))


def _read_early(env):
    return frozenset((name, value) for name, value in env.items() if not name.startswith(_READ_LATER))


def can_fork(env):
    """Returns False if `env` adds a variable that must be set before the libraries are imported."""
    return sys.platform == "linux" and _read_early(env) <= _read_early(os.environ)


class _ForkServer:
    def __init__(self, env):
        (self._connection, theirs), self._lock = Pipe(), threading.Lock()
        with theirs:
            command, devnull = [sys.executable, "-P", _SERVER, str(theirs.fileno())], subprocess.DEVNULL
            options = {"stdin": devnull, "stdout": devnull, "pass_fds": [theirs.fileno()], "start_new_session": True}
            process = subprocess.Popen(command, env=dict(env), **options)
        atexit.register(lambda: (self._connection.close(), process.wait()))

    def ask(self, *request):
        with self._lock:
            self._connection.send(request)
            answer = self._connection.recv()
        if isinstance(answer, OSError):
            raise answer
        return answer


@functools.cache
def _server(env, turn):
    return _ForkServer(env)


class ForkedProcess:
    """Acts like a Popen for `python [-P] SCRIPT ...`, in a new session. `streams` are paths for descriptors 0 to 2."""

    def __init__(self, arguments, env, streams, cwd=None):
        self.args, self.returncode = arguments, None
        self._server, self._lock = _server(_read_early(env), next(_turns)), threading.Lock()
        self.pid = self._server.ask("fork", arguments, env, streams, cwd or os.getcwd())

    def waitid(self, *arguments):
        """Calls os.waitid in the fork server, as only a process's parent may."""
        return self._server.ask("waitid", *arguments)

    def poll(self):
        with self._lock:
            if self.returncode is None:
                pid, status = self._server.ask("waitpid", self.pid, os.WNOHANG)
                self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)
