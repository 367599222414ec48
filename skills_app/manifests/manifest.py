"""A checked manifest. Whatever form it was written in, its document is in the main form with schemas inline."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from skills_app.formats.durations import DURATION, parse_duration
from skills_app.formats.jsontext import as_text, is_same_json
from skills_app.manifests.endpoints import origin_of, source_variable, variables_in
from skills_app.manifests.requirements import DATA_RETENTION, USER_CONSENT, intended_requirement
from skills_app.manifests.steps import forwards_whole_input, read_steps, with_default_ranges
from skills_app.schemas.defaults import with_defaults
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.loose_formats import LOOSE_FORMATS
from skills_app.schemas.samples import sample
from skills_app.schemas.schema import Schema

DEFAULT_RETENTION = "30d"
DEFAULT_TIER = "domain"
# This takes the place of the side effects of a skill that declares none.
UNDECLARED = "(undeclared)"
# The places in an HTTP request to which a manifest can bind a value.
PLACES = ("path", "query", "header", "cookie", "body")
METHODS_WITH_BODY = ("http_post", "http_put", "http_patch")
# The auth type that uses the end user's own account, for each kind of provider.
USER_AUTH_TYPES = {"oauth2": "user_oauth", "key": "user_key"}
# An agent needs the user's consent to this scope, followed by a provider's name, to use their connection there.
CONNECTION_SCOPE = "connection."
_DEFAULT_RETRY_ON = ["NETWORK_ERROR", "TIMEOUT", "RATE_LIMIT_EXCEEDED", "UPSTREAM_ERROR"]
_BREAKER_DEFAULTS = {"failures": 100, "window": "5m", "consecutive": 10, "probe_every": "2m", "open_for": "10m"}


class SkillKind(StrEnum):
    """What a skill is to an agent. All the versions of a skill have one kind."""

    TOOL = "tool"
    RESOURCE = "resource"
    PROMPT = "prompt"
    PACKAGE = "package"


@dataclass(frozen=True)
class BreakerPolicy:
    """A circuit breaker's settings. `window`, `probe_every` and `open_for` are in seconds."""

    failures: int
    window: int
    consecutive: int
    probe_every: int
    open_for: int
    # To open the breaker, the failures must also be at least this share of the calls in the window.
    min_failure_share: float


@dataclass(frozen=True)
class Guarantee:
    name: str
    # A CEL condition over `input` and `output`.
    holds: str
    # What has gone wrong if it does not hold.
    message: str = ""


@dataclass(frozen=True)
class PackageFile:
    path: str
    sha256: str
    size: int
    executable: bool = False


