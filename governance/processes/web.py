"""The HTTP server (Granian), and a supervisor that runs several server processes on one port."""

import asyncio
import contextlib
import multiprocessing
import signal
import socket
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from multiprocessing.connection import wait

from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels
from granian.server.embed import Server
from starlette.types import ASGIApp, Receive, Scope, Send

from governance.home import StartupError

_MAX_CONNECTIONS = 4096
_SHUTDOWN_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Address:
    host: str
    ip: str
    port: int

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.ip, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


def free_address(host: str, port: int) -> Address:
    """Resolves the address and checks that it is free, because Granian would silently share a port that is in use."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0])
        with socket.create_server(address[:2], family=family) as probe:
            return Address(host, *probe.getsockname()[:2])
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "that is not a host name").partition(" (while")[0]
        raise StartupError(f"Cannot listen on {host}:{port}: {cause}. Choose another host or port.") from None


@contextlib.asynccontextmanager
async def serve_http(address: Address, application: ASGIApp, on_end: Callable[[str], None]) -> AsyncIterator[None]:
    in_flight: set[object] = set()

    async def track_request(scope: Scope, receive: Receive, send: Send) -> None:
        in_flight.add(request := object())
        try:
            await application(scope, receive, send)
        finally:
            in_flight.remove(request)

    server = Server(
        track_request,
        address=address.ip,
        port=address.port,
        interface=Interfaces.ASGINL,
        http=HTTPModes.http1,
        websockets=False,
        backlog=_MAX_CONNECTIONS,
        log_level=LogLevels.error,
        log_dictconfig={"handlers": {}, "loggers": {"_granian": {"level": "ERROR"}}},
    )
    serving = asyncio.create_task(server.serve())
    serving.add_done_callback(lambda _: on_end("web server"))
    await _wait_until_listening(address, serving)
    try:
        yield
    finally:
        for _ in range(_SHUTDOWN_GRACE_SECONDS * 20):
            await asyncio.sleep(0.05)
            if not in_flight:
                break
        server.stop()
        await serving


async def _wait_until_listening(address: Address, serving: asyncio.Task[None]) -> None:
    while not serving.done():
        await asyncio.sleep(0.01)
        with contextlib.suppress(OSError):
            _, writer = await asyncio.open_connection(address.ip, address.port)
            writer.close()
            return
    raise StartupError(f"Cannot listen on {address.url}: {serving.exception()}")


def supervise(count: int, serve: Callable[[], None]) -> None:
    """Keeps `count` child processes running `serve` until SIGTERM. They stop by themselves if the parent is killed."""
    context, stopping = multiprocessing.get_context("spawn"), []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: stopping.append(number))
    children: list[multiprocessing.process.BaseProcess] = []
    while not stopping:
        children = [child for child in children if child.is_alive()]
        while len(children) < count:
            children.append(context.Process(target=serve))
            children[-1].start()
        wait([child.sentinel for child in children], timeout=0.2)
    for child in children:
        child.terminate()
    for child in children:
        child.join()
