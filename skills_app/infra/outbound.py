"""The HTTP client for outbound requests. It keeps no cookies, never retries, and never leaves a request's origin."""

import asyncio
import math
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.helpers import parse_content_type
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDictProxy
from yarl import URL

from policies.destinations import is_link_local
from skills_app.formats.compression import DAMAGED, decompress, encodings_in
from skills_app.infra.large_payloads import LARGE_BYTES
from skills_app.infra.proxies import UnusableProxyError, proxy_for, proxy_variables
from skills_app.infra.redirects import KEEPS_THE_REQUEST, MAX_REDIRECTS, redirect_target
from skills_app.messages import msg

# Many servers drop a connection after five idle seconds, and a write sent on a dropped one has an unknown outcome.
_KEEP_ALIVE_SECONDS = 4
# aiohttp's own limits, of 8 kB and 128 headers, are below what real servers send.
_HEADER_LIMITS: dict[str, Any] = {"max_line_size": 128 * 1024, "max_field_size": 128 * 1024, "max_headers": 500}
_MAX_ORIGINS = 1024


class StreamedReply(NamedTuple):
    url: URL
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader


# Reads a reply of server-sent events as it arrives.
ReadStream = Callable[[StreamedReply], Awaitable[None]]


class NotConnectedError(Exception):
    """The request was certainly not sent."""


class BrokenExchangeError(Exception):
    """The request may have arrived, but no complete reply came back."""


class ReplyTooLargeError(Exception):
    pass


class LinkLocalError(OSError):
    pass


class HttpReply(NamedTuple):
    status: int
    headers: CIMultiDictProxy[str]
    content_type: str
    charset: str | None
    body: bytes


def open_socket(address: tuple[Any, ...]) -> socket.socket:
    """Refuses link-local addresses. It runs after DNS resolution, so a host name cannot get around the check."""
    family, kind, protocol, _, (host, *_) = address
    if is_link_local(host):
        raise LinkLocalError
    return socket.socket(family, kind, protocol)


@lru_cache(maxsize=256)
def tls_context(ca_certificates: str) -> ssl.SSLContext:
    """Trusts only the given certificates or, with none, those of the system."""
    return ssl.create_default_context(cadata=ca_certificates or None)