@dataclass(frozen=True)
class Execution:
    method: str = "mock"
    endpoint: str = ""
    auth: dict[str, Any] = field(default_factory=dict)
    # For MCP: the tool's name, the digest of its definition when it was imported, and inputs that headers repeat.
    tool: str = ""
    tool_digest: str = ""
    param_headers: dict[str, list[str]] = field(default_factory=dict)
    # For MCP, in place of `tool`: a resource's URI or URI template, or a prompt's name.
    resource: str = ""
    prompt: str = ""
    # For MCP: the protocol revision to use, and how long progress can keep an attempt alive.
    mcp_revision: str = ""
    max_duration_ms: int | None = None
    # For MCP: what the server may ask of the caller's client, and the media type that a resource is listed with.
    client_requests: list[str] = field(default_factory=lambda: ["elicitation"])
    mime_type: str = ""
    reply_format: str = "auto"
    response_headers: list[str] = field(default_factory=list)
    on_invalid_output: str = "fail"
    # For MCP and Python: which calls share a session or a process.
    session: str = "user"
    request: dict[str, Any] = field(default_factory=dict)
    send_defaults: bool = True
    # For Python.
    function: str = ""
    estimate: str = ""
    env: list[str] = field(default_factory=list)
    optional_env: list[str] = field(default_factory=list)
    memory_mb: int = 512
    # For SQL.
    statement: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    max_rows: int = 1000
    # For workflows.
    steps: list[dict[str, Any]] = field(default_factory=list)
    output: Any = None
    timeout_ms: int = 10_000
    max_retries: int = 0
    backoff_factor: float = 1.5
    retry_on: list[str] = field(default_factory=_DEFAULT_RETRY_ON.copy)
    side_effects: list[str] = field(default_factory=list)
    idempotent: bool = False
    max_concurrency: int | None = None
    fallback_strategy: str | dict[str, str] = "return_error"
    circuit_breaker: dict[str, Any] = field(default_factory=dict)
    health_check: str = ""

    @cached_property
    def kind(self) -> SkillKind:
        if self.method == "package":
            return SkillKind.PACKAGE
        return SkillKind.RESOURCE if self.resource else SkillKind.PROMPT if self.prompt else SkillKind.TOOL

    @property
    def upstream_name(self) -> str:
        """Returns the name or the URI under which its MCP server lists it."""
        return self.tool or self.resource or self.prompt

    @cached_property
    def auth_variables(self) -> list[str]:
        parts = [self.auth, *self.auth.get("also", ())]
        return [source_variable(source) for part in parts for key, source in part.items() if key.endswith("_source")]

    @cached_property
    def provider(self) -> str:
        """Returns the provider at which it signs in as the end user, or "" if it does not."""
        return str(self.auth.get("provider", ""))

    @cached_property
    def is_http(self) -> bool:
        return self.method.startswith("http_")

    @cached_property
    def is_http_or_mcp(self) -> bool:
        return self.is_http or self.method == "mcp"

    @property
    def is_probed(self) -> bool:
        """Returns whether the readiness checks contact its upstream."""
        return self.is_http_or_mcp or self.method == "sql"

    @cached_property
    def has_destination(self) -> bool:
        return self.method not in ("mock", "workflow", "package")

    @cached_property
    def destination_key(self) -> tuple[str, ...]:
        """Returns a key that two executions share only if they need the same destinations and variables."""
        urls = self.endpoint, self.auth.get("token_url", "")
        variables = (name for url in urls for name in variables_in(url))
        account = (self.provider, self.auth["type"]) if self.provider else ()
        code = self.function, self.estimate
        return *map(origin_of, urls), *code, *variables, *self.auth_variables, *self.env, *account

    @cached_property
    def speaks_http(self) -> bool:
        return self.is_http_or_mcp and not self.endpoint.startswith("stdio:")

    @cached_property
    def constant_headers(self) -> dict[str, str]:
        bound = self.request.get("header", {}).items()
        return {name: as_text(source["value"]) for name, source in bound if isinstance(source, dict)}

    @property
    def address(self) -> str:
        """Returns a summary for people, such as "GET ${API_URL}/orders"."""
        verb, name = self.method.removeprefix("http_").upper(), self.upstream_name
        return f"{verb} {name} @ {self.endpoint}" if name else f"{verb} {self.endpoint or self.function}"

    @cached_property
    def read_only(self) -> bool:
        return bool(self.side_effects) and all(map(is_harmless, self.side_effects))

    @cached_property
    def repeatable(self) -> bool:
        """Returns whether sending a call twice has the same effect as sending it once."""
        return self.read_only or self.idempotent

    @cached_property
    def longest_attempt_ms(self) -> int:
        """Returns how long one attempt can last. Only an MCP tool's progress can take it past the timeout."""
        if self.method != "mcp":
            return self.timeout_ms
        return max(self.timeout_ms, self.max_duration_ms or min(10 * self.timeout_ms, 3_600_000))

    @cached_property
    def breaker(self) -> BreakerPolicy:
        given: dict[str, Any] = _BREAKER_DEFAULTS | self.circuit_breaker
        limits = {k: max(parse_duration(v), 1) if isinstance(v, str) else int(v) for k, v in given.items()}
        return BreakerPolicy(**limits, min_failure_share=0 if "failures" in self.circuit_breaker else 0.5)

    @cached_property
    def context_sent(self) -> list[str]:
        """Returns the context fields that the bindings send, such as context.user_id."""
        places = (*self.request.values(), self.parameters)
        bindings = (bound for place in places if isinstance(place, dict) for bound in place.values())
        return [bound for bound in bindings if isinstance(bound, str) and bound.startswith("context.")]

    @cached_property
    def stored_context_sent(self) -> set[str]:
        """Returns which of `user_profile` and `task_history` the bindings read, since each costs a query."""
        return {source.split(".")[1] for source in self.context_sent} & {"user_profile", "task_history"}

    @property
    def fallback_skill(self) -> str | None:
        return self.fallback_strategy["skill"] if isinstance(self.fallback_strategy, dict) else None


def is_harmless(side_effect: str) -> bool:
    return side_effect in ("none", "writes_cache") or side_effect.startswith("reads_")


