"""What a worker needs in order to run a version: the queue of its destination, and that destination's variables."""

import contextlib
from dataclasses import dataclass

from django.conf import settings

from policies.destinations import CALLS_QUEUE, DestinationEntry
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.infra.variables import variables_token
from skills_app.manifests.manifest import Execution
from skills_app.runners.targets import Destinations, destination_of, required_variables


@dataclass(frozen=True)
class Needs:
    # Empty for a mock or a workflow, which any worker can run.
    queue: str = ""
    variables: frozenset[str] = frozenset()


def needs_of(snapshot: Snapshot, version: VersionEntry) -> Needs:
    return needs_with_children(snapshot, version)[0]


def needs_with_children(snapshot: Snapshot, version: VersionEntry) -> tuple[Needs, ...]:
    """Returns the version's own needs, and then those of its fallbacks and dependencies, which run in its worker."""
    token, known = variables_token(), snapshot.cache.get(key := (needs_with_children, version.id))
    if known is None or known[0] != token:
        executions = (each.manifest.execution for each in _with_children(snapshot, version))
        known = snapshot.cache[key] = token, tuple(execution_needs(each, snapshot.destinations) for each in executions)
    return known[1]


def _with_children(snapshot: Snapshot, version: VersionEntry) -> list[VersionEntry]:
    versions, seen = [version], {version.manifest.name}
    for parent in versions:
        manifest = parent.manifest
        names = [needed["name"] for needed in manifest.dependencies] if manifest.execution.method == "python" else []
        # A workflow that is itself a fallback or a dependency cannot be handed over.
        names += [step.skill for step in manifest.steps if parent is not version]
        for name in filter(None, [*names, manifest.execution.fallback_skill]):
            if name not in seen and name in snapshot.skills:
                seen.add(name)
                versions += snapshot.skills[name].versions_in_use()
    return versions


def execution_needs(execution: Execution, destinations: Destinations) -> Needs:
    if execution.has_destination:
        with contextlib.suppress(SkillwardError):  # Any worker can refuse a call that has no destination.
            destination = destination_of(execution, destinations)
            # A variable that the destination does not list is refused by every worker alike.
            variables = destination.variables.intersection(required_variables(execution, destination))
            return Needs(queue_of_destination(destination), variables)
    return Needs()


def queue_of_destination(destination: DestinationEntry) -> str:
    """Without Redis there is only one process, so it runs the calls of every destination."""
    return destination.queue if destination.queue and settings.REDIS_URL else CALLS_QUEUE


def queue_of(snapshot: Snapshot, name: str, number: str) -> str:
    version = snapshot.version(name, number)
    return (version and needs_of(snapshot, version).queue) or CALLS_QUEUE
