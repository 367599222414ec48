"""The side effects, consents and connections of a skill, in a form that can be stored at review and compared later."""

from dataclasses import dataclass
from typing import Any

from skills_app.manifests.manifest import UNDECLARED, Manifest
from skills_app.messages import msg


@dataclass(frozen=True)
class Footprint:
    side_effects: frozenset[str] = frozenset()
    consents: frozenset[str] = frozenset()
    # Pairs of a provider and a scope. Each provider also has a pair with an empty scope.
    connections: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def of(cls, manifest: Manifest) -> "Footprint":
        execution = manifest.execution
        effects = execution.side_effects or ([] if execution.method == "mock" else [UNDECLARED])
        return cls(frozenset(effects) - {"none"}, frozenset(manifest.consents), _as_pairs(manifest.connections))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Footprint":
        connections = _as_pairs(stored.get("connections", {}))
        return cls(frozenset(stored["side_effects"]), frozenset(stored["consents"]), connections)

    def as_stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"side_effects": sorted(self.side_effects), "consents": sorted(self.consents)}
        for provider, scope in sorted(self.connections):
            stored.setdefault("connections", {}).setdefault(provider, []).extend(filter(None, [scope]))
        return stored

    def __or__(self, other: "Footprint") -> "Footprint":
        connections = self.connections | other.connections
        return Footprint(self.side_effects | other.side_effects, self.consents | other.consents, connections)

    def beyond(self, allowed: "Footprint") -> list[str]:
        """Describes each thing that this footprint has and `allowed` does not."""
        return [
            *(msg("the side effect {name}", name=name) for name in sorted(self.side_effects - allowed.side_effects)),
            *(msg("the consent {name}", name=name) for name in sorted(self.consents - allowed.consents)),
            *(_in_words(*pair) for pair in sorted(self.connections - allowed.connections)),
        ]


def _as_pairs(connections: dict[str, list[str]]) -> frozenset[tuple[str, str]]:
    return frozenset((provider, scope) for provider, scopes in connections.items() for scope in ("", *scopes))


def _in_words(provider: str, scope: str) -> str:
    if scope:
        return msg("the scope {scope} at {provider}", scope=scope, provider=provider)
    return msg("the use of each user's own account at {provider}", provider=provider)
