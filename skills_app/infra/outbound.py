"""The HTTP client for outbound requests. It keeps no cookies, never retries, and never leaves a request's origin."""

import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDictProxy
from yarl import URL

from policies.destinations import is_link_local
from skills_app.infra.proxies import UnusableProxyError, proxy_for, proxy_variables
from skills_app.infra.redirects import KEEPS_THE_REQUEST, MAX_REDIRECTS, redirect_target
from skills_app.messages import msg

# Many servers drop a connection after five idle seconds, and a write sent on a dropped one has an unknown outcome.
_KEEP_ALIVE_SECONDS = 4
# aiohttp's own limits, of 8 kB and 128 headers, are below what real servers send.
_MAX_HEADER_BYTES, _MAX_HEADERS = 128 * 1024, 500

# Reads a reply of server-sent events as it arrives.
ReadStream = Callable[[aiohttp.ClientResponse], Awaitable[None]]


class NotConnectedError(Exception):
    """The request was certainly not sent."""


class BrokenExchangeError(Exception):
    """The request may have arrived, but no complete reply came back."""


class ReplyTooLargeError(Exception):
    pass


class LinkLocalError(OSError):
    pass


@dataclass(frozen=True)
class HttpReply:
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


_when_connected: ContextVar[Callable[[], Awaitable[None]] | None] = ContextVar("when_connected")


class _Connector(aiohttp.TCPConnector):
    """Runs `when_connected` between connecting and sending. aiohttp's tracing hooks would slow every request."""

    async def connect(self, req: aiohttp.ClientRequest, *arguments: Any, **options: Any) -> Connection:
        try:
            connection = await super().connect(req, *arguments, **options)
        except TimeoutError:
            raise NotConnectedError(msg("no connection was made in time")) from None
        except (aiohttp.ClientError, OSError) as error:
            raise NotConnectedError(_why_not_connected(error, req.proxy is not None)) from None
        if check := _when_connected.get():
            try:
                await check()
                if connection.closed:
                    raise NotConnectedError(msg("the connection was closed before the request was sent"))
            except BaseException:
                connection.close()
                raise
        return connection


def _new_session(**connection_options: Any) -> aiohttp.ClientSession:
    # `trust_env` stays off, because it would send credentials from .netrc, and use a thread for each call.
    session = aiohttp.ClientSession(
        connector=_Connector(limit=0, socket_factory=open_socket, **connection_options),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "Skillward"},
        skip_auto_headers=["Content-Type"],
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
        max_headers=_MAX_HEADERS,
    )
    # aiohttp would send a GET, PUT or DELETE again after a dropped connection, and has no public switch for it.
    session._retry_connection = False
    return session


class Outbound:
    def __init__(self) -> None:
        self._session = _new_session(keepalive_timeout=_KEEP_ALIVE_SECONDS)
        # This is for plain HTTP through a proxy. Some proxies close a connection after one reply without saying so,
        # and a request that reused it would be lost.
        self._forwarding = _new_session(force_close=True) if proxy_variables() else None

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
        when_connected: Callable[[], Awaitable[None]] | None = None,
        when_answered: Callable[[HttpReply], None] | None = None,
        credentials: Collection[str] = (),
        follows_redirects: bool = True,
    ) -> HttpReply:
        """Sends a request, unless `when_connected` raises. Errors never quote the URL, which may hold a credential.

        `when_answered` gets the reply before its body is read. A redirect keeps the `credentials` in the URL's query.
        """
        _when_connected.set(when_connected)
        address, redirects, connect_by = URL(url, encoded=True), 0, time.monotonic() + connect_seconds
        try:
            proxy = proxy_for(address.origin()) if self._forwarding else None
            forwarding = self._forwarding if proxy and address.scheme == "http" else None
            while True:
                async with (forwarding or self._session).request(
                    method,
                    address,
                    headers=headers,
                    data=body,
                    proxy=proxy,
                    ssl=tls_context(ca_certificates) if ca_certificates else True,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(connect=connect_seconds, ceil_threshold=float("inf")),
                ) as response:
                    if response.status == 407 and forwarding:
                        raise NotConnectedError(msg("the proxy answered {status}", status=407))
                    target = None
                    if follows_redirects and response.status in KEEPS_THE_REQUEST and redirects < MAX_REDIRECTS:
                        target = redirect_target(address, response.headers.get("Location", ""), credentials)
                    if target is None:
                        return await _reply(response, max_bytes, read_stream, when_answered)
                address, redirects, connect_seconds = target, redirects + 1, max(connect_by - time.monotonic(), 0.001)
        except UnusableProxyError as error:
            raise NotConnectedError(*error.args) from None
        except (aiohttp.ClientError, OSError):
            raise BrokenExchangeError from None

    async def close(self) -> None:
        await self._session.close()
        if self._forwarding:
            await self._forwarding.close()


async def _reply(
    response: aiohttp.ClientResponse,
    max_bytes: int,
    read_stream: ReadStream | None,
    when_answered: Callable[[HttpReply], None] | None,
) -> HttpReply:
    head = response.status, response.headers, response.content_type, response.charset
    if when_answered:
        when_answered(HttpReply(*head, b""))
    if read_stream and response.content_type == "text/event-stream":
        await read_stream(response)
        return HttpReply(*head, b"")
    return HttpReply(*head, await _read(response, max_bytes))


async def _read(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    if response.method != "HEAD" and response.status != 304 and (response.content_length or 0) > max_bytes:
        raise ReplyTooLargeError
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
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
