"""MCP's older HTTP+SSE transport. A session is an open event stream, and requests are posted to a URL that it names."""

import asyncio
import contextlib
import time
from functools import partial
from typing import Any

from django.conf import settings
from yarl import URL

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.large_payloads import LARGE_BYTES
from skills_app.infra.mcp.channels import ChannelPlan, McpChannel, SendCheck
from skills_app.infra.outbound import (
    BrokenExchangeError,
    NotConnectedError,
    Outbound,
    ReplyTooLargeError,
    StreamedReply,
)
from skills_app.manifests.encoding import with_query
from skills_app.messages import msg
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.events import EventParser
from skills_app.runners.mcp.http_client import EVENT_STREAM, HttpClient, HttpStatusError, ServerAddress, in_background
from skills_app.runners.mcp.http_sessions import HttpSession

# Each stream holds a socket, and a process may commonly open only 1,024 files.
MAX_STREAMS = 200
_SECONDS_TO_CONNECT = 10
_SECONDS_TO_ANSWER_A_PING = 4


class NoEventStreamError(Exception):
    """The server opened no stream of HTTP+SSE."""


class ForeignEndpointError(Exception):
    """The stream named a URL that is not on the server's own origin."""


def sse_plan(
    outbound: Outbound,
    server: str,
    address: ServerAddress,
    headers: dict[str, str],
    revision: str,
    capabilities: dict[str, Any],
) -> ChannelPlan:
    async def handshake(channel: McpChannel) -> str:
        if agreed := await messages.initialize(
            lambda message, _: channel.request(message, headers), revision, capabilities
        ):
            await channel.send(messages.INITIALIZED, headers)
            return agreed
        raise NotConnectedError(messages.no_revision(revision))

    max_streams, opener = min(settings.MCP_SESSIONS, MAX_STREAMS), partial(EventStream, outbound, address, headers)
    return ChannelPlan(server, msg("The MCP server"), address.destination, max_streams, None, opener, handshake)


class EventStream(McpChannel):
    def __init__(self, outbound: Outbound, address: ServerAddress, headers: dict[str, str]) -> None:
        super().__init__()
        self._outbound, self._address, self._session = outbound, address, HttpSession()
        # The headers of the latest request, which has the newest token. Messages of our own reuse them.
        self._headers = headers
        self._endpoint: HttpClient

    async def _run(self) -> None:
        listening = asyncio.create_task(self._listen())
        try:
            # Connecting has the same limit, and must be the first to fail so that its error names the cause.
            await asyncio.wait([self._opened], timeout=_SECONDS_TO_CONNECT + 1)
            if self._opened.done():
                await self._finished.wait()
        finally:
            listening.cancel()
            self._fail_to_open(NoEventStreamError())
            self._fail_all()

    async def _listen(self) -> None:
        client = HttpClient(self._outbound, self._address, self._session)
        try:
            reply = await client.request(
                "GET", self._headers | {"Accept": EVENT_STREAM}, _SECONDS_TO_CONNECT, self._read
            )
            if reply.status >= 300 and reply.status not in (400, 404, 405, 406):
                self._fail_to_open(HttpStatusError.of(reply))
        except ReplyTooLargeError as error:
            # Which request the event answered is known only if a single request was pending.
            self._fail_all(error if len(self._pending) == 1 else None)
        except (NotConnectedError, BrokenExchangeError, ForeignEndpointError) as error:
            self._fail_to_open(error)
        finally:
            self._fail_to_open(NoEventStreamError())
            self._fail_all()

    def _fail_to_open(self, error: Exception) -> None:
        if not self._opened.done():
            self._opened.set_exception(error)

    async def _read(self, stream: StreamedReply) -> None:
        parser = EventParser(settings.LIMITS.reply_bytes)
        async for chunk in stream.content.iter_any():
            self._last_output_at = time.monotonic()
            for event in parser.feed(chunk):
                if self._opened.done():
                    self._receive_text(event.data if event.name == "message" else b"")
                elif event.name == "endpoint":
                    address = self._address._replace(url=self._endpoint_url(stream.url, event.data.decode()))
                    self._endpoint = HttpClient(self._outbound, address, self._session)
                    self._opened.set_result(None)

    def _endpoint_url(self, base: URL, named: str) -> str:
        """Resolves the URL that the stream named. Credentials go there, so it must be on the allowed origin."""
        try:
            url = base.join(URL(named.strip())).with_fragment(None)
            is_own = (url.scheme, url.raw_host, url.port) == (base.scheme, base.raw_host, base.port)
        except ValueError:
            is_own = False
        if not is_own:
            raise ForeignEndpointError
        missing = {name: value for name, value in self._address.query.items() if name not in url.query}
        return with_query(self._address.destination + url.raw_path_qs, missing)

    def _receive_text(self, text: bytes) -> None:
        for message in mcp.read_messages(text, settings.LIMITS.nesting, LARGE_BYTES):
            self._receive(message)

    async def send(self, message: RpcMessage, headers: dict[str, str], check: SendCheck | None = None) -> None:
        self._headers = {name: headers.get(name, value) for name, value in self._headers.items()}
        reply = await self._endpoint.post(message, headers, _SECONDS_TO_CONNECT, check=check)
        self._receive_text(reply.body if reply.status <= 500 else b"")
        pending = self._pending.get(message["id"]) if "method" in message and "id" in message else None
        if reply.status < 300 or (pending and pending.outcome.done() and reply.status != 404):
            return
        if reply.status in (400, 404, 410):
            self.retire()
        if reply.status in (404, 410):
            raise NotConnectedError(msg("it no longer knows the session"))
        raise HttpStatusError.of(reply)

    def notify(self, message: RpcMessage) -> None:
        in_background(self.send(message, self._headers))

    def _closed_error(self, message: RpcMessage, *, was_sent: bool) -> Exception:
        return BrokenExchangeError() if was_sent else NotConnectedError(msg("its event stream has ended"))

    def _on_silence(self) -> None:
        in_background(self._retire_unless_alive())

    async def _retire_unless_alive(self) -> None:
        """A connection can die without being closed. A ping tells that from a slow tool, whose session must be kept."""
        if self.usable:
            began = time.monotonic()
            with contextlib.suppress(TimeoutError, NotConnectedError, BrokenExchangeError, HttpStatusError):
                async with asyncio.timeout(_SECONDS_TO_ANSWER_A_PING):
                    await self.request(messages.request("ping", {}, ""), self._headers)
            if self._last_output_at < began:
                self.retire()
