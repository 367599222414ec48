"""How an import's page shows its jobs, and the form that resumes one."""

from collections import defaultdict
from typing import NamedTuple

from django import forms
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ActionForm, Done
from policies.models import Account
from policies.roles import RolePermission
from skills_app.changes.lookups import find_row
from skills_app.changes.refusals import stale
from skills_app.changes.transaction import is_preview
from skills_app.errors import SkillwardError
from skills_app.imports.actions.jobs import job_to_resume, run_job, start_job
from skills_app.imports.jobs import refusals_of
from skills_app.messages import msg, shorten, translated
from skills_app.models import Import, ImportJob, JobState

STARTED = _("It has started, and goes on if you leave this page.")
# A form waits for a job that has at most this many skills.
_MAX_AWAITED = 100
_MAX_REASONS = _MAX_SHOWN = 5


def is_large(job: ImportJob) -> bool:
    return job.total > _MAX_AWAITED


def refusals_in_words(refused: dict[str, SkillwardError]) -> str:
    reasons = defaultdict(list)
    for label, error in refused.items():
        name, _at, number = label.partition("@")
        reason = translated(error.message)
        reasons[reason.replace(label, str(_("It"))) if number else reason].append(name)
    refusals = [f"{shorten(', '.join(names), 300)}: {reason}" for reason, names in reasons.items()]
    summary = _("Not done for %(count)s.") % {"count": len(refused)} if refusals else ""
    return " ".join([summary, *refusals[:_MAX_REASONS]]).strip()


class ShownJob(NamedTuple):
    job: ImportJob
    problems: list[str]
    may_resume: bool


def shown_jobs(actor: Account, batch: Import) -> list[ShownJob]:
    """Returns the jobs that have not ended, and the last few that were too large for a form to report."""
    jobs = batch.jobs.filter(Q(ended_at=None) | Q(total__gt=_MAX_AWAITED)).select_related("actor").defer("targets")
    shown = [job for place, job in enumerate(jobs) if place < _MAX_SHOWN or not job.ended_at]
    is_running = any(job.state == JobState.RUNNING for job in shown)
    return [
        # The page asks every second while a job runs, so the refusals are read only afterwards.
        ShownJob(job, [] if is_running else _problems(job), actor.is_admin or job.actor == actor)
        for job in shown
    ]


def _problems(job: ImportJob) -> list[str]:
    failure = translated(SkillwardError.from_body(job.error).full_message) if job.error else ""
    return list(filter(None, (failure, refusals_in_words(refusals_of(job)))))


class ResumeForm(ActionForm):
    title = submit = _("Resume the job")
    intro = _("It goes on with the skills that it had not come to.")
    tone = "primary"
    permission = RolePermission.READ_CATALOG
    confirms_everything = True

    job = forms.IntegerField(widget=forms.HiddenInput)

    @classmethod
    def applies_to(cls, subject: Import) -> bool:
        return False  # Each interrupted job has a button of its own.

    def perform(self) -> Done:
        job = job_to_resume(self.actor, find_row(self.subject.jobs.all(), pk=self.cleaned_data["job"]))
        if job.ended_at:
            raise stale(msg("This job has ended."))
        if is_large(job) and not is_preview():
            start_job(job)
            return Done(STARTED)
        return Done(_("The job is done."), warning=refusals_in_words(run_job(job).refused))
