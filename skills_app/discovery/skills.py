"""The skills that an agent can call for a user, each at the version that the user would get."""

from dataclasses import dataclass
from typing import Any

from skills_app.calls.routing import Audience, routed_version
from skills_app.calls.snapshot import Snapshot, VersionEntry
from skills_app.contracts.cards import card

DEFAULT_LIMIT = 200
MAX_LIMIT = 1000


@dataclass(frozen=True)
class Query:
    tags: frozenset[str]
    status: str
    limit: int
    cursor: str


def list_skills(snapshot: Snapshot, audience: Audience, query: Query) -> dict[str, Any]:
    found: list[VersionEntry] = []
    for name in sorted(name for name in snapshot.skills if name > query.cursor):
        skill = snapshot.skills[name]
        version = routed_version(skill, audience) if skill.enabled and skill.is_open_to(audience.caller) else None
        if version is None or query.status not in ("", version.status):
            continue
        if query.tags and query.tags.isdisjoint(version.manifest.tags):
            continue
        if len(found) == query.limit:
            return {"skills": list(map(summary, found)), "next": found[-1].manifest.name}
        found.append(version)
    return {"skills": list(map(summary, found)), "next": None}


def summary(version: VersionEntry) -> dict[str, Any]:
    manifest = version.manifest
    return {
        "name": manifest.name,
        "version": version.number,
        "status": version.status,
        "forced": version.forced,
        "health": "degraded" if version.breaker.is_open else "ok",
        "title": manifest.title,
        "description": manifest.description,
        "tier": manifest.tier,
        "tags": manifest.tags,
        "card": card(manifest),
        "input_schema": manifest.input_schema.root,
        "side_effects": manifest.execution.side_effects,
        "read_only": manifest.execution.read_only,
        "consents": manifest.consents,
    }


def contract(version: VersionEntry) -> dict[str, Any]:
    """Nothing of how the skill runs: no endpoint, variable or timeout."""
    manifest = version.manifest
    return summary(version) | {
        "digest": version.digest,
        "intent": manifest.intent,
        "output_schema": manifest.output_schema.root if manifest.output_schema else None,
        "examples": manifest.examples,
        "idempotent": manifest.execution.repeatable,
    }
