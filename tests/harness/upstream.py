"""A fake upstream: an HTTP server that sends scripted replies and records the requests that it receives."""

import contextlib
import json
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import trustme

from tests.harness import eventually, free_port, unique


@dataclass
class ReceivedRequest:
    method: str
    # The rest of the URL after the route's path, exactly as it was sent.
    rest: str
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class UpstreamReply:
    body: Any = field(default_factory=lambda: {"ok": True})
    status: int = 200
    headers: dict = field(default_factory=dict)
    content_type: str = "application/json"

    def __call__(self, heard, connection):
        content = self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        connection.send_response(self.status)
        for name, value in {"Content-Type": self.content_type, "Content-Length": len(content), **self.headers}.items():
            connection.send_header(name, value)
        connection.end_headers()
        connection.wfile.write(content)


def raw(head, body=b"", then=None):
    """A reply that is written as given, after which the connection is closed."""

    def answer(heard, connection):
        connection.close_connection = True
        connection.wfile.write(b"HTTP/1.1 " + b"\r\n".join(head) + b"\r\n\r\n" + body)
        if then:
            then(heard, connection)

    return answer


class Held:
    """A reply that is withheld until `release` is called."""

    def __init__(self, reply=None):
        self._reply, self._released = reply or UpstreamReply(), threading.Event()

    def release(self):
        self._released.set()

    def __call__(self, heard, connection):
        self._released.wait(90)
        return self._reply


class Counting:
    """A reply that records the peak number of concurrent requests. It answers none until the peak is `expected`."""

    def __init__(self, expected):
        self.peak, self._now, self._lock, self._expected = 0, 0, threading.Lock(), expected

    def __call__(self, heard, connection):
        with self._lock:
            self._now += 1
            self.peak = max(self.peak, self._now)
        eventually(lambda: self.peak >= self._expected)
        # Leave time for a request beyond the limit to arrive, if the limit is broken.
        time.sleep(0.1)
        with self._lock:
            self._now -= 1
        return UpstreamReply()


def hang_up(heard, connection):
    connection.close_connection = True


@dataclass
class Route:
    url: str
    path: str
    # The replies are used in order, and the last repeats. Each is a Reply, or a function that answers or returns one.
    replies: list
    heard: list = field(default_factory=list)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = self.server.routes.get(self.path.partition("?")[0].split("/")[1])
        if route is None:
            return UpstreamReply(b"", 404)(None, self)
        heard = ReceivedRequest(self.command, self.path.removeprefix(route.path), self.headers, body)
        route.heard.append(heard)
        reply = route.replies[min(len(route.heard), len(route.replies)) - 1]
        with contextlib.suppress(OSError):
            while reply:
                reply = reply(heard, self)
        return None

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


def certified_as(name, authority_file):
    """Returns a server's TLS context for this host name, and writes its new CA's certificate to `authority_file`."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    authority.cert_pem.write_to_path(authority_file)
    return tls


class Upstream(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, tls=None, port=None):
        # The system might pick the port of a closed upstream, which a shared server still has as a destination.
        super().__init__(("127.0.0.1", port or free_port()), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.routes = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def route(self, *replies, name=None):
        name = name or unique("route")
        self.routes[name] = Route(f"{self.origin}/{name}", f"/{name}", list(replies) or [UpstreamReply()])
        return self.routes[name]

    def handle_error(self, request, client_address):
        """Ignores connection errors, since tests kill the processes that are connected."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
