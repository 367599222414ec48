"""What is wrong with one skill, for the top of its pages."""

from dataclasses import dataclass, replace
from datetime import datetime

from skills_app.calls.runtime import current_snapshot
from skills_app.inbox.failures import Cause, FailingVersion, causes_before_rollback, failing_versions
from skills_app.inbox.items import open_rollbacks
from skills_app.models import Skill, Version
from skills_app.registry.breakage import broken_versions


@dataclass(frozen=True)
class Trouble:
    skill: Skill
    # The number of each broken version, and the cause.
    broken: list[tuple[str, str]]
    failing: list[FailingVersion]
    rollback: Version | None

    @property
    def rollback_causes(self) -> list[Cause]:
        return causes_before_rollback(self.rollback) if self.rollback else []

    def of_version(self, version: Version) -> "Trouble":
        return replace(
            self,
            broken=[(number, why) for number, why in self.broken if number == version.number],
            failing=[each for each in self.failing if each.number == version.number],
            rollback=self.rollback if self.rollback == version else None,
        )


def trouble_of(skill: Skill, now: datetime) -> Trouble:
    return Trouble(
        skill,
        broken_versions(current_snapshot(), skill.name),
        failing_versions([skill.name], now),
        open_rollbacks(now).filter(skill=skill).first(),
    )
