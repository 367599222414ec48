"""Consents as plain values, and what several of them come to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class Permit:
    id: str
    user_id: str
    agent_id: int
    scopes: list[str]
    constraints: Any
    expires_at: datetime
    revoked_at: datetime | None

    def state_at(self, now: datetime) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at <= now else "valid"


def missing_scopes(permits: Sequence[Permit], needed: Sequence[str]) -> list[str]:
    return [scope for scope in needed if not any(scope in permit.scopes for permit in permits)]


def those_that_apply(newest_first: Sequence[Permit], needed: Collection[str]) -> list[Permit]:
    """The newest for each scope, or all of them for a skill that needs none."""
    chosen = [next((permit for permit in newest_first if scope in permit.scopes), None) for scope in needed]
    return [permit for permit in newest_first if not needed or permit in chosen]


def consent_facts(permits: Sequence[Permit]) -> dict[str, Any] | None:
    """What rules see. A constraint on which consents disagree is left out, so that a rule that reads it denies."""
    if not permits:
        return None
    return {
        "id": permits[0].id,
        "scopes": sorted({scope for permit in permits for scope in permit.scopes}),
        "constraints": permits[0].constraints if len(permits) == 1 else _agreed([p.constraints for p in permits]),
        "expires_at": min(permit.expires_at for permit in permits).isoformat(),
    }


def _agreed(constraints: list[Any]) -> dict[str, Any]:
    objects = [each for each in constraints if isinstance(each, dict)]
    pairs = (pair for each in objects for pair in each.items())
    return {name: value for name, value in pairs if all(other.get(name, value) == value for other in objects)}
