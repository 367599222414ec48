"""The request for a call and its response, whether it came by REST, by MCP or from the admin."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from skills_app.calls.live import LiveCall
from skills_app.calls.tracing import trace_to_store
from skills_app.errors import SkillwardError
from skills_app.formats.jsontext import parse_request_body
from skills_app.formats.known_json import KnownJson, input_to_json
from skills_app.formats.long_json import is_deeper
from skills_app.formats.traces import Trace
from skills_app.infra.large_payloads import LARGE_BYTES
from skills_app.manifests.manifest import SkillKind
from skills_app.models import CallKind

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


class NamedUser(NamedTuple):
    """What a request says of its end user. None of it has been checked."""

    user_id: str = ""
    consent_token: str = ""
    user_token: str = ""


@dataclass
class CallRequest:
    name: str
    version: str | None
    body: bytes = b"{}"
    context_id: str = ""
    user_id: str = ""
    consent_token: str = field(default="", repr=False)
    user_token: str = field(default="", repr=False)
    dry_run: bool = False
    respond_async: bool = False
    idempotency_key: str = ""
    trace: Trace | None = None
    wait_seconds: float | None = None
    # The size budget that the caller asks for.
    max_chars: int | None = None
    # For clients that cannot send an Idempotency-Key: a write joins an identical, unfinished call in its context.
    joins_duplicate: bool = False
    # For clients that send lists, objects, numbers and booleans as JSON text.
    parses_text: bool = False
    # For clients whose headers are fixed: a consent that has ended stops only the skills that need it.
    skips_ended_consents: bool = False
    # If tags are given, a version that has none of them is treated as not found.
    tags: frozenset[str] = frozenset()
    # So is a version that is not in this toolset.
    toolset: str = ""
    # And so is a skill of another kind, if a kind is given.
    kind: SkillKind | None = None
    # What the transport found wrong with the request. It is recorded like any other refusal.
    malformed: SkillwardError | None = None
    # True for a large input from an agent that is throttled. No memory has been set aside to parse it yet.
    may_be_turned_away: bool = False
    _parsed: Any = field(default=None, repr=False)
    _known_json: KnownJson | None = field(default=None, repr=False)

    @property
    def named_user(self) -> NamedUser:
        return NamedUser(self.user_id, self.consent_token, self.user_token)

    def input(self, max_depth: int) -> Any:
        """Returns the parsed body, which is parsed only once. Raises SkillwardError."""
        if self._parsed is None and len(self.body) >= LARGE_BYTES:
            self._known_json = KnownJson()
            self._parsed = parse_request_body(self.body, max_depth, self._known_json.write)
        elif self._parsed is None:
            self._parsed = parse_request_body(self.body, max_depth)
        return self._parsed

    def set_input(self, given: Any, max_depth: int) -> None:
        """Takes an input that came in a larger message. It is parsed again only if it may break an input's limits."""
        self.body = input_to_json(given, as_payload=True)
        may_be_too_deep = self.body.count(b"[") + self.body.count(b"{") > max_depth and is_deeper(self.body, max_depth)
        self._parsed = None if may_be_too_deep or b"\\u0000" in self.body else given


@dataclass
class CallResponse:
    reply: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)
    # True if the reply is that of an identical call that was already under way, so that no call was made.
    has_joined: bool = False


def new_call(request: CallRequest) -> LiveCall:
    return LiveCall(
        kind=CallKind.DRY_RUN.value if request.dry_run else CallKind.CALL.value,
        user_id=request.user_id,
        context_id=request.context_id,
        skill_name=_UNPRINTABLE.sub("?", request.name[:64]),
        pinned=request.version is not None,
        trace=trace_to_store(request.trace),
    )
