"""One request over Streamable HTTP: it is posted once, its stream is resumed if it ends early, and it is cancelled."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable, Mapping

import aiohttp
from django.conf import settings

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.infra import large_payloads
from skills_app.infra.mcp.session_questions import RequestHandler, answer_question
from skills_app.infra.outbound import (
    BrokenExchangeError,
    HttpReply,
    NotConnectedError,
    ReplyTooLargeError,
    StreamedReply,
)
from skills_app.runners.base import AttemptError
from skills_app.runners.mcp.events import EventParser
from skills_app.runners.mcp.http_client import BACKGROUND_SECONDS, EVENT_STREAM, HttpClient, in_background
from skills_app.runners.timing import Attempt

# A stream's connection can be reused only if the stream is read to its end, so the end is awaited briefly.
_SECONDS_FOR_A_STREAM_TO_END = 0.05
# The wait before a stream is resumed doubles while nothing new arrives. The server's `retry` can make it longer.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.05, 2
_MAX_FAILED_RESUMPTIONS = 6
_MAX_TASKS = 1000
SEND_FAILURES = (NotConnectedError, BrokenExchangeError, AttemptError)

# Returns the manifest's headers and credentials. With True, it first drops a token that the server has refused.
GetHeaders = Callable[[bool], Awaitable[dict[str, str]]]


class Exchange:
    def __init__(
        self,
        client: HttpClient,
        get_headers: GetHeaders,
        attempt: Attempt,
        request: RpcMessage,
        handler: RequestHandler | None = None,
    ) -> None:
        self._client, self._get_headers, self._attempt, self._handler = client, get_headers, attempt, handler
        # The id is random because workers share a session, and a server answers the latest request that had an id.
        self._request: RpcMessage = request | {"id": secrets.token_hex(8)}
        self._is_stateless = client.session.revision == mcp.STATELESS_REVISION
        self._last_event_id, self._retry_seconds, self._bytes_read = "", 0.0, 0
        self.response: RpcMessage | None = None
        # True if the server answered the POST by opening a stream of HTTP+SSE.
        self.got_endpoint = False
        # These end with the exchange. They answer the server's questions.
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, extra_headers: Mapping[str, str] = {}) -> HttpReply:
        """Returns the reply to the POST, and sets `response` if one came."""
        try:
            return await self._post(extra_headers)
        finally:
            for task in self._tasks:
                task.cancel()

    async def _post(self, extra_headers: Mapping[str, str]) -> HttpReply:
        method, attempt = self._request["method"], self._attempt
        headers = {**extra_headers, **await self._get_headers(False)}
        if self._is_stateless:
            name = mcp.header_value(mcp.routing_name(method, self._request["params"]) or "")
            headers |= {"Mcp-Method": method} | ({"Mcp-Name": name} if name else {})
        check = attempt.lease_check if method == "tools/call" else None
        try:
            reply = await self._client.post(self._request, headers, attempt.seconds_to_connect(), self._read, check)
            await self._receive(reply.body)
            if self.response is None and self._last_event_id and reply.status == 200 and not self._is_stateless:
                await self._resume()
        except asyncio.CancelledError:
            # Under the stateless revision, closing the stream is the cancellation. A handshake may not be cancelled.
            if attempt.seconds_left() <= 0.01 and not self._is_stateless and method != "initialize":
                self.notify(mcp.cancellation(self._request["id"]))
            raise
        return reply

    async def _resume(self) -> None:
        """Asks for the rest of the stream until the response comes, or the server cannot give it, or time runs out."""
        wait, failures, status = _FIRST_WAIT_SECONDS, 0, 0
        while self.response is None and failures < _MAX_FAILED_RESUMPTIONS and self._last_event_id.isprintable():
            await asyncio.sleep(max(wait, self._retry_seconds))
            read_before = self._bytes_read
            try:
                own = {"Accept": EVENT_STREAM, "Last-Event-ID": self._last_event_id}
                headers = await self._get_headers(status == 401) | own
                reply = await self._client.request("GET", headers, self._attempt.seconds_to_connect(), self._read)
            except SEND_FAILURES:
                # The request itself has arrived, so this must not be reported as if nothing had been sent.
                failures, status = failures + 1, 0
            else:
                if reply.status == 200 and reply.content_type == EVENT_STREAM:
                    failures = 0
                elif reply.status == 401 != status or reply.status in (408, 409, 429) or reply.status >= 500:
                    failures += 1
                else:
                    return
                status = reply.status
            wait = _FIRST_WAIT_SECONDS if self._bytes_read > read_before else min(2 * wait, _LONGEST_WAIT_SECONDS)

    async def _read(self, stream: StreamedReply) -> None:
        if self._request["method"] == "initialize":
            self._client.session.id = stream.headers.get("Mcp-Session-Id", self._client.session.id)
        parser = EventParser(settings.LIMITS.reply_bytes, self._last_event_id)
        # A connection that breaks is treated like one that the server closed, since both can be resumed.
        with contextlib.suppress(aiohttp.ClientError, ConnectionError):
            async for chunk in stream.content.iter_any():
                for event in parser.feed(chunk):
                    self.got_endpoint |= event.name == "endpoint"
                    if event.name == "message":
                        await self._receive(event.data)
                self._last_event_id = parser.last_id
                if parser.retry_seconds is not None:
                    self._retry_seconds = parser.retry_seconds
                if self.response is not None or self.got_endpoint:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(stream.content.wait_eof(), _SECONDS_FOR_A_STREAM_TO_END)
                    return

    async def _receive(self, text: bytes) -> None:
        self._bytes_read += len(text)
        if self._bytes_read > settings.LIMITS.reply_bytes:
            raise ReplyTooLargeError
        for message in await self._messages_in(text):
            if "method" in message:
                self._take(message)
            elif self.response is None and message.get("id") == self._request["id"]:
                self.response = message

    def _take(self, message: RpcMessage) -> None:
        if "method" in message and "id" in message and len(self._tasks) < _MAX_TASKS:
            self._tasks.append(asyncio.create_task(answer_question(message, self._handler, self.notify)))
        elif self._handler and mcp.is_progress_of(self._request, message):
            self._handler.on_progress(message["params"])

    def notify(self, message: RpcMessage) -> None:
        """The exchange may end as soon as the server has the message, and that must not cut off its POST."""
        in_background(self._notify(message, BACKGROUND_SECONDS))

    async def _messages_in(self, text: bytes) -> list[RpcMessage]:
        if len(text) < large_payloads.LARGE_BYTES:
            return mcp.parse_messages(text, settings.LIMITS.nesting) if text else []
        with self._attempt.paused():
            return await large_payloads.run(
                mcp.read_messages, text, settings.LIMITS.nesting, large_payloads.LARGE_BYTES
            )

    async def _notify(self, message: RpcMessage, connect_seconds: float) -> None:
        # A failure here must not be reported as if the request itself had not been sent.
        with contextlib.suppress(*SEND_FAILURES):
            await self._client.post(message, await self._get_headers(False), connect_seconds)
