"""What a job on an import is made of, and what it has done so far."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from policies.models import Account
from skills_app.changes.transaction import Change
from skills_app.errors import SkillwardError
from skills_app.models import AlertKind, Import, ImportJob


class JobTarget(NamedTuple):
    """One of the items or versions that a job is for."""

    id: int
    # An item's name, or a version's name@number.
    label: str
    # A version's digest when it was chosen.
    digest: str = ""


Refusals = dict[JobTarget, SkillwardError]


class JobHandler:
    """Does the work of one kind of job. A subclass's constructor takes the job's arguments."""

    # The fewest targets in a transaction. A handler that writes in bulk can afford more.
    min_chunk = 5

    def check(self, actor: Account, batch: Import) -> None:
        """Raises if the whole job is refused. It runs again before each chunk, so losing a role stops the job."""
        raise NotImplementedError

    def prepare(self, actor: Account, batch: Import, targets: list[JobTarget]) -> Iterator[tuple[JobTarget, Any]]:
        """Does what needs no transaction, and yields each target in order, with what `write` needs for it."""
        return ((target, None) for target in targets)

    def write(self, current: Change, batch: Import, chunk: dict[JobTarget, Any]) -> Refusals:
        raise NotImplementedError

    def alert(self, **facts: Any) -> tuple[AlertKind, str] | None:
        """Returns the kind and title of the job's one alert. `facts` has the actor's `name`, `count` and `source`."""
        return None

    def follow_up(self, actor: Account, done: list[JobTarget]) -> None:
        """Runs after a chunk's transaction."""


@dataclass
class JobResult:
    """The labels of a job's targets, by what has become of them."""

    done: list[str] = field(default_factory=list)
    refused: dict[str, SkillwardError] = field(default_factory=dict)
    remaining: list[str] = field(default_factory=list)


def refusals_of(job: ImportJob) -> dict[str, SkillwardError]:
    return {label: SkillwardError.from_body(body) for label, body in job.refusals.values_list("label", "error")}


def result_of(job: ImportJob, refused: dict[str, SkillwardError]) -> JobResult:
    labels = [label for _, label, _ in job.targets]
    done = [label for label in labels[: job.processed] if label not in refused]
    return JobResult(done, refused, labels[job.processed :])
