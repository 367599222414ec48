"""The readiness checks that ask whether a worker serves the queues that a version needs."""

from collections.abc import Iterator

from policies.destinations import CALLS_QUEUE
from skills_app.calls.queue.routing import execution_needs
from skills_app.manifests.findings import Finding, Severity
from skills_app.messages import msg
from skills_app.models import Version
from skills_app.processes.problems import unserved_queue
from skills_app.processes.status import Workers
from skills_app.registry.dependencies import dependencies_of, reachable_versions
from skills_app.registry.fallbacks import fallbacks_of
from skills_app.runners.targets import Destinations


def queue_findings(version: Version, destinations: Destinations, workers: Workers) -> Iterator[Finding]:
    own = execution_needs(version.manifest.execution, destinations).queue or CALLS_QUEUE
    if not workers.is_served(own):
        problem = unserved_queue(own)
        yield Finding(Severity.BLOCKER, problem.code, "/execution/endpoint", problem.message, problem.fix)
    for other, path in _run_in_its_worker(version).items():
        queue = execution_needs(other.manifest.execution, destinations).queue
        if queue not in ("", own) and not any(queue in worker.queues for worker in workers.serving(own)):
            cause = msg(
                "It runs {other} in its own worker, and no worker serves both {own} and {queue}.",
                other=other,
                own=own,
                queue=queue,
            )
            fix = msg("Start one: {command}", command=f"celery -A governance worker -Q {own},{queue}")
            yield Finding(Severity.ADVICE, "unserved_queue", path, cause, fix)


def _run_in_its_worker(version: Version) -> dict[Version, str]:
    """Returns its fallbacks and a Python skill's dependencies, at any depth, each with the field that leads to it."""
    reached, paths = [version], {version: ""}
    for current in reached:
        for other, path in _called_directly(current):
            if other not in paths:
                reached.append(other)
                paths[other] = paths[current] or path
    del paths[version]
    return paths


def _called_directly(version: Version) -> Iterator[tuple[Version, str]]:
    """Leaves out a workflow's steps, which are handed over to their own queues."""
    for other in fallbacks_of(version):
        yield other, "/execution/fallback_strategy"
    for needed in dependencies_of(version) if version.manifest.execution.method == "python" else ():
        for other in reachable_versions(needed.name, needed.range):
            yield other, f"/dependencies/{needed.index}"
