"""The side effects and consents of a skill, in a form that can be stored at review and compared later."""

from dataclasses import dataclass

from skills_app.manifests.manifest import UNDECLARED, Manifest
from skills_app.messages import msg


@dataclass(frozen=True)
class Footprint:
    side_effects: frozenset[str] = frozenset()
    consents: frozenset[str] = frozenset()

    @classmethod
    def of(cls, manifest: Manifest) -> "Footprint":
        execution = manifest.execution
        effects = execution.side_effects or ([] if execution.method == "mock" else [UNDECLARED])
        return cls(frozenset(effects) - {"none"}, frozenset(manifest.consents))

    @classmethod
    def from_stored(cls, stored: dict[str, list[str]]) -> "Footprint":
        return cls(frozenset(stored["side_effects"]), frozenset(stored["consents"]))

    def as_stored(self) -> dict[str, list[str]]:
        return {"side_effects": sorted(self.side_effects), "consents": sorted(self.consents)}

    def __or__(self, other: "Footprint") -> "Footprint":
        return Footprint(self.side_effects | other.side_effects, self.consents | other.consents)

    def beyond(self, allowed: "Footprint") -> list[str]:
        """Describes each side effect and consent that this footprint has and `allowed` does not."""
        return [
            *(msg("the side effect {name}", name=name) for name in sorted(self.side_effects - allowed.side_effects)),
            *(msg("the consent {name}", name=name) for name in sorted(self.consents - allowed.consents)),
        ]