def digest_of(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class Manifest:
    def __init__(
        self, document: dict[str, Any], inherited: dict[str, Any] | None = None, *, is_imported: bool = False
    ) -> None:
        """`inherited` holds the footprint, the retention and the default ranges of the skills that this calls."""
        self.document, self._inherited = document, inherited or {}
        self.name: str = document["name"]
        self.version: str = document["version"]
        self.title: str = document.get("title", self.name)
        self.description: str = document["description"]
        self.intent: str = document.get("intent", self.description)
        self.tier: str = document.get("tier", DEFAULT_TIER)
        self.category: str = document.get("category", "")
        self.tags: list[str] = document.get("tags", [])
        self.security_requirements: list[dict[str, Any]] = document.get("security_requirements", [])
        contract, response = document["contract"], document.get("response", {})
        self.output_schema = Schema(contract["output_schema"]) if "output_schema" in contract else None
        self.examples: list[dict[str, Any]] = contract.get("examples", [])
        self.guarantees = [Guarantee(**each) for each in contract.get("guarantees", ())]
        defaults: dict[str, Any] = {"on_invalid_output": "pass", "send_defaults": False} if is_imported else {}
        if document["execution"].get("tool_digest"):
            # An imported tool that timed out is probably slow, and would only run as long again.
            defaults["retry_on"] = [code for code in _DEFAULT_RETRY_ON if code != "TIMEOUT"]
        self.execution = Execution(**defaults | document["execution"])
        self.kind = self.execution.kind
        ranges = self._inherited.get("ranges", {})
        # The default ranges that another installation had fixed, if the version came from there in a catalog.
        self.carried_ranges: dict[str, str] = self._inherited.get("carried_ranges", {})
        self.steps = read_steps(self.execution.steps, ranges) if self.execution.method == "workflow" else []
        self.dependencies = with_default_ranges(document.get("dependencies", []), self.execution.steps, ranges)
        given = contract["input_schema"]
        self.input_schema = InputSchema(given, is_open=forwards_whole_input(self.steps, self.execution.output, given))
        self.input_schema.formats = LOOSE_FORMATS if is_imported else None
        self.calls_others = self.execution.method in ("workflow", "python") and bool(self.dependencies)
        if inherited:
            own = self.execution.side_effects or ([] if self.steps else [UNDECLARED])
            effects = [effect for effect in dict.fromkeys([*own, *inherited["side_effects"]]) if effect != "none"]
            self.execution = replace(self.execution, side_effects=effects or ["none"])
        self.success_template: dict[str, Any] = response.get("success_template", {})
        self.error_template: dict[str, Any] = response.get("error_template", {})
        self.max_chars: int | None = response.get("max_chars")
        # These two are CEL expressions, or empty.
        self.error_when: str = response.get("error_when", "")
        self.error_status: str = str(response.get("error_status", ""))

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    @cached_property
    def digest(self) -> str:
        return digest_of(self.document)

    @cached_property
    def text_for_models(self) -> str:
        text = self.description if self.intent in self.description else f"{self.intent}\n\n{self.description}"
        return f"This is a mock: it does nothing, and its results are made up.\n\n{text}" if self.is_mock else text

    @property
    def is_package(self) -> bool:
        return self.kind is SkillKind.PACKAGE

    @cached_property
    def files(self) -> dict[str, PackageFile]:
        """Returns a package's files by their paths. No author can write the key `package` in a manifest."""
        return {each["path"]: PackageFile(**each) for each in self.document.get("package", {}).get("files", ())}

    @property
    def frontmatter(self) -> dict[str, Any]:
        return self.document.get("package", {}).get("frontmatter", {})

    @property
    def is_mock(self) -> bool:
        return self.execution.method == "mock"

    def _requirement_values(self, known: str) -> list[str]:
        """Returns a requirement's values. Registration refuses a misspelt key, but in a stored manifest it counts."""
        pairs = (pair for requirement in self.security_requirements for pair in requirement.items())
        return [value for key, value in pairs if isinstance(value, str) and intended_requirement(key) == known]

    @cached_property
    def consents(self) -> list[str]:
        return list(dict.fromkeys([*self._requirement_values(USER_CONSENT), *self._inherited.get("consents", ())]))

    @cached_property
    def connections(self) -> dict[str, list[str]]:
        """Returns the scopes that it needs at each provider, with those of the skills that it calls."""
        own = {self.execution.provider: self.execution.auth.get("scopes", [])} if self.execution.provider else {}
        return own or self._inherited.get("connections", {})

    @cached_property
    def consents_with_connections(self) -> list[str]:
        """Returns the consents that an agent needs if it is not the user's own."""
        return list(dict.fromkeys([*self.consents, *(CONNECTION_SCOPE + name for name in self.connections)]))

    @cached_property
    def retention_seconds(self) -> int:
        written = filter(DURATION.fullmatch, self._requirement_values(DATA_RETENTION))
        durations = [*map(parse_duration, written), self._inherited.get("retention_seconds")]
        return min((seconds for seconds in durations if seconds is not None), default=parse_duration(DEFAULT_RETENTION))

    @property
    def probe(self) -> Literal["health_check", "example"] | None:
        """Returns how an open breaker can test the upstream without a real call, or None if it cannot."""
        if self.execution.health_check and self.execution.speaks_http:
            return "health_check"
        needs_a_caller = self.calls_others or self.execution.provider
        return "example" if self.execution.read_only and self.examples and not needs_a_caller else None

    def as_sent(self, given: Any) -> Any:
        """Returns a valid input with its defaults, unless the manifest leaves those to the upstream."""
        return with_defaults(self.input_schema, given) if self.execution.send_defaults else given

    def as_in_effect(self, sent: Any) -> Any:
        """Adds the defaults that the upstream applies. Rules read this, or leaving an input out would escape them."""
        filled = sent if self.execution.send_defaults else with_defaults(self.input_schema, sent)
        return with_defaults(self.input_schema, filled, "x-default")

    def example_input(self) -> Any:
        if self.is_package:
            return {"paths": ["SKILL.md"]}
        return self.examples[0]["input"] if self.examples else sample(self.input_schema)

    def example_output(self, given: Any) -> Any:
        """Returns the output of the example with this input, else of the first example, else a sample of the schema."""
        examples = [example for example in self.examples if "output" in example]
        for example in examples:
            if is_same_json(self.as_sent(example["input"]), given):
                return example["output"]
        return examples[0]["output"] if examples else self._sample_output

    @cached_property
    def _sample_output(self) -> Any:
        return sample(self.output_schema) if self.output_schema else {}
