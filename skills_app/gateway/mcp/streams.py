"""A response that becomes an event stream only if something must be sent before the result."""

from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from skills_app.formats.jsontext import checked_to_json

# The last of these keeps nginx from holding events back.
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}


class ResponseStream:
    def __init__(self, send: Send) -> None:
        self._send, self.is_open = send, False

    async def open(self) -> None:
        if not self.is_open:
            self.is_open, headers = True, _HEADERS | {"Content-Type": "text/event-stream"}
            raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})

    async def send(self, message: dict[str, Any]) -> None:
        await self.open()
        await self._send({"type": "http.response.body", "body": _event(message), "more_body": True})

    async def keep_alive(self) -> None:
        """Sends a comment, so that a proxy does not close the stream while a person thinks."""
        if self.is_open:
            await self._send({"type": "http.response.body", "body": b":\n\n", "more_body": True})


class LastEvent(Response):
    """Ends a stream whose status and headers have been sent."""

    def __init__(self, message: dict[str, Any]) -> None:
        super().__init__(_event(message))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.body", "body": self.body})


def _event(message: dict[str, Any]) -> bytes:
    # JSON that is passed on as its upstream wrote it may have line breaks between its values.
    return b"event: message\ndata: %b\n\n" % checked_to_json(message).translate(None, b"\r\n")
