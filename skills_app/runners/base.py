"""The types that all runners share: the job, the pools and the errors of an attempt."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import as_floats
from skills_app.formats.known_json import KnownJson
from skills_app.infra.interpreters import Interpreters
from skills_app.infra.mcp.channels import Channels
from skills_app.infra.mcp.relay import Relay
from skills_app.infra.outbound import Outbound
from skills_app.infra.sessions import SHADOW_SESSION, Sessions, for_shadows
from skills_app.infra.store.base import Store
from skills_app.manifests.steps import Step
from skills_app.messages import msg
from skills_app.runners.token_cache import TokenCache
from skills_app.schemas.redaction import Secrets

_MAX_RESOURCES = 20
SHARED_SESSION = "shared"

# Awaited just before sending. For a write it records the send, and raises if this worker has lost the call's lease.
BeforeSend = Callable[[], Awaitable[None]]


async def send_unrecorded() -> None:
    """The `BeforeSend` of a read that is no call, such as a probe."""


class ResultFlag(StrEnum):
    """The ways in which a result may be unreal or incomplete. Each value is a key of the reply's metadata."""

    MOCK = "mock"
    PARTIAL = "partial"
    # The upstream has taken the request, and will act on it later.
    ACCEPTED = "accepted"
    # The request was conditional, and the copy that the caller has is still current.
    NOT_MODIFIED = "not_modified"


@dataclass(frozen=True)
class StepOutput:
    """The result of a workflow's step. It is stored as JSON, so its fields must keep their names."""

    real: Any
    # The result after redaction, as a direct caller of the step's skill would get it.
    shown: Any
    sensitive: list[str]
    flags: list[str] = field(default_factory=list)
    # A copy of `Job.without_gaps`. If it holds a value, later steps read that value instead of `real`.
    without_gaps: list[Any] = field(default_factory=list)
    # The values that rules have masked. They stay masked in the results of the steps that read this one.
    masked_texts: list[str] = field(default_factory=list)
    # The values that the workflow's own rules may mask. They are masked in the records of the later steps.
    masked_in_records: list[str] = field(default_factory=list)

    @property
    def for_later_steps(self) -> Any:
        return self.without_gaps[0] if self.without_gaps else self.real


class SkillServices(Protocol):
    """The services that a Python skill can use while it runs."""

    # How deeply the call is nested in other calls. It is 0 for a call made by an agent.
    level: int

    async def skill_context(self) -> dict[str, Any]:
        """Returns the `user_profile` and `task_history` entries of the skill's context."""

    async def call_dependency(self, name: str, given: Any) -> tuple[Step, dict[str, Any]]:
        """Calls another skill, and returns the step that stands for that call together with its outcome."""


class StepExecutor(Protocol):
    """The services that a workflow uses to run its steps."""

    any_step_ran: bool

    async def only_reads(self, step: Step) -> bool: ...

    async def run_step(
        self, step: Step, given: Any, withheld: Secrets, *, as_a_read: bool, is_partial: bool
    ) -> StepOutput | None:
        """Runs a step, or reuses its earlier result. Returns None if it must wait. Raises SkillwardError."""

    def note(self, step: Step, status: str) -> None: ...


class UserConnection(Protocol):
    """The end user's own account at the upstream, as a runner uses it."""

    # It differs between users, and changes when a user connects again, perhaps with another account.
    @property
    def identity(self) -> str: ...

    @property
    def access_token(self) -> str: ...

    @property
    def can_refresh(self) -> bool: ...

    async def refresh_if_needed(self, refused_token: str) -> None:
        """Refreshes the token if it is about to expire, or is the one that was refused. Raises AttemptError."""

    def refused_by_upstream(self) -> "AttemptError": ...


