"""Runs a job on an import, in the caller's thread or in one of its own.

Each chunk is committed together with the job's progress. So an interrupted job can be resumed exactly where it stopped.
"""

import contextlib
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from django.db import DatabaseError, connection, transaction

from policies.models import Account
from skills_app.alerts.raising import ADMIN_PATH, CombinedAlert, combining_alerts
from skills_app.calls.errors import as_refusal
from skills_app.calls.runtime import current_runtime
from skills_app.changes.chunks import for_each_chunk
from skills_app.changes.refusals import stale
from skills_app.changes.transaction import PreviewRolledBack, change, is_preview
from skills_app.errors import Code, SkillwardError
from skills_app.imports.actions import batches, registering
from skills_app.imports.jobs import JobHandler, JobResult, JobTarget, refusals_of, result_of
from skills_app.infra import clock
from skills_app.infra.encryption import sign
from skills_app.messages import msg, shorten
from skills_app.models import PLANNED, Import, ImportJob, ImportRefusal, JobAction, JobState
from skills_app.releases.actions.upstream_checks import shared_probes

_HANDLERS: dict[str, type[JobHandler]] = {
    JobAction.CHECK: registering.CheckHandler,
    JobAction.APPLY: registering.ApplyHandler,
    JobAction.REQUEST_REVIEW: batches.ReviewRequestHandler,
    JobAction.REVIEW: batches.ReviewHandler,
    JobAction.MOVE: batches.MoveHandler,
    JobAction.SHARE: batches.ShareHandler,
    JobAction.GRANT: batches.GrantHandler,
    JobAction.REVOKE: batches.RevokeHandler,
}
_TARGETS_PREPARED_AT_ONCE = 100
_ENDED_JOBS_KEPT = 20
_HEARTBEAT_SECONDS, _POLL_SECONDS = 1, 0.2
# Each job in the background has a thread and a database connection.
_MAX_IN_BACKGROUND = 4
_background = threading.BoundedSemaphore(_MAX_IN_BACKGROUND)


class _TakenOverError(Exception):
    """The job looked interrupted, and another request has resumed or replaced it."""


class _StoppingError(Exception):
    pass


def item_job(actor: Account, batch: Import, action: JobAction, names: Collection[str] | None = None) -> ImportJob:
    """Returns an unsaved job that checks or registers the planned items: all of them, or the named ones."""
    _HANDLERS[action]().check(actor, batch)
    chosen = None if names is None else set(names)
    planned = batch.items.filter(state__in=PLANNED).values_list("pk", "name")
    targets = [JobTarget(pk, name) for pk, name in planned if chosen is None or name in chosen]
    return _new_job(actor, batch, action, {}, targets, None if chosen is None else sorted(chosen))


def version_job(
    actor: Account, batch: Import, action: JobAction, digests: Mapping[str, str] | None = None, **arguments: Any
) -> ImportJob:
    """Returns an unsaved job for the import's versions. `digests` has what the person read of each chosen skill."""
    _HANDLERS[action](**arguments).check(actor, batch)
    targets = batches.chosen_versions(batch, digests, with_unchanged=action in (JobAction.GRANT, JobAction.REVOKE))
    return _new_job(actor, batch, action, arguments, targets, digests)


def _new_job(
    actor: Account, batch: Import, action: str, arguments: dict[str, Any], targets: list[JobTarget], choice: Any
) -> ImportJob:
    job = ImportJob(batch=batch, actor=actor, action=action, arguments=arguments, targets=targets, total=len(targets))
    job.fingerprint = sign("job", batch.pk, actor.pk, action, arguments, choice)
    return job


def run_job(job: ImportJob) -> JobResult:
    """Runs a new or interrupted job to its end. If the same job is running already, waits for that one."""
    if is_preview():
        return _run(job)
    actor, (job, is_ours) = job.actor, _claim(job)
    while True:
        if is_ours:
            with contextlib.suppress(_TakenOverError):
                return _run_and_record(job)
        job = _when_not_running(job)
        if job.error:
            raise SkillwardError.from_body(job.error)
        if job.state == JobState.DONE:
            return result_of(job, refusals_of(job))
        job.actor = actor
        job, is_ours = _claim(job)


def run_batch(job: ImportJob) -> JobResult:
    """Runs a job for versions. If every version is refused, raises the first refusal."""
    if not (result := run_job(job)).done:
        raise next(iter(result.refused.values()))
    return result


def start_job(job: ImportJob) -> ImportJob:
    """Starts a new or interrupted job in the background. If the same job is running already, returns that one."""
    if not _background.acquire(blocking=False):
        if (same := _unended(job)) and same.state == JobState.RUNNING:
            return same
        cause = msg("This server is running {most} jobs on imports already.", most=_MAX_IN_BACKGROUND)
        suggestion = msg("Send it again when one has ended.")
        raise SkillwardError(Code.THROTTLED, cause, suggestion, retryable=True, retry_after=5)
    has_thread = False
    try:
        # A form checks for a conflict in its action's first transaction.
        with change(job.actor):
            job, is_ours = _claim(job)
        if is_ours:
            threading.Thread(target=_run_in_background, args=(job.pk,), name="import-job", daemon=True).start()
            has_thread = True
    finally:
        if not has_thread:
            _background.release()
    return job


def job_to_resume(actor: Account, job: ImportJob) -> ImportJob:
    """Returns the job, ready to run with the actor's rights and in their name. An admin may finish another's job."""
    if job.actor != actor and not actor.is_admin:
        cause = msg("This job is {name}'s.", name=job.actor.name)
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask them or an admin to resume it, or do the rest yourself."))
    if not job.ended_at:
        _handler_of(job).check(actor, job.batch)
    job.actor = actor
    return job


