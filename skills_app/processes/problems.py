"""What can be wrong with the processes, in the words that pages, alerts and readiness checks share."""

from collections.abc import Collection
from dataclasses import dataclass

from policies.destinations import JOBS_QUEUE
from skills_app.messages import joined, listed, msg
from skills_app.models import Process

ONE_PROCESS = msg("Without Redis, the one process runs every queue.")
SET_VARIABLES_THERE = msg("An operator must set them there, in the environment or in the file env in SKILLWARD_HOME.")
_MAX_NAMES = 5


@dataclass(frozen=True)
class ProcessProblem:
    code: str
    message: str
    fix: str

    @property
    def text(self) -> str:
        return joined((self.message, self.fix))


def unserved_queue(queue: str) -> ProcessProblem:
    fix = msg("Start one: {command}", command=f"celery -A governance worker -Q {queue}")
    return ProcessProblem("unserved_queue", msg("No worker serves the queue {queue}.", queue=queue), fix)


def no_ticks(*, is_jobs_queue_served: bool) -> ProcessProblem:
    if not is_jobs_queue_served:
        cause = msg("No worker serves the queue jobs, so another worker is running the scheduled jobs.")
        return ProcessProblem("no_ticks", cause, unserved_queue(JOBS_QUEUE).fix)
    cause = msg("No scheduler is sending jobs, so workers are running the scheduled jobs.")
    return ProcessProblem("no_ticks", cause, msg("Start one: {command}", command="celery -A governance beat"))


def missing_variables(names: Collection[str], workers: Collection[Process]) -> ProcessProblem:
    cause = msg("Variables are not set on {workers}: {names}.", workers=_names_of(workers), names=listed(names))
    return ProcessProblem("missing_variables", cause, SET_VARIABLES_THERE)


def redis_problems(processes: Collection[Process]) -> list[ProcessProblem]:
    """The processes that differ are those that do not share the Redis database of the oldest web process."""
    problems, fix = [], msg("Check Redis, and that REDIS_URL is the same for every process.")
    if cut_off := [process for process in processes if process.redis_id == ""]:
        cause = msg("Redis cannot be used by {processes}.", processes=_names_of(cut_off))
        problems.append(ProcessProblem("redis", cause, fix))
    connected = sorted((each for each in processes if each.redis_id), key=lambda row: (not row.is_web, row.started_at))
    if apart := [process for process in connected if process.redis_id != connected[0].redis_id]:
        facts = {"processes": _names_of(apart), "other": connected[0].name}
        cause = msg("The Redis database of {processes} is not that of {other}, so calls do not reach them.", **facts)
        problems.append(ProcessProblem("redis", cause, fix))
    return problems


def skewed_clocks(processes: Collection[Process]) -> ProcessProblem:
    cause = msg("The clock of {processes} differs from the database's.", processes=_names_of(processes))
    return ProcessProblem("clock_skew", cause, msg("Synchronise the hosts' clocks, for example with NTP."))


def mixed_releases(releases: Collection[str]) -> ProcessProblem:
    cause = msg("The processes run different releases: {releases}.", releases=listed(releases))
    return ProcessProblem("mixed_releases", cause, msg("Unless an upgrade is under way, upgrade the older ones."))


def _names_of(processes: Collection[Process]) -> str:
    names = sorted({process.name for process in processes})
    shown, more = listed(names[:_MAX_NAMES]), len(names) - _MAX_NAMES
    return msg("{names} and {count} more", names=shown, count=more) if more > 0 else shown