class CallerClient(Protocol):
    """The caller's MCP client, as the MCP runner uses it. A call by REST has one with no features."""

    # The names in `runners/mcp/features.py` that the client has and the manifest allows.
    features: frozenset[str]
    # It differs between contexts, keys and MCP sessions. It is empty if the client can be asked nothing.
    id: str
    # It is set once the attempt must stop, as when the client has cancelled the call.
    stop_reason: SkillwardError | None

    def stopping(self, stop: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        """Within this context, calls `stop` when `stop_reason` is set."""

    def report_progress(self, params: dict[str, Any]) -> None: ...

    async def report_task(self) -> None: ...

    async def ask(self, questions: dict[str, dict[str, Any]], *, before_task: bool = False) -> dict[str, Any] | None:
        """Returns the answers that came, by key, or None if the questions may not be asked.

        With `before_task`, they do not make the call a task.
        """


def recordable_amounts(reported: Any) -> dict[str, float]:
    """Keeps only plain numbers with short names, because amounts stay in the record after the payloads are erased."""
    amounts = as_floats(reported).items() if isinstance(reported, dict) else ()
    usable = [(name, n) for name, n in amounts if len(name) <= 64 and type(n) in (int, float) and abs(n) < 1e18]
    return dict([(name, n) for name, n in usable if name.isprintable()][:_MAX_RESOURCES])


@dataclass
class Job:
    """The input of one call, and what its runner collects while running it."""

    input: dict[str, Any]
    context: dict[str, Any]
    # Values from the input that must not show in errors or records.
    sensitive: Secrets
    # The secrets that the runner sends to the upstream, which must not show anywhere.
    credentials: Secrets = field(default_factory=Secrets)
    connection: UserConnection | None = None
    # The worker sets this, for MCP skills only.
    client: CallerClient | None = None
    consumed_resources: dict[str, float] = field(default_factory=dict)
    # The blocks of an MCP tool's result, as `formats/content_blocks.py` packs them.
    content: list[dict[str, Any]] = field(default_factory=list)
    # The headers of the upstream's reply that the caller may see.
    response_headers: dict[str, str] = field(default_factory=dict)
    # True if the upstream reported success without giving the result, as a 202 does. The output schema then cannot
    # fail the call.
    lacks_result: bool = False
    # The seconds that an MCP tool's progress has added to the latest attempt's timeout.
    extra_seconds: float = 0
    # What a stdio server last printed before it exited, masked. Only the record gets it.
    server_output: str = ""
    # What the outcome was made from: an error's body, or the results of a workflow's steps. A rule that masks a field
    # looks for its values here too, since the outcome may have them under another name, or in a sentence.
    source_value: Any = None
    # For a workflow or a Python skill: what rules have masked in its steps' results, as in a reply's metadata.
    step_masks: list[dict[str, list[str]]] = field(default_factory=list)
    # For a workflow or a Python skill: how its steps' results differed from their output schemas.
    step_mismatches: list[dict[str, Any]] = field(default_factory=list)
    # Values that a step's schema shows with `x-sensitive: false`. They are not masked by name in this call's result.
    revealed: set[str] = field(default_factory=set)
    # Values in this call's input that an earlier step masked. They stay masked in this call's result.
    withheld: Secrets = field(default_factory=Secrets)
    # For a workflow, one item: its result built from the steps' masked outputs.
    masked_results: list[Any] = field(default_factory=list)
    # For a workflow: those masked outputs, by the steps' keys.
    step_results: dict[str, Any] = field(default_factory=dict)
    # The number of steps and dependencies called so far, at all levels. Only the outermost call counts them.
    calls_made: int = 0
    # The steps that another worker must run, as their calls' ids with their skills' names and version numbers. A nested
    # workflow is listed after its own step. Only the outermost workflow keeps this.
    handed_over: dict[str, tuple[str, str]] = field(default_factory=dict)
    # Nothing reads this. Holding it keeps the JSON of a large input known while the call runs.
    known_json: KnownJson | None = None
    trace_headers: dict[str, str] = field(default_factory=dict)
    # Calls share an MCP session or a Python process only if their session keys are equal.
    session_key: str = ""
    flags: set[str] = field(default_factory=set)
    # A template gives null for a missing value, and later steps must not send that null on. If the result has such
    # nulls, this list holds one item: the result without them. It is a list because that item may itself be null.
    without_gaps: list[Any] = field(default_factory=list)
    # True if the call must wait for a slot however long it takes, because giving up would leave a workflow half done.
    must_wait: bool = False
    is_shadow: bool = False
    # The worker sets these two, for Python skills and workflows only.
    skill_services: SkillServices = field(init=False, repr=False)
    step_executor: StepExecutor = field(init=False, repr=False)

    def consume(self, reported: Any) -> None:
        for name, amount in recordable_amounts(reported).items():
            self.consumed_resources[name] = self.consumed_resources.get(name, 0) + amount


@dataclass
class Pools:
    """The sockets, sessions and child processes that all runners in one process share."""

    outbound: Outbound
    tokens: TokenCache
    sessions: Sessions
    # The relay exists only in the scaled mode, where another worker may hold a stdio session.
    relay: Relay | None = None
    # So does the store in which workers tell each other whose calls they are running in a session.
    store: Store | None = None
    worker_id: str = field(default_factory=partial(secrets.token_hex, 8))
    # The protocol revision of each MCP server that is known to keep no sessions.
    stateless_servers: dict[str, str] = field(default_factory=dict)
    stateful_servers: set[str] = field(default_factory=set)
    # The MCP servers that are known to have only HTTP+SSE.
    sse_servers: set[str] = field(default_factory=set)
    # Whether each MCP server wraps a result that is not an object, so that such a tool can be called in a session.
    wraps_results: dict[str, bool] = field(default_factory=dict)
    # The endpoints and names of the tools that can ask a question, or run as a task, only under the stateless revision.
    stateless_tools: set[tuple[str, str]] = field(default_factory=set)
    channels: Channels = field(default_factory=Channels)
    session_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = field(default_factory=WeakValueDictionary)
    interpreters: Interpreters = field(default_factory=Interpreters)
    semaphores: dict[tuple[str, int], asyncio.Semaphore] = field(default_factory=dict)

    @contextlib.asynccontextmanager
    async def limit(
        self, destination: str, max_calls: int, job: Job, timeout_ms: int, level: int = 0
    ) -> AsyncIterator[None]:
        """Waits until this process runs fewer than `max_calls` calls to the destination at this nesting level."""
        if job.is_shadow:
            destination, max_calls = SHADOW_SESSION + destination, for_shadows(max_calls)
        semaphore = self.semaphores.setdefault((destination, level), asyncio.Semaphore(max_calls))
        try:
            async with asyncio.timeout(None if job.must_wait else settings.SLOT_WAIT_SECONDS + timeout_ms / 1000):
                await semaphore.acquire()
        except TimeoutError:
            raise AttemptError(too_busy_error(destination), UpstreamEffect.NONE, is_version_fault=False) from None
        try:
            yield
        finally:
            semaphore.release()


def too_busy_error(name: str) -> SkillwardError:
    cause = msg("{name} is running as many calls at once as it may.", name=name)
    suggestion = msg("Nothing was sent. Try again in a moment, with fewer calls at once.")
    return SkillwardError(Code.THROTTLED, cause, suggestion, retryable=True, retry_after=1)


class UpstreamEffect(Enum):
    """What a failed attempt did at the upstream, which decides whether a write may be sent again."""

    NONE = auto()  # The upstream certainly did not act on the request.
    ANSWERED = auto()  # The upstream replied, with an error or with something unusable.
    UNKNOWN = auto()  # The request may have arrived, but no reply came.
    DONE = auto()  # The request succeeded, but its result cannot be used.


class FailureScope(Enum):
    """Which calls would fail in the same way, which decides how the circuit breaker counts a failure."""

    THIS_CALL = auto()  # The upstream works, and the failure comes from this call, as when its reply is too large.
    UNKNOWN = auto()  # The cause could be an outage, or one record or one caller.
    ALL_CALLS = auto()  # The upstream cannot be reached, or says that it is unavailable.


class AttemptError(Exception):
    def __init__(
        self,
        error: SkillwardError,
        effect: UpstreamEffect,
        *,
        is_version_fault: bool = True,
        scope: FailureScope = FailureScope.UNKNOWN,
    ) -> None:
        """A failure that is not the version's own, such as a step's, is not retried and does not affect its breaker."""
        super().__init__(error.code)
        self.error, self.effect, self.scope = error, effect, scope
        # NOT_CONFIGURED is a fault of the installation, and perhaps of only one worker.
        self.is_version_fault = is_version_fault and error.code is not Code.NOT_CONFIGURED
        # What the record keeps about the failure. Anyone who may list calls reads it, so it holds nothing of a payload.
        self.recorded: dict[str, Any] = {"error_code": error.code.value}


class MustWaitError(Exception):
    """A call cannot continue until a person decides on it or on a step, or until another worker takes it over."""


def error_at_step(step: Step, error: SkillwardError, **facts: str) -> SkillwardError:
    """Turns a step's error into the parent call's error, by adding which step failed."""
    error.details.insert(0, {"step": step.number, "skill": step.skill, **facts, "message": error.message})
    error.message = msg("It stopped at {step}. {cause}", step=step, cause=error.message)
    return error


class Runner(Protocol):
    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        """Makes one attempt, and returns the data or raises AttemptError. Awaits `before_send` before any effect."""


class UnconfiguredRunner:
    """Stands for the runner of a call that another process will run, because this one lacks a variable."""

    def __init__(self, error: SkillwardError) -> None:
        self._error = error

    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        raise AttemptError(self._error, UpstreamEffect.NONE, is_version_fault=False)