def _handler_of(job: ImportJob) -> JobHandler:
    return _HANDLERS[job.action](**job.arguments)


def _unended(job: ImportJob) -> ImportJob | None:
    return job.batch.jobs.filter(fingerprint=job.fingerprint, ended_at=None).first()


def _claim(job: ImportJob) -> tuple[ImportJob, bool]:
    """Returns the stored job that stands for this one, and whether the caller is to run it."""
    with transaction.atomic():
        Import.objects.select_for_update().filter(pk=job.batch_id).first()
        if job.pk:
            actor, job = job.actor, ImportJob.objects.select_for_update().get(pk=job.pk)
            if is_ours := job.state == JobState.INTERRUPTED:
                job.actor, job.attempt, job.seen_at = actor, job.attempt + 1, clock.now()
                job.save(update_fields=["actor", "attempt", "seen_at"])
            return job, is_ours
        if same := _unended(job):
            if same.state == JobState.RUNNING:
                return same, False
            # What the interrupted job did may have been undone since, so the new one starts from the beginning.
            replaced = stale(msg("It was interrupted, and then sent again as a new job."))
            _update(same, ended_at=clock.now(), error=replaced.as_body(), attempt=same.attempt + 1)
        job.save()
        old = job.batch.jobs.exclude(ended_at=None).values_list("pk", flat=True)[_ENDED_JOBS_KEPT:]
        ImportJob.objects.filter(pk__in=list(old)).only("pk").delete()
    return job, True


def _when_not_running(job: ImportJob) -> ImportJob:
    while ImportJob.objects.defer("targets").get(pk=job.pk).state == JobState.RUNNING:
        connection.close()  # Many repeated requests must not use up the pool that the job needs.
        time.sleep(_POLL_SECONDS)
    return ImportJob.objects.get(pk=job.pk)


def _update(job: ImportJob, **fields: Any) -> bool:
    """Returns False, and changes nothing, if another request has taken the job over."""
    return is_preview() or bool(ImportJob.objects.filter(pk=job.pk, attempt=job.attempt).update(**fields))


def _run_in_background(pk: int) -> None:
    try:
        _run_and_record(ImportJob.objects.get(pk=pk), in_background=True)
    except (_TakenOverError, _StoppingError):
        pass
    except Exception as error:
        as_refusal(error)  # This logs it if it is unexpected.
    finally:
        _background.release()
        connection.close()


def _run_and_record(job: ImportJob, *, in_background: bool = False) -> JobResult:
    try:
        return _run(job, in_background=in_background)
    except Exception as error:
        # A refusal ends the job. After anything else, such as an outage, it can be resumed.
        with contextlib.suppress(DatabaseError):
            if isinstance(error, SkillwardError) and not error.retryable:
                _update(job, ended_at=clock.now(), error=error.as_body())
            elif job.processed or in_background:
                _update(job, seen_at=None)
            else:
                unstarted = stale(msg("It stopped before it had changed anything."))
                _update(job, ended_at=clock.now(), error=unstarted.as_body())
        raise


def _run(job: ImportJob, *, in_background: bool = False) -> JobResult:
    handler, refused = _handler_of(job), refusals_of(job) if job.processed else {}
    written: list[JobTarget] = []

    def write(chunk: list[tuple[JobTarget, Any]]) -> None:
        if in_background and current_runtime().stopping:
            raise _StoppingError
        handler.check(actor := Account.objects.get(pk=job.actor_id), job.batch)
        with change(actor) as current, combining_alerts(_alert_of(job, handler, actor)):
            refusals = handler.write(current, job.batch, dict(chunk))
            in_order = {target.label: refusals[target] for target, _ in chunk if target in refusals}
            _record_progress(job, len(chunk), in_order)
            refused.update(in_order)
        written.extend(target for target, _ in chunk if target not in refusals)

    def follow_up() -> None:
        if written:
            handler.follow_up(job.actor, written)
            written.clear()

    def prepared() -> Iterator[tuple[JobTarget, Any]]:
        targets, seen = [JobTarget(*each) for each in job.targets[job.processed :]], time.monotonic()
        for start in range(0, len(targets), _TARGETS_PREPARED_AT_ONCE):
            follow_up()
            for each in handler.prepare(job.actor, job.batch, targets[start : start + _TARGETS_PREPARED_AT_ONCE]):
                if time.monotonic() - seen > _HEARTBEAT_SECONDS:
                    _update(job, seen_at=clock.now())
                    seen = time.monotonic()
                yield each

    with shared_probes(), contextlib.suppress(PreviewRolledBack):
        for_each_chunk(prepared(), write, handler.min_chunk)
        follow_up()
    if not _update(job, ended_at=clock.now()):
        raise _TakenOverError
    return result_of(job, refused)


def _alert_of(job: ImportJob, handler: JobHandler, actor: Account) -> CombinedAlert | None:
    """The alert is raised with the first change and not at the end, which an interrupted job may never reach."""
    alert = handler.alert(name=actor.name, count=job.total, source=shorten(job.batch.title, 100))
    if alert is None or job.total == 1:
        return None
    return CombinedAlert(*alert, f"{ADMIN_PATH}skills_app/import/{job.batch_id}/change/", f"job {job.pk} {actor.pk}")


def _record_progress(job: ImportJob, count: int, refusals: dict[str, SkillwardError]) -> None:
    job.processed += count
    if not _update(job, processed=job.processed, seen_at=clock.now()):
        raise _TakenOverError
    if not is_preview():
        rows = (ImportRefusal(job=job, label=label, error=error.as_body()) for label, error in refusals.items())
        ImportRefusal.objects.bulk_create(rows)
