"""A call in memory, and the reply that it gives."""

import time
from collections.abc import Sequence, Set
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

from msgspec import Struct, field
from msgspec.structs import asdict

from skills_app.errors import Code, SkillwardError
from skills_app.formats.content_blocks import ReplyWithBlocks
from skills_app.formats.durations import parse_duration
from skills_app.infra import clock
from skills_app.infra.clock import now
from skills_app.infra.ids import uuid7
from skills_app.manifests.manifest import DEFAULT_RETENTION
from skills_app.models import Call, CallKind, CallState
from skills_app.models.holds import APPROVAL_PAGE
from skills_app.processes.web_url import web_url
from skills_app.runners.base import MustWaitError, StepOutput

# A reply without its metadata: status_code, data, error_message, suggestion and error. It may hold extra metadata,
# and an MCP tool's packed `blocks`. Large data may be a `msgspec.Raw` of its JSON, which `jsontext.parsed` reads.
Outcome = dict[str, Any]
# The `kind` of a shadow and of its steps. It is no `CallKind`, since such a call is never stored.
SHADOW = "shadow"
CLIENT_FEATURES, CLIENT_SESSION = "client_features", "client_session"


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def approval_url(call_id: UUID) -> str:
    return f"{web_url()}{APPROVAL_PAGE}{call_id}"


def success(data: Any, status: int = 200) -> Outcome:
    return {"status_code": status, "data": data, "error_message": None, "suggestion": None, "error": None}


class CallResult(Struct, frozen=True):
    """A call's `outcome` for its caller, and the `recorded` copy, which also masks sensitive input values in it."""

    outcome: Outcome
    recorded: Outcome
    # `real` is the data with only the platform's credentials masked. `output` is what a step gives its workflow.
    real: Any = None
    output: StepOutput | None = None
    # The values that rules have masked in it, and the outcome before they did.
    masked_texts: Set[str] = frozenset()
    unmasked: Outcome | None = None

    @property
    def with_and_without_masks(self) -> list[Outcome]:
        return [self.outcome, self.unmasked] if self.unmasked else [self.outcome]

    @property
    def flags(self) -> list[str]:
        return [name for name, value in self.outcome.get("execution_metadata", {}).items() if value is True]

    @classmethod
    def plain(cls, outcome: Outcome) -> "CallResult":
        return cls(outcome, outcome, outcome["data"])


