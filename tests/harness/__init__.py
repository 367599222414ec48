"""Real servers, upstreams and databases on loopback, for tests and benchmarks."""

import contextlib
import itertools
import os
import socket
import time

_BLOCK = 1000
_numbers = itertools.count(1)


def unique(prefix):
    return f"{prefix}_{next(_numbers)}"


def _listeners(ports):
    for port in ports:
        with contextlib.suppress(OSError):
            yield socket.create_server(("127.0.0.1", port))


def _own_ports():
    """Yields free ports from a block below the ephemeral range. Holding its first port keeps other test runs out."""
    with next(_listeners(range(12_000, 32_000, _BLOCK))) as claim:
        first = claim.getsockname()[1]
        for probe in _listeners(itertools.cycle(range(first + 1, first + _BLOCK))):
            with probe:
                port = probe.getsockname()[1]
            yield port


_ports = _own_ports()


def free_port():
    return next(_ports)


def until_frozen(process):
    """Waits for a child that was sent SIGSTOP. Its other threads go on until the one that got the signal is run."""
    getattr(process, "waitid", os.waitid)(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def eventually(look, seconds=60):
    """Calls `look` until its result is true, and returns that result. The time limit only keeps a test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return found
