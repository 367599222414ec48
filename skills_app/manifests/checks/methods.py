"""Checks that each key of `execution` suits the method, and checks an SQL skill's statement."""

from collections.abc import Iterator

from skills_app.manifests.bindings import bindable_sources, is_bindable
from skills_app.manifests.checks.http import http_response_keys
from skills_app.manifests.documents import Document
from skills_app.manifests.exact_inputs import may_become_null
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.sql_statements import READING_VERBS, SQL_DATABASE, WRITING_VERBS, read_statement
from skills_app.messages import msg

_UPSTREAM_KEYS = (
    *("endpoint", "auth", "request", "health_check", "reply_format", "response_headers", "send_defaults"),
    *("tool", "resource", "prompt", "tool_digest", "param_headers", "session", "mcp_revision", "max_duration_ms"),
    *("client_requests", "mime_type"),
)
# For each method: its required keys, and its optional keys.
_METHOD_KEYS = {
    "python": (("function",), ("estimate", "env", "optional_env", "memory_mb", "session")),
    "sql": (("endpoint", "statement"), ("parameters", "max_rows")),
    "workflow": (("steps",), ("output",)),
}
_SPECIFIC_KEYS = {*_UPSTREAM_KEYS, *(key for needed, optional in _METHOD_KEYS.values() for key in (*needed, *optional))}
_PER_STEP_KEYS = ("timeout_ms", "max_retries", "backoff_factor", "retry_on", "idempotent", "circuit_breaker")
_EXAMPLES = {
    "function": 'function: "package.module:name"',
    "endpoint": "endpoint: sql:orders",
    "statement": "statement: SELECT state FROM orders WHERE id = :id",
    "steps": "steps: [{skill_id: NAME, input: {}}]",
}


def check_method(source: Document, manifest: Manifest) -> Iterator[Finding]:
    method, written = manifest.execution.method, manifest.document["execution"]
    if source.value.get("kind", manifest.kind) != manifest.kind:
        cause = msg("kind does not agree with execution, which describes a {kind}.", kind=msg(manifest.kind.value))
        fix = msg("A resource has execution.resource, and a prompt has execution.prompt. Register a package's folder.")
        yield source.finding("bad_value", ("kind",), cause, fix)
    if method == "mock":
        return  # A mock may keep the keys of the real method that will replace it.
    needed, optional = _METHOD_KEYS.get(method, ((), _UPSTREAM_KEYS))
    of_other_methods = _SPECIFIC_KEYS - {*needed, *optional}
    unused: list[tuple[str, ...]] = [("execution", key) for key in written if key in of_other_methods]
    unused += http_response_keys(manifest) if method in _METHOD_KEYS else []
    for path in unused:
        cause = msg("{key} has no use with the method {method}.", key=".".join(path), method=method)
        yield source.finding("unknown_key", path, cause, msg("Remove it."))
    if missing := [key for key in needed if key not in written]:
        for key in missing:
            cause, fix = msg("execution.{key} is missing.", key=key), msg("Add it, as in {it}", it=_EXAMPLES[key])
            yield source.finding("missing_key", ("execution", key), cause, fix)
    elif method == "sql":
        yield from _check_sql(source.at("execution"), manifest)
    elif method == "workflow":
        for key in filter(written.__contains__, _PER_STEP_KEYS):
            cause = msg("{key} has no effect on a workflow: each step has its own.", key=key)
            yield source.finding("no_effect", ("execution", key), cause, msg("Remove it."), Severity.ADVICE)


def _check_sql(at: Document, manifest: Manifest) -> Iterator[Finding]:
    execution = manifest.execution
    statement, sources = read_statement(execution.statement), bindable_sources(manifest.input_schema)

    def bad(cause: str, fix: str, severity: Severity = Severity.ERROR) -> Finding:
        return at.finding("bad_statement", ("statement",), cause, fix, severity)

    if not SQL_DATABASE.fullmatch(execution.endpoint):
        fix = msg("Write sql:NAME. The destination of that name lists the variable that holds its URL.")
        yield at.finding("bad_endpoint", ("endpoint",), msg("The endpoint does not name a database."), fix)
    if not statement.is_single:
        yield bad(msg("There is more than one statement."), msg("Keep one, or make each a step of a workflow."))
    if statement.verb not in (verbs := (*READING_VERBS, *WRITING_VERBS)):
        yield bad(msg("The statement has no verb that a skill may use."), msg("Begin with {v}.", v=", ".join(verbs)))
    elif statement.verb in WRITING_VERBS and execution.read_only:
        cause = msg("The skill is read-only, so the database will refuse its {verb}.", verb=statement.verb)
        yield bad(cause, msg("Declare side_effects: [writes_database]."), Severity.BLOCKER)
    if statement.has_other_placeholders:
        fix = msg("Write each parameter as :name, with no quotes around it.")
        yield bad(msg("The statement has a placeholder of another style."), fix)
    for name in sorted(statement.quoted_names - {*statement.parameters, *execution.parameters}):
        if f"input.{name}" in sources:
            fix = msg("Leave the quotes out. To join it to text, write '%' || :{name} || '%'.", name=name)
            yield bad(msg(":{name} is inside quotes, where it is only text.", name=name), fix)
    for name in statement.parameters:
        bound = execution.parameters.get(name, f"input.{name}")
        if isinstance(bound, str) and not is_bindable(bound, sources):
            cause = msg(":{name} is {bound}, which is not a declared input or a context field.", name=name, bound=bound)
            fix = msg("Declare it, or bind it under parameters to one of: {them}.", them=", ".join(sorted(sources)))
            yield bad(cause, fix)
        elif not execution.read_only and may_become_null(manifest.input_schema, bound):
            cause = msg(":{name} is an optional input, so a call that leaves it out would write with NULL.", name=name)
            fix = msg("Make it required, or give it a default. If NULL is meant, write default: null.")
            yield bad(cause, fix, Severity.BLOCKER)
    for name in execution.parameters:
        if name not in statement.parameters:
            cause = msg("The statement has no :{name} outside quotes.", name=name)
            yield at.finding("bad_binding", ("parameters", name), cause, msg("Add it there, or remove it here."))
