"""Real servers, upstreams and databases on loopback, for tests and benchmarks."""

import itertools
import socket
import time

_numbers = itertools.count(1)


def unique(prefix):
    return f"{prefix}_{next(_numbers)}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(look, seconds=60):
    """The first true result of `look`. The limit only ends a test that would otherwise hang."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return found
