"""Describes in sentences how one version differs from another. Every change to a manifest gets a sentence."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from skills_app.formats.durations import duration_in_words
from skills_app.formats.jsontext import is_same_json
from skills_app.manifests.endpoints import origin_of, variables_in
from skills_app.manifests.manifest import METHODS_WITH_BODY, Execution, Manifest
from skills_app.messages import listed, msg, phrase
from skills_app.schemas.diff import SchemaDiff
from skills_app.schemas.differences import Difference, DifferenceKind, quoted
from skills_app.schemas.schema import Schema

_PRIVILEGE, _OTHER = DifferenceKind.PRIVILEGE, DifferenceKind.OTHER
_KindAndText = tuple[DifferenceKind, str]
_LABELS = {
    "/title": msg("The title"),
    "/description": msg("The description"),
    "/intent": msg("The intent"),
    "/tier": msg("The tier"),
    "/category": msg("The category"),
    "/execution/method": msg("The method"),
    "/execution/endpoint": msg("The endpoint"),
    "/execution/tool": msg("The upstream's tool"),
    "/execution/resource": msg("The resource's URI"),
    "/execution/prompt": msg("The upstream's prompt"),
    "/execution/mime_type": msg("The media type"),
    "/execution/client_requests": msg("What the upstream may ask of a client"),
    "/execution/tool_digest": msg("The digest of the upstream's definition"),
    "/execution/param_headers": msg("The inputs that headers repeat"),
    "/execution/session": msg("The scope of a session"),
    "/execution/reply_format": msg("The format of the reply"),
    "/execution/response_headers": msg("The list of reply headers that callers get"),
    "/execution/on_invalid_output": msg("The handling of a result that does not match its schema"),
    "/execution/mcp_revision": msg("The revision of MCP"),
    "/execution/max_duration_ms": msg("The longest attempt in milliseconds"),
    "/execution/function": msg("The function"),
    "/execution/estimate": msg("The function for estimates"),
    "/execution/memory_mb": msg("The memory cap in MiB"),
    "/execution/statement": msg("The statement"),
    "/execution/parameters": msg("The binding of parameters"),
    "/execution/max_rows": msg("The most rows"),
    "/execution/steps": msg("The list of steps"),
    "/execution/output": msg("The template for the result"),
    "/execution/timeout_ms": msg("The timeout in milliseconds"),
    "/execution/max_retries": msg("The number of retries"),
    "/execution/backoff_factor": msg("The backoff factor"),
    "/execution/retry_on": msg("The list of errors to retry"),
    "/execution/max_concurrency": msg("The most calls at once"),
    "/execution/fallback_strategy": msg("The fallback"),
    "/execution/circuit_breaker": msg("The circuit breaker"),
    "/execution/health_check": msg("The health check"),
    "/execution/request": msg("The placement of inputs in the request"),
    "/response/error_when": msg("The condition for an error in a successful reply"),
    "/response/error_status": msg("The status of an error in a successful reply"),
    "/response/max_chars": msg("The size budget"),
    "/response/success_template": msg("The template for results"),
    "/response/error_template": msg("The template for errors"),
}
_RESPONSE_KEYS = ("error_when", "error_status", "success_template", "error_template", "max_chars")
_CODE_PATHS = tuple(f"/execution/{key}" for key in ("function", "estimate", "statement", "parameters", "steps"))


def diff_manifests(old: Manifest, new: Manifest) -> list[Difference]:
    """Returns the differences, the most serious first."""
    found = [
        *SchemaDiff(old.input_schema, new.input_schema, is_input=True).differences(),
        *SchemaDiff(old.output_schema or Schema({}), new.output_schema or Schema({}), is_input=False).differences(),
        *_guarantee_changes(old, new),
        *_access_changes(old.execution, new.execution),
        *_connection_changes(old, new),
        *_effect_changes(old.execution, new.execution),
        *_requirement_changes(old, new),
        *_other_changes(old, new),
    ]
    return sorted(found, key=lambda difference: list(DifferenceKind).index(difference.kind))


def member_changes(
    path: str, old: Iterable[str], new: Iterable[str], added: _KindAndText, dropped: _KindAndText
) -> Iterator[Difference]:
    old, new = dict.fromkeys(old), dict.fromkeys(new)
    for (kind, template), these, others in ((added, new, old), (dropped, old, new)):
        yield from (Difference(path, kind, msg(template, name=name)) for name in these if name not in others)


def _guarantee_changes(old: Manifest, new: Manifest) -> Iterator[Difference]:
    path, breaking = "/guarantees", DifferenceKind.BREAKING
    before, after = ({each.name: each for each in manifest.guarantees} for manifest in (old, new))
    yield from member_changes(
        path,
        *(before, after),
        added=(_OTHER, phrase("It has a new guarantee: {name}.")),
        dropped=(breaking, phrase("It no longer has the guarantee {name}.")),
    )
    for name in filter(before.__contains__, after):
        was, now = before[name], after[name]
        if was.holds.strip() != now.holds.strip():
            facts = {"name": name, "old": quoted(was.holds), "new": quoted(now.holds)}
            yield Difference(path, breaking, msg("The guarantee {name} was {old}, and is now {new}.", **facts))
        elif was != now:
            yield Difference(path, _OTHER, msg("The guarantee {name} is worded differently.", name=name))


def _urls(execution: Execution) -> list[str]:
    return list(filter(None, (execution.endpoint, execution.auth.get("token_url"), execution.health_check)))


def _variables(execution: Execution) -> list[str]:
    in_urls = (name for url in _urls(execution) for name in variables_in(url))
    return [*in_urls, *execution.auth_variables, *execution.env, *execution.optional_env]


def _access_changes(old: Execution, new: Execution) -> Iterator[Difference]:
    yield from member_changes(
        "/execution/endpoint",
        *(map(origin_of, _urls(old)), map(origin_of, _urls(new))),
        added=(_PRIVILEGE, phrase("It reaches a new destination: {name}.")),
        dropped=(_OTHER, phrase("It no longer reaches {name}.")),
    )
    yield from member_changes(
        "/execution/auth",
        *(_variables(old), _variables(new)),
        added=(_PRIVILEGE, phrase("It reads a new variable or credential: {name}.")),
        dropped=(_OTHER, phrase("It no longer reads {name}.")),
    )
    yield from member_changes(
        "/execution/request",
        *(old.context_sent, new.context_sent),
        added=(_PRIVILEGE, phrase("It now sends {name} to the upstream.")),
        dropped=(_OTHER, phrase("It no longer sends {name} to the upstream.")),
    )
    before, after = _way_of_signing_in(old), _way_of_signing_in(new)
    if after and after != before:
        how = ", ".join(f"{key} {quoted(value)}" for key, value in after.items() if before.get(key) != value)
        text = msg("It signs in differently: {how}.", how=how or quoted(after))
        yield Difference("/execution/auth", _PRIVILEGE, text)
    elif old.auth and not new.auth:
        yield Difference("/execution/auth", _OTHER, msg("It no longer signs in to the upstream."))


def _way_of_signing_in(execution: Execution) -> dict[str, Any]:
    """Leaves out what `_connection_changes` describes."""
    described = ("provider", "scopes") if execution.provider else ()
    return {key: value for key, value in execution.auth.items() if key not in described}


def _connection_changes(old: Manifest, new: Manifest) -> Iterator[Difference]:
    path = "/execution/auth"
    yield from member_changes(
        path,
        *(old.connections, new.connections),
        added=(_PRIVILEGE, phrase("It now acts with each user's own account at {name}.")),
        # The upstream may no longer limit each call to what its user may do.
        dropped=(_PRIVILEGE, phrase("It no longer acts with each user's own account at {name}.")),
    )
    for provider, scopes in new.connections.items():
        earlier = old.connections.get(provider, [])
        if added := [scope for scope in scopes if scope not in earlier]:
            text = msg("It asks users for more at {provider}: {scopes}.", provider=provider, scopes=listed(added))
            yield Difference(path, _PRIVILEGE, text)
        if dropped := [scope for scope in earlier if scope not in scopes]:
            text = msg("It no longer needs {scopes} at {provider}.", provider=provider, scopes=listed(dropped))
            yield Difference(path, _OTHER, text)


def _effects(execution: Execution) -> list[str]:
    return [effect for effect in execution.side_effects if effect != "none"]


def _effect_changes(old: Execution, new: Execution) -> Iterator[Difference]:
    path = "/execution/side_effects"
    yield from member_changes(
        path,
        *(_effects(old), _effects(new)),
        added=(_PRIVILEGE, phrase("It has a new side effect: {name}.")),
        dropped=(_OTHER, phrase("It no longer declares the side effect {name}.")),
    )
    if new.read_only and not old.read_only:
        yield Difference(path, _PRIVILEGE, msg("It now claims to be read-only, so a call may be sent twice."))
    elif old.read_only and not new.read_only:
        yield Difference(path, _PRIVILEGE, msg("It was read-only, and now writes."))
    if new.idempotent and not old.idempotent:
        text = msg("It now claims to be idempotent, so a call may be sent twice.")
        yield Difference("/execution/idempotent", _PRIVILEGE, text)
    elif old.idempotent and not new.idempotent:
        yield Difference("/execution/idempotent", _OTHER, msg("It no longer claims to be idempotent."))


def _declared(manifest: Manifest) -> list[str]:
    pairs = (pair for requirement in manifest.security_requirements for pair in requirement.items())
    return [f"{key}: {quoted(value)}" for key, value in pairs if key not in ("user_consent", "data_retention")]


def _dependencies(manifest: Manifest) -> list[str]:
    return [
        f"{needed['name']} {needed.get('version', '*')}{'' if needed.get('required', True) else ' (optional)'}"
        for needed in manifest.dependencies
    ]


def _requirement_changes(old: Manifest, new: Manifest) -> Iterator[Difference]:
    path = "/security_requirements"
    yield from member_changes(
        path,
        *(old.consents, new.consents),
        added=(_OTHER, phrase("It now needs the user's consent to {name}.")),
        dropped=(_PRIVILEGE, phrase("It no longer needs the user's consent to {name}.")),
    )
    if old.retention_seconds != new.retention_seconds:
        kind = _PRIVILEGE if new.retention_seconds > old.retention_seconds else _OTHER
        durations = {"old": duration_in_words(old.retention_seconds), "new": duration_in_words(new.retention_seconds)}
        yield Difference(path, kind, msg("Inputs and outputs are kept for {new} instead of {old}.", **durations))
    yield from member_changes(
        path,
        *(_declared(old), _declared(new)),
        added=(_OTHER, phrase("It now declares {name}.")),
        dropped=(_PRIVILEGE, phrase("It no longer declares {name}.")),
    )
    yield from member_changes(
        "/tags",
        *(old.tags, new.tags),
        added=(_OTHER, phrase("It gains the tag {name}.")),
        dropped=(_PRIVILEGE, phrase("It loses the tag {name}, and with it whatever is set for that tag.")),
    )
    yield from member_changes(
        "/dependencies",
        *(_dependencies(old), _dependencies(new)),
        added=(_OTHER, phrase("It now depends on {name}.")),
        dropped=(_OTHER, phrase("It no longer depends on {name}.")),
    )


def _plain_values(manifest: Manifest) -> dict[str, Any]:
    compared_elsewhere = ("auth", "side_effects", "idempotent", "send_defaults")
    return {
        **{f"/{key}": getattr(manifest, key) for key in ("title", "description", "tier", "category")},
        "/intent": manifest.document.get("intent"),
        **{f"/execution/{k}": v for k, v in asdict(manifest.execution).items() if k not in compared_elsewhere},
        **{f"/response/{key}": getattr(manifest, key) for key in _RESPONSE_KEYS},
    }


def _other_changes(old: Manifest, new: Manifest) -> Iterator[Difference]:
    def describe(value: Any) -> str:
        return msg("not set") if value in (None, "", {}, []) else quoted(value)

    before = _plain_values(old)
    for path, value in _plain_values(new).items():
        if not is_same_json(value, before[path]):
            facts = {"label": _LABELS.get(path, path), "old": describe(before[path]), "new": describe(value)}
            new_skill = path == "/execution/fallback_strategy" and new.execution.fallback_skill
            is_shared = path == "/execution/session" and value == "shared"
            is_a_list = path in ("/execution/response_headers", "/execution/client_requests")
            shows_more = is_a_list and not set(value) <= set(before[path])
            may_write = path == "/execution/method" and value in (*METHODS_WITH_BODY, "http_delete")
            does_more = new_skill or is_shared or shows_more or may_write
            kind = _PRIVILEGE if does_more or (value and path in _CODE_PATHS) else _OTHER
            if path == "/execution/resource":  # Clients hold the URI.
                kind = DifferenceKind.BREAKING
            yield Difference(path, kind, msg("{label} was {old}, and is now {new}.", **facts))
    if old.execution.send_defaults != new.execution.send_defaults and "default" in new.input_schema.keywords:
        sent, described = msg("It now sends its inputs' defaults."), msg("It no longer sends its inputs' defaults.")
        yield Difference("/execution/send_defaults", _OTHER, sent if new.execution.send_defaults else described)
    if not is_same_json(old.examples, new.examples):
        yield Difference("/examples", _OTHER, msg("The examples are different."))
