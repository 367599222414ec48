"""Probes the upstreams of open circuit breakers, to see whether they have recovered. A probe never writes."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

from skills_app.calls.breakers import close_if_unchanged
from skills_app.calls.checks.context import job_context
from skills_app.calls.checks.pipeline import destination_access
from skills_app.calls.checks.read_only_services import ReadOnlySkillServices
from skills_app.calls.errors import DATABASE_UNAVAILABLE, log_unexpected
from skills_app.calls.live import LiveCall, now
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.infra import large_payloads
from skills_app.manifests.guarantees import find_breaches
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import Breaker, Status
from skills_app.runners import prepare_runner
from skills_app.runners.base import AttemptError, Job, send_unrecorded
from skills_app.runners.health import probe
from skills_app.runners.targets import DestinationAccess
from skills_app.schemas.redaction import Secrets

_MAX_PROBES = 100
_VERSION_COLUMNS = ("pk", "version__skill__name", "version__number")
_running_probes: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class _DueProbe:
    name: str
    number: str
    epoch: int
    caller_id: int | None


async def start_due_probes(runtime: Runtime) -> None:
    """Starts the probes without waiting for them, so that one slow upstream does not delay the other probes."""
    for due in await runtime.job_database.run(_claim_due, runtime):
        task = asyncio.create_task(_probe_and_report(runtime, due))
        _running_probes.add(task)
        task.add_done_callback(_running_probes.remove)


def _claim_due(runtime: Runtime) -> list[_DueProbe]:
    """Claims the due probes of the versions that this worker would run. The other workers claim the rest."""
    waiting = Breaker.objects.filter(probe_at__lte=now(), version__skill__enabled=True)
    snapshot, claimed = runtime.catalog.latest, []
    mine = (
        pk
        for pk, name, number in waiting.exclude(version__status=Status.INACTIVE).values_list(*_VERSION_COLUMNS)
        if (entry := snapshot.version(name, number)) and runtime.workers.is_for_this_worker(snapshot, entry)
    )
    for breaker in waiting.filter(pk__in=list(islice(mine, _MAX_PROBES))).select_related("version__skill"):
        version, execution = breaker.version, breaker.version.execution
        # If this worker dies, another may probe after this probe's timeout has passed.
        again = now() + timedelta(seconds=execution.breaker.probe_every, milliseconds=execution.longest_attempt_ms)
        unchanged = Breaker.objects.filter(pk=breaker.pk, probe_at=breaker.probe_at)
        if unchanged.update(probe_at=again if version.manifest.probe else None) and version.manifest.probe:
            claimed.append(_DueProbe(version.skill.name, version.number, breaker.epoch, breaker.caller_id))
    return claimed


async def _probe_and_report(runtime: Runtime, due: _DueProbe) -> None:
    with contextlib.suppress(*DATABASE_UNAVAILABLE):
        snapshot = await runtime.catalog.reread()
        version = snapshot.version(due.name, due.number)
        if version is None or version.breaker.epoch != due.epoch:
            return
        try:
            problem = await _probe(runtime, snapshot, version.manifest, _access(snapshot, version, due.caller_id))
        except SkillwardError as error:
            problem = error.message
        except Exception as error:
            problem = log_unexpected(error).message
        if problem:
            await runtime.job_database.run(_note_failure, version, problem)
        else:
            await runtime.job_database.run(close_if_unchanged, version, msg("A probe succeeded."))


def _access(snapshot: Snapshot, version: VersionEntry, caller_id: int | None) -> DestinationAccess:
    if caller := snapshot.callers.get(caller_id or 0):
        return destination_access(snapshot, caller, version)
    return DestinationAccess(snapshot.destinations, (0, "ACCOUNT") if version.status == Status.DEV else None)


async def _probe(runtime: Runtime, snapshot: Snapshot, manifest: Manifest, access: DestinationAccess) -> str | None:
    if manifest.probe == "health_check":
        return await probe(manifest.execution, access, runtime.pools.outbound)
    call = LiveCall(agent_name="(probe)", context_id="skillward-probe")
    given = manifest.as_sent(manifest.examples[0]["input"])
    job = Job(given, await job_context(runtime, call, manifest.execution), Secrets(), session_key="probe")
    job.skill_services = ReadOnlySkillServices(runtime, call)
    try:
        data = await prepare_runner(manifest, job, access).run(runtime.pools, send_unrecorded)
    except AttemptError as failure:
        # Give only the code. The upstream's message could hold a payload, and all readers of the catalog see this.
        return msg("The first example ended with {code}.", code=failure.error.code)
    must_match = manifest.execution.on_invalid_output == "fail" and not job.lacks_result
    if must_match and manifest.output_schema and not manifest.output_schema.validator.is_valid(data):
        return msg("The first example's result does not match the output schema.")
    if must_match and manifest.guarantees:
        breaches = await large_payloads.process(
            data, find_breaches, manifest.guarantees, manifest.as_in_effect(given), data
        )
        return breaches[0].describe() if breaches else None
    return None


def _note_failure(version: VersionEntry, problem: str) -> None:
    again = now() + timedelta(seconds=version.manifest.execution.breaker.probe_every)
    same_epoch = Breaker.objects.filter(pk=version.id, epoch=version.breaker.epoch)
    same_epoch.update(probe_at=again, probed_at=now(), probe_problem=problem)
