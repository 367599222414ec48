"""Running the one readiness check that contacts the upstream."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar

from policies.models import Account, Actor
from policies.roles import RolePermission
from skills_app.calls.runtime import current_runtime
from skills_app.calls.snapshot.entries import read_destinations
from skills_app.calls.workers.upstream_requests import find_problem
from skills_app.changes.lookups import find_version
from skills_app.changes.transaction import is_preview
from skills_app.errors import SkillwardError
from skills_app.infra import clock
from skills_app.manifests.manifest import Execution
from skills_app.models import Status, Version
from skills_app.releases.review_state import reviews_of_each
from skills_app.rights import may_develop, may_stop, require_developer_or_owner, require_permission
from skills_app.runners.targets import (
    DestinationAccess,
    Destinations,
    MissingVariableError,
    destination_of,
    resolve_execution,
)

_probe_results: ContextVar[dict[tuple[str, str], str | None]] = ContextVar("probes")


def may_run_checks(actor: Actor, version: Version) -> bool:
    return may_develop(actor, version.skill) or may_stop(actor, version.skill)


def run_checks(*, actor: Actor, name: str, number: str) -> Version:
    require_permission(actor, RolePermission.READ_CATALOG)
    version = find_version(name, number)
    if not may_run_checks(actor, version):
        require_developer_or_owner(actor, version.skill)
    probe_upstream(actor, version)
    return find_version(name, number)


def with_statement_checked(actor: Actor, version: Version) -> Version:
    """Has the database check a new SQL version's statement, so that its author hears of a wrong name at once."""
    if version.manifest.execution.method == "sql" and version.probed_at is None:
        probe_upstream(actor, version)
        version.refresh_from_db()
    return version


def probe_upstream(actor: Actor, version: Version) -> None:
    """Probes the upstream and stores the result. Call it outside any transaction."""
    probe_upstreams(actor, [version])


def probe_upstreams(actor: Actor, versions: list[Version]) -> None:
    probed = [version for version in versions if version.manifest.execution.is_probed]
    if not probed or is_preview():
        return
    destinations, digests = read_destinations(), defaultdict(list)
    for version, reviews in reviews_of_each(probed).items():
        is_reviewed = not reviews.rejection and bool(version.status != Status.DEV or reviews.security)
        if (problem := _probed_problem(actor, version.execution, destinations, is_reviewed)) is not None:
            digests[problem].append(version.digest)
    for problem, same_content in digests.items():
        rows = Version.objects.filter(pk__in=[version.pk for version in probed], digest__in=same_content)
        rows.update(probed_at=clock.now(), probe_problem=problem)


def probed_problem(actor: Actor, execution: Execution) -> str | None:
    """Probes the upstream. Returns what is wrong, "" if nothing is, or None if the actor cannot have it probed."""
    return _probed_problem(actor, execution, read_destinations(), is_reviewed=False)


def _probed_problem(actor: Actor, execution: Execution, destinations: Destinations, is_reviewed: bool) -> str | None:
    # Unreviewed content gets only the actor's destination access, as it would in a call.
    developer = (actor.pk, actor.name) if isinstance(actor, Account) and not (actor.is_admin or is_reviewed) else None
    try:
        return _upstream_problem(execution, DestinationAccess(destinations, developer)) or ""
    except SkillwardError:
        return None


@contextlib.contextmanager
def shared_probes() -> Iterator[None]:
    """Makes the versions that have the same upstream share one probe inside the `with` block."""
    token = _probe_results.set({})
    try:
        yield
    finally:
        _probe_results.reset(token)


def _upstream_problem(execution: Execution, access: DestinationAccess) -> str | None:
    runtime, results = current_runtime(), _probe_results.get({})
    destination = destination_of(execution, access.destinations)
    with contextlib.suppress(MissingVariableError):  # A worker may have the variable.
        resolve_execution(execution, access)
    if (key := (destination.origin, execution.health_check or execution.statement)) not in results:
        results[key] = runtime.submit(find_problem(runtime, execution, access)).result()
    return results[key]
