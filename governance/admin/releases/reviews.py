"""The summary that a reviewer reads, and the forms that run checks, request a review and record a review."""

from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ActionForm, Done
from policies.models import Account
from skills_app.errors import Code, SkillwardError
from skills_app.models import ReviewDecision, ReviewRole, Status, Version
from skills_app.registry.dependencies import reachable_versions
from skills_app.registry.fallbacks import fallbacks_of
from skills_app.registry.impact import baseline_version, impact_of
from skills_app.registry.readiness import checklist, origins_reached
from skills_app.releases.actions.reviews import request_review, review_version
from skills_app.releases.actions.upstream_checks import may_run_checks, run_checks
from skills_app.releases.next_step import next_step
from skills_app.releases.review_state import REVIEWABLE, conflict_of_interest, gate_state, has_review_role, reviews_of
from skills_app.rights import may_develop


def review_summary(version: Version) -> dict[str, Any]:
    now, checks = timezone.now(), checklist(version)
    return {
        "manifest": version.manifest,
        "next_step": next_step(version, now),
        "reviews": reviews_of(version),
        "gate_state": gate_state(version, now) if version.status == Status.STAGING else None,
        "impact": impact_of(version, baseline_version(version), now),
        "fallbacks": fallbacks_of(version),
        "steps": [(step, reachable_versions(step.skill, step.range)) for step in version.manifest.steps],
        "origins": origins_reached(version),
        "open_checks": [check for check in checks if check.state != "passed"],
        "passed_checks": [check for check in checks if check.state == "passed"],
        "blockers": [check for check in checks if check.state == "blocker"],
    }


def may_review(account: Account, version: Version) -> bool:
    """Returns whether the account may review, assuming that it has the role. An approver may still reject."""
    return version.status in REVIEWABLE and not reviews_of(version).rejection and account not in version.authors.all()


def awaits_review_by(account: Account, version: Version) -> bool:
    role, reviews = ReviewRole.SECURITY if version.status == Status.DEV else ReviewRole.OWNER, reviews_of(version)
    is_open = not reviews.approval(role) and not conflict_of_interest(account, version, role, reviews)
    return is_open and has_review_role(account, version, role)


class ChecksForm(ActionForm):
    title = _("Run the checks again")
    inline = True

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_run_checks(actor, subject)

    def perform(self) -> Done:
        run_checks(actor=self.actor, name=self.subject.skill.name, number=self.subject.number)
        return Done(_("The checks have run."))


class RequestReviewForm(ActionForm):
    title = _("Ask for review")
    tone = "primary"
    inline = True

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_develop(actor, subject.skill)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return subject.status == Status.DEV and not subject.review_requested_at and not reviews_of(subject).all

    def perform(self) -> Done:
        request_review(actor=self.actor, name=self.subject.skill.name, number=self.subject.number)
        return Done(_("%(version)s is in security's inbox.") % {"version": self.subject})


class ReviewForm(ActionForm):
    title = _("Review")
    template = "admin/skillward/releases/review.html"

    role = forms.ChoiceField(label=_("Review it as"), choices=ReviewRole.choices, widget=forms.RadioSelect)
    comment = forms.CharField(
        label=_("Comment"),
        help_text=_("A rejection needs one. It tells the author what to change."),
        max_length=2000,
        required=False,
        widget=forms.Textarea(attrs={"rows": 2}),
    )
    digest = forms.CharField(widget=forms.HiddenInput)
    decision = forms.ChoiceField(choices=ReviewDecision.choices)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return any(has_review_role(actor, subject, role) for role in ReviewRole.values)

    def prepare(self) -> None:
        version, reviews = self.subject, reviews_of(self.subject)
        held = [role for role in ReviewRole.values if has_review_role(self.actor, version, role)]
        role = next((role for role in held if not reviews.approval(role)), held[0])
        self.initial = {"role": role, "digest": version.digest}
        self.conflict = conflict_of_interest(self.actor, version, role, reviews)
        if len(held) == 1:
            self.fields["role"].widget = forms.HiddenInput()

    def context(self) -> dict[str, Any]:
        return review_summary(self.subject) | {"may_review": may_review(self.actor, self.subject)}

    def perform(self) -> Done:
        version = self.subject
        review_version(actor=self.actor, name=version.skill.name, number=version.number, **self.cleaned_data)
        approved = self.cleaned_data["decision"] == ReviewDecision.APPROVE
        message = _("You approved %(version)s.") if approved else _("You rejected %(version)s.")
        return Done(message % {"version": version})

    def refuse(self, error: SkillwardError) -> None:
        super().refuse(error)
        if error.code is Code.STALE:
            # The page is shown again with the changed content and a notice, so the next submit reviews that content.
            self.data = {**dict(self.data.items()), "digest": self.subject.digest}
