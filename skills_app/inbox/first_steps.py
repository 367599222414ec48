"""Progress through the first steps that the dashboard suggests on a fresh installation."""

from dataclasses import dataclass

from skills_app.access.grants import agents
from skills_app.models import ArchiveFile, Call, Version


@dataclass(frozen=True)
class FirstSteps:
    has_agent: bool
    last_call: Call | None
    # Whether an account has registered a version. The foundation skills have no author, so they do not count.
    has_own_skill: bool

    @property
    def are_done(self) -> bool:
        return bool(self.has_agent and self.has_own_skill and (self.last_call or ArchiveFile.objects.exists()))


def first_steps() -> FirstSteps:
    return FirstSteps(agents().exists(), Call.objects.first(), Version.authors.through.objects.exists())