class LiveCall(Struct, kw_only=True, dict=True):
    """A call in memory. Its fields are columns of the `Call` model.

    It is a Struct, as are the other objects that every call makes, because a dataclass is built by Python code.
    """

    id: UUID = field(default_factory=uuid7)
    kind: str = CallKind.CALL.value
    state: str = CallState.QUEUED.value
    parent_id: UUID | None = None
    step: int | None = None
    agent_id: int | None = None
    agent_name: str = ""
    key_id: int | None = None
    authorization_id: UUID | None = None
    client_name: str = ""
    user_id: str = ""
    user_proof: str = ""
    token_groups: list[str] | None = None
    context_id: str = ""
    skill_name: str = ""
    skill_version: str = ""
    digest: str = ""
    pinned: bool = False
    period: int = 0
    repeatable: bool = False
    retention_seconds: int = parse_duration(DEFAULT_RETENTION)
    consent_ids: list[str] = field(default_factory=list)
    rules: dict[str, str] = field(default_factory=dict)
    provided: dict[str, Any] = field(default_factory=dict)
    rules_revision: int = 0
    found: str | None = None
    holds: list[dict[str, Any]] | None = None
    waiting_for: str | None = None
    decided_at: datetime | None = None
    decided_by: str = ""
    resumed_at: datetime | None = None
    attempt: int = 0
    lease_until: datetime | None = None
    created_at: datetime = field(default_factory=now)
    sent_at: datetime | None = None
    ended_at: datetime | None = None
    status_code: int | None = None
    error_code: str = ""
    duration_ms: int | None = None
    retry_count: int = 0
    consumed_resources: dict[str, float] = field(default_factory=dict)
    audit_trail: list[dict[str, Any]] = field(default_factory=list)
    ran: bool = False
    fallback: dict[str, str] = field(default_factory=dict)
    cache_key: str | None = None
    settlement: str = ""
    defaulted: list[list[int]] | None = None
    invalid_fields: list[str] = field(default_factory=list)
    mismatched_fields: dict[str, str] = field(default_factory=dict)
    trace: str = ""
    input_hash: str = ""
    outcome_hash: str = ""
    # How long the call has waited for its user's answers. With no annotation it is no field, and so no column.
    answering_ms = 0

    @cached_property
    def id_text(self) -> str:
        return str(self.id)

    @cached_property
    def _created_timestamp(self) -> float:
        return self.created_at.timestamp()

    @property
    def released_at(self) -> datetime:
        """Returns when the call became free to run. A wait for approval counts as neither duration nor queue time."""
        return self.resumed_at or self.decided_at or self.created_at

    @property
    def queued_at(self) -> datetime:
        """Returns when the call last began to wait for a worker. A lost worker's time counts as waiting."""
        starts = (
            [stage["start_ms"] for stage in self.audit_trail if stage["step"] == "hand_over"] if self.attempt else []
        )
        return (
            max(self.released_at, self.created_at + timedelta(milliseconds=starts[-1])) if starts else self.released_at
        )

    @property
    def client_features(self) -> Sequence[str]:
        """Returns what the caller's MCP client can do. The first stage keeps that, so other calls store nothing."""
        return self.audit_trail[0].get(CLIENT_FEATURES, ()) if self.audit_trail else ()

    @property
    def was_stopped(self) -> bool:
        """Returns whether this is a write that was cancelled, or lost its right to run, after it had been sent."""
        return self.error_code == Code.OUTCOME_UNKNOWN and self.status_code == Code.CANCELLED.status

    @property
    def has_run_or_tried(self) -> bool:
        """Returns whether its outcome may come from an upstream. Unlike `ran`, this also holds after a 429."""
        return any(stage["step"] in ("run", "fall_back") for stage in self.audit_trail)

    def columns(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names} if names else asdict(self)

    def stage(self, step: str) -> "_StageTimer":
        return _StageTimer(self, step)

    def note(self, step: str, status: str, seconds: float = 0) -> None:
        """Adds a stage to the audit trail. The stage took `seconds` and has just ended."""
        took = int(seconds * 1000 + 0.5)
        began = int((clock.timestamp() - seconds - self._created_timestamp) * 1000 + 0.5)
        took, began = took if took > 0 else 0, began if began > 0 else 0
        self.audit_trail.append({"step": step, "status": status, "duration_ms": took, "start_ms": began})

    def end(self, outcome: Outcome) -> None:
        self.state = CallState.FAILED.value if outcome["error"] else CallState.SUCCEEDED.value
        self.status_code = outcome["status_code"]
        self.error_code = outcome["error"]["code"] if outcome["error"] else ""
        if self.error_code and self.fallback.get("strategy") == "step":
            self.fallback = {}  # An earlier step's fallback would hide the error as DEGRADED.
        self.lease_until, self.ended_at = None, now()
        self.duration_ms = self._elapsed_ms(self.ended_at)

    def _elapsed_ms(self, until: datetime) -> int:
        return max(round((until - self.released_at).total_seconds() * 1000) - self.answering_ms, 0)

    def context(self) -> dict[str, Any]:
        return {
            "user_id": self.user_id or None,
            "agent": self.agent_name,
            "context_id": self.context_id,
            "call_id": self.id_text,
            "policy_rules": self.provided,
        }

    def reply(self, outcome: Outcome, **extra: Any) -> dict[str, Any]:
        if self.kind == CallKind.DRY_RUN:
            extra["dry_run"] = True
        if self.fallback:
            extra["fallback"] = self.fallback
        if "cached_at" in self.fallback:
            extra["cached_at"] = self.fallback["cached_at"]
        if self.settlement:
            extra["settlement"] = self.settlement
        reply = {
            **outcome,
            "execution_metadata": {
                "call_id": self.id_text,
                "context_id": self.context_id or None,
                "skill_name": self.skill_name or None,
                "skill_version": self.skill_version or None,
                "executed_at": timestamp(self.created_at),
                "duration_ms": self._elapsed_ms(now()) if self.duration_ms is None else self.duration_ms,
                "retry_count": self.retry_count,
                "degraded": bool(self.fallback),
                "consumed_resources": self.consumed_resources,
                "audit_trail": self.audit_trail,
                **outcome.get("execution_metadata", {}),
                **extra,
            },
        }
        return ReplyWithBlocks(reply) if "blocks" in reply else reply

    def pending_reply(self) -> dict[str, Any]:
        if self.state == CallState.AWAITING_APPROVAL:
            return self.reply(success(None, 202), state=self.state, url=approval_url(self.id))
        return self.reply(success(None, 202), state=CallState.RUNNING.value if self.ended_at else self.state)

    def error_reply(self, error: SkillwardError) -> dict[str, Any]:
        return self.reply(error.as_body())


def workers_lost(call: LiveCall | Call) -> int:
    """Returns how often the call was taken from a worker that had not handed it over."""
    return call.attempt and call.attempt - sum(stage["step"] == "hand_over" for stage in call.audit_trail)


class _StageTimer:
    """Times a stage for the audit trail. It is a class, as `@contextmanager` would slow down every stage."""

    __slots__ = ("_call", "_started", "_step")

    def __init__(self, call: LiveCall, step: str) -> None:
        self._call, self._step = call, step

    def __enter__(self) -> None:
        self._started = time.perf_counter()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        status = "ok" if error is None else "waiting" if error is MustWaitError else "failed"
        self._call.note(self._step, status, time.perf_counter() - self._started)


COLUMNS = LiveCall.__struct_fields__


class QueuedCall(NamedTuple):
    """What a message says of one call."""

    call_id: str
    skill_name: str
    skill_version: str
    # True for a workflow that was handed over. The skill and version are then those of its next step.
    names_step: bool = False
    # When a worker first put the call back, in seconds since the epoch.
    waiting_since: float = 0
    # The revision of the sender's snapshot.
    revision: int = 0
