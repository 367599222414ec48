"""Parses server-sent events by the rules of the HTML standard."""

import codecs
from typing import NamedTuple

from skills_app.infra.outbound import ReplyTooLargeError

_MAX_RETRY_DIGITS = 9


class ServerEvent(NamedTuple):
    name: str
    data: bytes


class EventParser:
    """Parses the stream of one connection. An event that the stream leaves unfinished is never returned."""

    def __init__(self, max_event_bytes: int, last_id: str = "") -> None:
        self._max_bytes = max_event_bytes
        # The id of the last complete event, and the wait that the server asks for before a reconnection.
        self.last_id = self._id = last_id
        self.retry_seconds: float | None = None
        self._name, self._size = b"", 0
        self._data: list[bytes] = []
        self._unfinished: list[bytes] = []
        self._is_first_line, self._ended_in_cr = True, False

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        # A CRLF may be split between two chunks.
        pieces = (chunk.removeprefix(b"\n") if self._ended_in_cr else chunk).splitlines(keepends=True)
        self._ended_in_cr, events = chunk.endswith(b"\r"), []
        for piece in pieces:
            self._size += len(piece)
            if self._size > self._max_bytes:
                raise ReplyTooLargeError
            self._unfinished.append(piece)
            if piece.endswith((b"\r", b"\n")):
                line, self._unfinished = b"".join(self._unfinished).rstrip(b"\r\n"), []
                if self._is_first_line:
                    line, self._is_first_line = line.removeprefix(codecs.BOM_UTF8), False
                if line:
                    self._read_field(line)
                elif event := self._end_event():
                    events.append(event)
        return events

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data.append(value)
        elif name == b"event":
            self._name = value
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit() and len(value) <= _MAX_RETRY_DIGITS:
            self.retry_seconds = int(value) / 1000

    def _end_event(self) -> ServerEvent | None:
        name, lines = self._name.decode(errors="replace") or "message", self._data
        self.last_id, self._name, self._data, self._size = self._id, b"", [], 0
        if not lines:
            return None
        data = b"\n".join(lines)
        return ServerEvent(name, data if data.isascii() else data.decode(errors="replace").encode())
