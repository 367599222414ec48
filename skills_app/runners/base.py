"""What every runner is given and gives back."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, Protocol
from weakref import WeakValueDictionary

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import as_floats
from skills_app.infra.interpreters import Interpreters
from skills_app.infra.outbound import Outbound
from skills_app.infra.relay import Relay
from skills_app.infra.sessions import Sessions
from skills_app.infra.stdio import StdioProcesses
from skills_app.manifests.steps import Step
from skills_app.messages import msg
from skills_app.runners.token_cache import TokenCache
from skills_app.schemas.redaction import Secrets

_MAX_RESOURCES = 20
SHARED_SESSION = "shared"

# Records that a write is about to be sent. It raises if this worker has lost the call's lease.
BeforeSend = Callable[[], Awaitable[None]]


class ResultFlag(StrEnum):
    """How a result differs from the real and whole one. Each is a key of the reply's metadata."""

    MOCK = "mock"
    PARTIAL = "partial"


@dataclass(frozen=True)
class StepOutput:
    real: Any
    # As its own caller would have got it.
    shown: Any
    sensitive: list[str]
    flags: list[str] = field(default_factory=list)
    # What later steps read, if that is not `real`. It is a list, since it may be null.
    without_gaps: list[Any] = field(default_factory=list)

    @property
    def for_steps(self) -> Any:
        return self.without_gaps[0] if self.without_gaps else self.real


class Platform(Protocol):
    """What a Python skill may ask of the call that it runs in."""

    # How many calls this one is made under.
    level: int

    async def skill_context(self) -> dict[str, Any]:
        """`user_profile` and `task_history`."""

    async def call_dependency(self, name: str, given: Any) -> tuple[Step, dict[str, Any]]:
        """With its outcome."""


class StepMaker(Protocol):
    """And what a workflow may."""

    any_step_ran: bool

    async def only_reads(self, step: Step) -> bool: ...

    async def run_step(
        self, step: Step, given: Any, withheld: Secrets, *, as_a_read: bool, is_partial: bool
    ) -> StepOutput | None:
        """Once for a call, however often it is asked. None while it awaits approval. Raises SkillwardError."""

    def note(self, step: Step, status: str) -> None: ...


def usable_amounts(reported: Any) -> dict[str, float]:
    """Only named amounts are kept, because they stay in the record after its payloads are erased."""
    amounts = as_floats(reported).items() if isinstance(reported, dict) else ()
    usable = [(name, n) for name, n in amounts if len(name) <= 64 and type(n) in (int, float) and abs(n) < 1e18]
    return dict([(name, n) for name, n in usable if name.isprintable()][:_MAX_RESOURCES])


@dataclass
class Job:
    input: dict[str, Any]
    context: dict[str, Any]
    # Values from the input that must not show in errors or records.
    sensitive: Secrets
    # What the runner itself sends, which must not show anywhere.
    credentials: Secrets = field(default_factory=Secrets)
    consumed_resources: dict[str, float] = field(default_factory=dict)
    # Blocks, such as images, that an MCP tool gave beside its structured result.
    content: list[dict[str, Any]] = field(default_factory=list)
    # Values that an earlier step masks. This one is given them, and does not show them either.
    withheld: Secrets = field(default_factory=Secrets)
    # A workflow's result, made again from what its steps show.
    masked_results: list[Any] = field(default_factory=list)
    # Steps and dependencies so far, at all levels. It is counted on the outermost call.
    calls_made: int = 0
    # For the upstream of the attempt that is being made.
    trace_headers: dict[str, str] = field(default_factory=dict)
    # Calls share an MCP session or a Python process only if they have the same.
    session_key: str = ""
    flags: set[str] = field(default_factory=set)
    # The result without the nulls that a template put for missing values, if it has any. No step may send those on.
    without_gaps: list[Any] = field(default_factory=list)
    # True once giving up for want of a slot would leave a workflow half done.
    must_wait: bool = False
    # Set on the worker, for the method that needs it.
    platform: Platform = field(init=False, repr=False)
    step_maker: StepMaker = field(init=False, repr=False)

    def consume(self, reported: Any) -> None:
        for name, amount in usable_amounts(reported).items():
            self.consumed_resources[name] = self.consumed_resources.get(name, 0) + amount


@dataclass
class Connections:
    """What one process's runners share."""

    outbound: Outbound
    tokens: TokenCache
    sessions: Sessions
    # Only where there may be other workers.
    relay: Relay | None = None
    children: StdioProcesses = field(default_factory=StdioProcesses)
    # The MCP servers that keep no session, each with its revision, and those that are known to keep one.
    stateless_servers: dict[str, str] = field(default_factory=dict)
    stateful_servers: set[str] = field(default_factory=set)
    session_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = field(default_factory=WeakValueDictionary)
    interpreters: Interpreters = field(default_factory=Interpreters)
    turns: dict[tuple[str, int], asyncio.Semaphore] = field(default_factory=dict)

    @contextlib.asynccontextmanager
    async def turn(self, destination: str, most: int, job: Job, timeout_ms: int, level: int = 0) -> AsyncIterator[None]:
        """Bounds the processes or connections that this process has for a destination."""
        turns = self.turns.setdefault((destination, level), asyncio.Semaphore(most))
        try:
            async with asyncio.timeout(None if job.must_wait else settings.SLOT_WAIT_SECONDS + timeout_ms / 1000):
                await turns.acquire()
        except TimeoutError:
            raise AttemptError(too_busy(destination), UpstreamEffect.NONE, is_own=False) from None
        try:
            yield
        finally:
            turns.release()


def too_busy(name: str) -> SkillwardError:
    cause = msg("{name} is running as many calls at once as it may.", name=name)
    suggestion = msg("Nothing was sent. Try again in a moment, with fewer calls at once.")
    return SkillwardError(Code.THROTTLED, cause, suggestion, retryable=True, retry_after=1)


class UpstreamEffect(Enum):
    """What a failed attempt did at the upstream."""

    NONE = auto()
    ANSWERED = auto()
    UNKNOWN = auto()
    DONE = auto()


class AttemptError(Exception):
    def __init__(self, error: SkillwardError, effect: UpstreamEffect, *, is_own: bool = True) -> None:
        """One that is not the version's own, such as a step's, is neither retried nor counted by its breaker."""
        super().__init__(error.code)
        self.error, self.effect, self.is_own = error, effect, is_own


class WaitsForApprovalError(Exception):
    """A call can go no further until a person has decided on it, or on one of its steps."""


def at_step(step: Step, error: SkillwardError, **facts: str) -> SkillwardError:
    """The same error, as that of the call whose step it stopped."""
    error.details.insert(0, {"step": step.number, "skill": step.skill, **facts, "message": error.message})
    error.message = msg("It stopped at {step}. {cause}", step=step, cause=error.message)
    return error


class Runner(Protocol):
    async def run(self, connections: Connections, before_send: BeforeSend) -> Any:
        """One attempt: returns the data or raises AttemptError. It awaits `before_send` before it can have effect."""
