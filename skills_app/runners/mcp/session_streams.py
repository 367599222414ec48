"""The stream that a session of Streamable HTTP has beside its requests' own. Many servers ask their questions there."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator

from django.conf import settings

from skills_app.formats import mcp
from skills_app.formats.jsontext import from_json, to_json
from skills_app.infra import clock
from skills_app.infra.mcp.session_questions import Notify, SessionQuestions
from skills_app.infra.outbound import ReplyTooLargeError, StreamedReply
from skills_app.runners.base import Pools
from skills_app.runners.mcp.events import EventParser
from skills_app.runners.mcp.exchanges import SEND_FAILURES, GetHeaders
from skills_app.runners.mcp.http_client import BACKGROUND_SECONDS, EVENT_STREAM, HttpClient, in_background
from skills_app.runners.mcp.messages import McpRequest

_SECONDS_TO_OPEN, _SECONDS_BETWEEN_TRIES = 1, 0.05
_SECONDS_KEPT = 2 * 3600
# This process's open streams, by their server's id and their session's.
_streams: dict[str, "_SessionStream"] = {}


@contextlib.asynccontextmanager
async def hearing_questions(
    pools: Pools, server: str, client: HttpClient, get_headers: GetHeaders, request: McpRequest, notify: Notify
) -> AsyncIterator[None]:
    """Keeps the session's stream open while this worker has a call in it."""
    name = hashlib.sha256(f"{server} {client.session.id}".encode()).hexdigest()
    stream = _streams[name] = _streams.get(name) or _SessionStream(pools, name, client, get_headers, notify)
    stream.calls += 1
    stream.ends_at = max(stream.ends_at, clock.timestamp() + request.longest_seconds)
    try:
        async with stream.questions.during(request.handler, notify):
            await stream.tell_other_workers()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stream.opened.wait(), _SECONDS_TO_OPEN)
            yield
    finally:
        stream.calls -= 1
        if not stream.calls:
            _streams.pop(name).listening.cancel()
        if pools.store:
            in_background(stream.tell_other_workers())


class _SessionStream:
    def __init__(self, pools: Pools, name: str, client: HttpClient, get_headers: GetHeaders, notify: Notify) -> None:
        self._store, self._worker, self._name, self._notify = pools.store, pools.worker_id, name, notify
        self.questions, self.opened = SessionQuestions(self._clients_elsewhere), asyncio.Event()
        self.calls, self.ends_at = 0, 0.0
        self.listening = asyncio.create_task(self._listen(client, get_headers))

    async def tell_other_workers(self) -> None:
        """Stores whose calls this worker has in the session, and by when they must end, in case the worker dies."""
        if self._store:
            stream = _streams.get(self._name, self)  # A later call may have opened the stream again.
            entry = to_json([stream.ends_at, sorted(stream.questions.clients)])
            await self._store.set_fields(self._name, {self._worker: entry}, _SECONDS_KEPT)

    async def _clients_elsewhere(self) -> set[str]:
        stored = await self._store.get_fields(self._name) if self._store else {}
        entries = (from_json(entry) for worker, entry in stored.items() if worker != self._worker)
        return {client for ends_at, clients in entries if ends_at > clock.timestamp() for client in clients}

    async def _listen(self, client: HttpClient, get_headers: GetHeaders) -> None:
        try:
            with contextlib.suppress(*SEND_FAILURES, ReplyTooLargeError):
                headers = await get_headers(False) | {"Accept": EVENT_STREAM}
                # A session has one such stream. After a 409 another worker has it, and may close it first.
                while (await client.request("GET", headers, BACKGROUND_SECONDS, self._read)).status == 409:
                    self.opened.set()
                    await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        finally:
            self.opened.set()

    async def _read(self, stream: StreamedReply) -> None:
        self.opened.set()
        parser = EventParser(settings.LIMITS.reply_bytes)
        async for chunk in stream.content.iter_any():
            for event in parser.feed(chunk):
                for message in mcp.parse_messages(event.data, settings.LIMITS.nesting):
                    if "method" in message:
                        self.questions.take(message, self._notify)
