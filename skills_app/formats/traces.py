"""W3C trace context. A span's id is derived from its call's id, so any process can refer to the span."""

import re
from hashlib import blake2b
from typing import NamedTuple
from uuid import UUID

NO_PARENT = "0" * 16
EXECUTE_SPAN = "execute"

_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_TRACESTATE = re.compile(r"[ -~]{0,512}")


class Trace(NamedTuple):
    trace_id: str
    parent_id: str
    flags: str
    state: str = ""

    @classmethod
    def from_headers(cls, traceparent: object, tracestate: object) -> "Trace | None":
        """Returns None for a header that cannot be parsed, because the standard says to ignore such a header."""
        found = _TRACEPARENT.fullmatch(str(traceparent).strip())
        if found is None or (found[1] == "00" and found[5]):
            return None
        state = tracestate.strip() if isinstance(tracestate, str) and _TRACESTATE.fullmatch(tracestate) else ""
        return cls(found[2], found[3], found[4], state)

    @classmethod
    def from_stored(cls, text: str) -> "Trace":
        return cls(*text.split(" ", 3))

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def is_sampled(self) -> bool:
        return bool(int(self.flags, 16) & 1)

    def under(self, call_id: UUID, span: str) -> "Trace":
        return self._replace(parent_id=span_id(call_id, span))

    def headers(self) -> dict[str, str]:
        parent = {"traceparent": f"00-{self.trace_id}-{self.parent_id}-{self.flags}"}
        return parent | {"tracestate": self.state} if self.state else parent


def span_id(call_id: UUID, span: str) -> str:
    return blake2b(call_id.bytes + span.encode(), digest_size=8).hexdigest()


def attempt_span(number: int) -> str:
    return f"attempt {number}"
