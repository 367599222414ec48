"""Everything that a version can reach through its steps, dependencies and fallbacks, for its reviewers."""

from dataclasses import dataclass

from skills_app.messages import msg
from skills_app.models import Version
from skills_app.registry.dependencies import dependencies_of, reachable_versions
from skills_app.registry.readiness import origins_reached


@dataclass(frozen=True)
class Reached:
    name: str
    # None if no version in the range is in use.
    version: Version | None
    # How it is reached, such as "a step of flow@1.0.0".
    how: str
    origins: list[str]

    @property
    def credentials(self) -> list[str]:
        execution = self.version.manifest.execution if self.version else None
        return [*execution.auth_variables, *execution.env, *execution.optional_env] if execution else []


def reach_of(version: Version) -> list[Reached]:
    """Returns each version once, the nearest first."""
    found: dict[str, Reached] = {}
    callers = [version]
    for caller in callers:
        manifest = caller.manifest
        is_called = (
            msg("a step of {caller}", caller=caller) if manifest.steps else msg("called by {caller}", caller=caller)
        )
        called = [(each.name, each.range, is_called) for each in dependencies_of(caller) if manifest.calls_others]
        if name := manifest.execution.fallback_skill:
            called.append((name, "*", msg("the fallback of {caller}", caller=caller)))
        for name, wanted, how in called:
            versions = reachable_versions(name, wanted)
            if not versions:
                found.setdefault(name, Reached(name, None, how, []))
            for other in versions:
                if other != version and str(other) not in found:
                    found[str(other)] = Reached(name, other, how, origins_reached(other))
                    callers.append(other)
    return list(found.values())
