"""Whether a skill's destination and variables are set up where its calls run.

With Redis, that is in the workers of the destination's queue, and this process need not have the variables.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from policies.destinations import CALLS_QUEUE, origin_in
from policies.models import Destination
from skills_app.calls.queue.routing import execution_needs
from skills_app.errors import Code, SkillwardError
from skills_app.infra.variables import variables_token
from skills_app.manifests.manifest import Execution
from skills_app.messages import joined
from skills_app.models import Process
from skills_app.processes.problems import ProcessProblem, missing_variables
from skills_app.processes.reports import recent_workers, unset_variables
from skills_app.processes.status import Workers
from skills_app.runners.targets import (
    DestinationAccess,
    Destinations,
    is_set,
    possible_destinations,
    required_variables,
    resolve_execution,
)


@dataclass(frozen=True)
class Setup:
    # The origins that the skill reaches. It is empty if there is an error.
    origins: tuple[str, ...] = ()
    # Why no worker can run the skill.
    error: SkillwardError | None = None
    # Which variables some of the workers lack, while others have them all.
    warning: SkillwardError | None = None


def setup_of(
    execution: Execution, destinations: Destinations, workers: Workers | None, *, with_health_check: bool = False
) -> Setup:
    if not execution.has_destination:
        return Setup()
    parts = [execution]
    if with_health_check and execution.health_check:
        parts.append(Execution("http_get", execution.health_check))
    try:
        if workers is None:
            access = DestinationAccess(destinations)
            found = [target.destination for each in parts for target in resolve_execution(each, access) if target]
        else:
            found = [destination for each in parts for destination in possible_destinations(each, destinations)]
    except SkillwardError as error:
        return Setup(error=error)
    origins = tuple(dict.fromkeys(destination.origin for destination in found))
    if execution.provider and (token_url := destinations.providers[execution.provider].client.token_url):
        origins = tuple(dict.fromkeys([*origins, origin_in(token_url)]))
    if workers is None:
        return Setup(origins)
    names = {name for each in parts for name in required_variables(each, found[0])}
    serving = workers.serving(execution_needs(execution, destinations).queue)
    lacking = [(worker, unset) for worker in serving if (unset := unset_variables(worker, names))]
    if not (problems := variable_problems(lacking)):
        return Setup(origins)
    missing = SkillwardError(Code.NOT_CONFIGURED, joined(each.message for each in problems), problems[0].fix)
    return Setup(error=missing) if len(lacking) == len(serving) else Setup(origins, warning=missing)


def variable_problems(lacking: Iterable[tuple[Process, list[str]]]) -> list[ProcessProblem]:
    """Returns one problem for each group of workers that lack the same variables."""
    groups = defaultdict(list)
    for worker, names in lacking:
        groups[tuple(names)].append(worker)
    return [missing_variables(names, workers) for names, workers in groups.items() if names]


def setup_token() -> object:
    """Returns a value that changes when `setup_of` could answer differently for the same destinations."""
    workers = recent_workers()
    rows = workers.available if workers else ()
    return variables_token(), *(
        (row.name, tuple(row.queues), tuple(unset_variables(row, row.variables))) for row in rows
    )


@dataclass(frozen=True)
class VariableState:
    name: str
    # None if no worker of the queue has reported the variable.
    is_set: bool | None
    # The names of the workers that lack it.
    unset_on: tuple[str, ...] = ()


def variable_states(destination: Destination, workers: Workers | None) -> list[VariableState]:
    """Describes the variables that workers must have, which are those that are not the destination's secrets."""
    secrets, queue = {secret.name for secret in destination.secrets.all()}, destination.queue or CALLS_QUEUE
    names = [name for name in destination.env if name not in secrets]
    if workers is None:
        return [VariableState(name, is_set(name)) for name in names]
    states = []
    for name in names:
        reporting = [worker for worker in workers.serving(queue) if name in worker.variables]
        unset_on = tuple(worker.name for worker in reporting if not worker.variables[name])
        states.append(VariableState(name, not unset_on if reporting else None, unset_on))
    return states