class Outbound:
    """Uses aiohttp's connector and parser directly. Its session does much that is unwanted here, at twice the CPU."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._connector = aiohttp.TCPConnector(
            limit=0, socket_factory=open_socket, keepalive_timeout=_KEEP_ALIVE_SECONDS
        )
        # This is for plain HTTP through a proxy. Some proxies close a connection after one reply without saying so,
        # and a request that reused it would be lost.
        self._forwarding = aiohttp.TCPConnector(limit=0, socket_factory=open_socket, force_close=True)
        self._origin = lru_cache(maxsize=_MAX_ORIGINS)(self._new_origin)

    def _new_origin(
        self, scheme: str, authority: str, ca_certificates: str, proxy: URL | None
    ) -> aiohttp.ClientRequest:
        """Returns the request by which aiohttp connects to an origin. It is never sent, but has the default headers."""
        if scheme not in ("http", "https"):
            raise aiohttp.NonHttpUrlClientError
        is_forwarded = proxy and scheme == "http"
        return aiohttp.ClientRequest(
            "GET",
            URL.build(scheme=scheme, authority=authority, encoded=True),
            headers={"User-Agent": "Skillward"} | ({"Connection": "close"} if is_forwarded else {}),
            proxy=proxy,
            ssl=tls_context(ca_certificates) if ca_certificates else True,
            loop=self._loop,
        )

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str],
        body: bytes | None,
        ca_certificates: str,
        connect_seconds: float,
        max_bytes: int,
        read_stream: ReadStream | None = None,
        skips_streams: bool = False,
        when_connected: Callable[[], Awaitable[None]] | None = None,
        when_answered: Callable[[HttpReply], None] | None = None,
        credentials: Collection[str] = (),
        follows_redirects: bool = True,
    ) -> HttpReply:
        """Sends a request, unless `when_connected` raises. Errors never quote the URL, which may hold a credential.

        `when_answered` gets the reply before its body is read. A redirect keeps the `credentials` in the URL's query.
        With `skips_streams`, a reply of server-sent events, which may never end, is returned without its body.
        """
        address, redirects, connect_by = URL(url, encoded=True), 0, time.monotonic() + connect_seconds
        try:
            proxy = proxy_for(address.origin()) if proxy_variables() else None
            origin = self._origin(address.scheme, address.raw_authority, ca_certificates, proxy)
            while True:
                connection = await self._connect(origin, max(connect_by - time.monotonic(), 0.001))
                try:
                    if when_connected:
                        await when_connected()
                    protocol = _expecting_reply(connection, method, may_stream=read_stream is not None)
                    head, content = await self._exchange(protocol, origin, method, address, headers, body)
                    target = None
                    if follows_redirects and head.status in KEEPS_THE_REQUEST and redirects < MAX_REDIRECTS:
                        target = redirect_target(address, head.headers.get("Location", ""), credentials)
                    if target:
                        address, redirects = target, redirects + 1
                        continue
                    if when_answered:
                        when_answered(head)
                    if (read_stream or skips_streams) and head.content_type == "text/event-stream":
                        if read_stream:
                            await read_stream(StreamedReply(address, head.headers, content))
                        return head
                    reply = head._replace(body=await _read(method, head, content, max_bytes))
                    # An upstream may answer before it has read the whole request.
                    if connection.transport and not connection.transport.get_write_buffer_size():
                        connection.release()
                    return reply if read_stream else await _decompressed(reply, max_bytes)
                finally:
                    connection.close()  # This does nothing if the connection was released for the next request.
        except UnusableProxyError as error:
            raise NotConnectedError(*error.args) from None
        except (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError):
            raise BrokenExchangeError from None

    async def _connect(self, origin: aiohttp.ClientRequest, seconds: float) -> Connection:
        connector = self._forwarding if _is_forwarded(origin) else self._connector
        try:
            return await connector.connect(origin, [], aiohttp.ClientTimeout(connect=seconds, ceil_threshold=math.inf))
        except TimeoutError:
            raise NotConnectedError(msg("no connection was made in time")) from None
        except (aiohttp.ClientError, OSError) as error:
            raise NotConnectedError(_why_not_connected(error, origin.proxy is not None)) from None

    async def _exchange(
        self,
        protocol: ResponseHandler,
        origin: aiohttp.ClientRequest,
        method: str,
        address: URL,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> tuple[HttpReply, aiohttp.StreamReader]:
        """Sends the request, and returns the reply without its body, and the stream that the body arrives on."""
        (sent := origin.headers.copy()).update(headers)
        if body is not None or method not in origin.GET_METHODS:
            sent["Content-Length"] = str(len(body or b""))
        is_forwarded, writer = _is_forwarded(origin), StreamWriter(protocol, self._loop)
        before_path = address.origin() if is_forwarded else ""
        await writer.write_headers(f"{method} {before_path}{address.raw_path_qs} HTTP/1.1", sent)
        # It does not wait for the body to be taken, so that it sees a refusal that comes first.
        await writer.write(body or b"", drain=False)
        message, content = await protocol.read()
        while message.code < 200 and message.code != 101:
            message, content = await protocol.read()
        if message.code == 407 and is_forwarded:
            raise NotConnectedError(msg("the proxy answered {status}", status=407))
        media_type, parameters = parse_content_type(message.headers.get("Content-Type", "application/octet-stream"))
        return HttpReply(message.code, message.headers, media_type, parameters.get("charset"), b""), content

    async def close(self) -> None:
        await self._connector.close()
        await self._forwarding.close()


def _is_forwarded(origin: aiohttp.ClientRequest) -> bool:
    """Returns whether a proxy reads the request itself. With TLS it only opens a tunnel."""
    return origin.proxy is not None and not origin.is_ssl()


def _expecting_reply(connection: Connection, method: str, *, may_stream: bool) -> ResponseHandler:
    if (protocol := connection.protocol) is None or connection.closed:
        raise NotConnectedError(msg("the connection was closed before the request was sent"))
    # aiohttp takes a compressed body that was cut short for a whole one. So it decompresses only MCP's replies, which
    # may be streams, and in which a message that is cut short is never valid.
    protocol.set_response_params(
        skip_payload=method == "HEAD", read_until_eof=True, auto_decompress=may_stream, **_HEADER_LIMITS
    )
    return protocol


async def _decompressed(reply: HttpReply, max_bytes: int) -> HttpReply:
    named = ",".join(reply.headers.getall("Content-Encoding", ()))
    if not (named and (encodings := encodings_in(named))):
        return reply
    try:
        # The thread for large payloads is not used, since a wait for it must not count against the request's timeout.
        if len(reply.body) >= LARGE_BYTES or len(body := decompress(reply.body, encodings, LARGE_BYTES)) >= LARGE_BYTES:
            body = await asyncio.to_thread(decompress, reply.body, encodings, max_bytes + 1)
    except DAMAGED:
        raise BrokenExchangeError from None
    if len(body) > max_bytes:
        raise ReplyTooLargeError
    return reply._replace(body=body)


async def _read(method: str, head: HttpReply, content: aiohttp.StreamReader, max_bytes: int) -> bytes:
    if method != "HEAD" and head.status != 304 and int(head.headers.get("Content-Length", 0)) > max_bytes:
        raise ReplyTooLargeError
    chunks, size = [], 0
    while chunk := await content.readany():
        size += len(chunk)
        if size > max_bytes:
            raise ReplyTooLargeError
        chunks.append(chunk)
    return b"".join(chunks)


def _why_not_connected(error: Exception, is_proxied: bool) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return msg("the proxy answered {status}", status=error.status)
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return msg("the proxy cannot be reached")
    if not isinstance(error, aiohttp.ClientConnectorError):
        return msg("the connection was closed before the request was sent")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return msg("its TLS certificate is not trusted for that host")
    if isinstance(error, aiohttp.ClientSSLError):
        return msg("the TLS handshake failed")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return msg("the proxy cannot be reached") if is_proxied else msg("its host name does not resolve")
    if isinstance(error.os_error, LinkLocalError):
        return msg("its address is link-local, which is never reached")
    return msg("the connection was refused")
