"""The files of a catalog besides its manifests. Each is a section: a list of entries of one kind, under one key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from policies.models import ClientAuth, ProviderKind
from skills_app.access.toolsets import MAX_DESCRIPTION_LENGTH, MAX_NAMED_SKILLS, MAX_TAGS
from skills_app.catalog import stored
from skills_app.formats.durations import DURATION
from skills_app.limits import MAX_SIZE_BUDGET
from skills_app.manifests.checks.structure import override_bounds
from skills_app.rules.detectors import MAX_PATTERN_LENGTH
from skills_app.schemas.schema import Node, Schema
from skills_app.stats.gates import MAX_CALLS, MAX_MILLISECONDS


@dataclass(frozen=True, eq=False)
class CatalogSection:
    # The file's name without its suffix, and its one key.
    name: str
    # What a plan calls an entry.
    kind: str
    # The field that identifies an entry.
    key: str
    schema: Schema
    read_stored: Callable[[], stored.Entries]


def _text(limit: int) -> Node:
    return {"type": "string", "maxLength": limit}


def _names(limit: int = 1000) -> Node:
    return {"type": "array", "maxItems": limit, "items": _text(200) | {"minLength": 1}}


def _whole(low: int, high: int, *, or_null: bool = False) -> Node:
    return {"type": ["integer", "null"] if or_null else "integer", "minimum": low, "maximum": high}


def _object(*required: str, **properties: Node) -> Node:
    return {"type": "object", "required": list(required), "additionalProperties": False, "properties": properties}


def _section(
    name: str, kind: str, key: str, read: Callable[[], stored.Entries], /, *required: str, **fields: Any
) -> CatalogSection:
    return CatalogSection(
        name, kind, key, Schema(_object(key, *required, **{key: _text(300) | {"minLength": 1}}, **fields)), read
    )


def _override(name: str, kind: str = "integer") -> Node:
    bounds = override_bounds(name)
    return {"type": kind, "minimum": bounds["min_value"], "maximum": bounds["max_value"]}


_SHARE = {"type": "number", "minimum": 0, "maximum": 1}
_DURATION = {
    "type": "string",
    "pattern": f"^{DURATION.pattern}$(?!\\n)",
    "x-suggestion": "Write a duration such as 2h.",
}

# The rest of a rule is checked when it is saved, as it is in the API.
RULES = CatalogSection(
    "rules",
    "rule",
    "name",
    Schema({"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}),
    stored.rules,
)
DETECTORS = _section("detectors", "detector", "name", stored.detectors, "pattern", pattern=_text(MAX_PATTERN_LENGTH))
DESTINATIONS = _section(
    *("destinations", "destination", "origin", stored.destinations),
    env=_names(),
    max_concurrency=_whole(1, 100_000),
    queue=_text(64),
    ca_certificates={"type": "string"},
)
PROVIDERS = _section(
    *("providers", "provider", "name", stored.providers),
    **{name: _text(2000) if default == "" else _names() for name, default in stored.PROVIDER_DEFAULTS.items()}
    | {"kind": {"enum": ProviderKind.values}, "client_auth": {"enum": ClientAuth.values}},
)
TOOLSETS = _section(
    *("toolsets", "toolset", "name", stored.toolsets),
    description=_text(MAX_DESCRIPTION_LENGTH),
    skills=_names(MAX_NAMED_SKILLS),
    tags=_names(MAX_TAGS),
    read_only={"type": "boolean"},
    max_chars=_whole(1, MAX_SIZE_BUDGET),
)
GRANTS = _section("grants", "grants", "group", stored.grants, **dict.fromkeys(stored.GRANT_LISTS, _names(100_000)))
ROLLOUTS = _section(
    *("rollouts", "rollout", "skill", stored.rollouts),
    staging_ratio=_SHARE,
    testers=_object(users=_names(), agents=_names()),
    shadow=_object(ratio=_SHARE, ignore=_names(), unordered=_names()),
    gate=_object(
        hold=_DURATION,
        min_calls=_whole(0, MAX_CALLS),
        success_rate=_SHARE,
        p95_ms=_whole(1, MAX_MILLISECONDS, or_null=True),
        max_differing=_SHARE | {"type": ["number", "null"]},
    ),
    pause_on_drift={"type": "boolean"},
)
OVERRIDES = _section(
    *("overrides", "overrides", "version", stored.overrides),
    **{name: _override(name) for name in ("timeout_ms", "max_retries", "max_concurrency")},
    backoff_factor=_override("backoff_factor", "number"),
)
# This one is read when a version is registered, and changes no version that exists.
VERSIONS = _section(
    *("versions", "version", "version", stored.versions),
    imported={"type": "boolean"},
    ranges={"type": "object", "additionalProperties": _text(1000) | {"minLength": 1}},
)

# They are applied in this order, after the manifests, and pruned in the reverse. The grants come last, because a
# `release` grant can take a skill away from the owner whose key sets its rollout.
SECTIONS = (DESTINATIONS, PROVIDERS, DETECTORS, RULES, OVERRIDES, ROLLOUTS, TOOLSETS, GRANTS)
ALL_SECTIONS = (*SECTIONS, VERSIONS)
