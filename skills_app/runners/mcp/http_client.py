"""Sends HTTP requests to one MCP server. Both Streamable HTTP and HTTP+SSE use it."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, NamedTuple

from django.conf import settings
from multidict import CIMultiDict, CIMultiDictProxy

from skills_app.formats.jsontext import payload_to_json
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.mcp.channels import SendCheck
from skills_app.infra.outbound import HttpReply, Outbound, ReadStream
from skills_app.runners.mcp.http_sessions import HttpSession

EVENT_STREAM = "text/event-stream"
# How long a message that nobody waits for, such as a cancellation, may take to send.
BACKGROUND_SECONDS = 5

# asyncio keeps only weak references to tasks.
_background: set[asyncio.Task[Any]] = set()


class HttpStatusError(Exception):
    """The server answered with a status that fails the request. The arguments are plain JSON, for the relay."""

    @classmethod
    def of(cls, reply: HttpReply) -> "HttpStatusError":
        headers = [(str(name), value) for name, value in reply.headers.items() if value.isascii()]
        return cls(reply.status, headers, reply.content_type, reply.charset, reply.body.decode("latin-1"))

    @property
    def reply(self) -> HttpReply:
        status, headers, content_type, charset, body = self.args
        return HttpReply(
            status, CIMultiDictProxy(CIMultiDict(map(tuple, headers))), content_type, charset, body.encode("latin-1")
        )


class ServerAddress(NamedTuple):
    url: str
    destination: str
    ca_certificates: str
    # The credentials that go in the query. `url` already has them.
    query: dict[str, str]
    # Every credential that `url` may hold.
    credentials: list[str]


class HttpClient:
    def __init__(self, outbound: Outbound, address: ServerAddress, session: HttpSession) -> None:
        self._outbound, self._address, self.session = outbound, address, session

    async def post(
        self,
        message: RpcMessage,
        headers: Mapping[str, str],
        connect_seconds: float,
        read_stream: ReadStream | None = None,
        check: SendCheck | None = None,
    ) -> HttpReply:
        headers = {**headers, "Content-Type": "application/json", "Accept": f"application/json, {EVENT_STREAM}"}
        return await self.request("POST", headers, connect_seconds, read_stream, check, payload_to_json(message))

    async def request(
        self,
        method: str,
        headers: Mapping[str, str],
        connect_seconds: float,
        read_stream: ReadStream | None = None,
        check: SendCheck | None = None,
        body: bytes | None = None,
    ) -> HttpReply:
        return await self._outbound.request(
            method,
            self._address.url,
            headers=self.session.with_headers(headers),
            body=body,
            ca_certificates=self._address.ca_certificates,
            connect_seconds=connect_seconds,
            max_bytes=settings.LIMITS.reply_bytes,
            read_stream=read_stream,
            when_connected=check,
            when_answered=lambda reply: self.session.keep_cookies(reply.headers.getall("Set-Cookie", [])),
            credentials=self._address.credentials,
        )


def in_background(work: Coroutine[Any, Any, Any]) -> None:
    """Runs `work` briefly without waiting for it, and ignores its failure."""
    _background.add(task := asyncio.create_task(work))
    expiry = asyncio.get_running_loop().call_later(BACKGROUND_SECONDS, task.cancel)

    def forget(_: object) -> None:
        _background.remove(task)
        expiry.cancel()
        if not task.cancelled():
            task.exception()

    task.add_done_callback(forget)
