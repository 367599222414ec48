"""Consents as plain values, and how several consents combine."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class ConsentEntry:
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


def missing_scopes(consents: Sequence[ConsentEntry], needed: Sequence[str]) -> list[str]:
    return [scope for scope in needed if not any(scope in consent.scopes for consent in consents)]


def applicable_consents(newest_first: Sequence[ConsentEntry], needed: Collection[str]) -> list[ConsentEntry]:
    """Returns the newest consent for each needed scope, or every consent if the skill needs no scope."""
    chosen = [next((consent for consent in newest_first if scope in consent.scopes), None) for scope in needed]
    return [consent for consent in newest_first if not needed or consent in chosen]


def consent_facts(consents: Sequence[ConsentEntry]) -> dict[str, Any] | None:
    """Returns `consent` as rules see it. A constraint with conflicting values is dropped, so rules reading it deny."""
    if not consents:
        return None
    constraints = [consent.constraints for consent in consents]
    return {
        "id": consents[0].id,
        "scopes": sorted({scope for consent in consents for scope in consent.scopes}),
        "constraints": constraints[0] if len(constraints) == 1 else _merge_agreeing(constraints),
        "expires_at": min(consent.expires_at for consent in consents).isoformat(),
    }


def _merge_agreeing(constraints: list[Any]) -> dict[str, Any]:
    objects = [each for each in constraints if isinstance(each, dict)]
    pairs = (pair for each in objects for pair in each.items())
    return {name: value for name, value in pairs if all(other.get(name, value) == value for other in objects)}
