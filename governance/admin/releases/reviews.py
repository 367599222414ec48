"""The summary that a reviewer reads, and the forms that run checks, request a review and record a review."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.diagrams import planned_diagram
from governance.admin.forms import ActionForm, Done
from policies.models import Account
from skills_app.infra import clock
from skills_app.models import ReviewDecision, ReviewRole, Status, Version
from skills_app.registry.dependents import compatibility_with_dependents
from skills_app.registry.fallbacks import fallbacks_of
from skills_app.registry.guarantees import guarantee_counts
from skills_app.registry.impact import baseline_version, impact_of, newer_version
from skills_app.registry.package_review import package_summary
from skills_app.registry.reach import reach_of
from skills_app.registry.readiness import Check, checklist, origins_reached
from skills_app.releases.actions.reviews import request_review, review_version
from skills_app.releases.actions.upstream_checks import may_run_checks, run_checks
from skills_app.releases.next_step import next_step
from skills_app.releases.review_state import (
    REVIEWABLE,
    conflict_of_interest,
    gate_state,
    has_review_role,
    reviews_of,
    was_forced_without_connections,
)
from skills_app.rights import may_edit_draft


def review_summary(version: Version) -> dict[str, Any]:
    now, newer = clock.now(), newer_version(version)
    return {
        "manifest": version.manifest,
        "package": package_summary(version.manifest) if version.manifest.is_package else None,
        "next_step": next_step(version, now),
        "reviews": reviews_of(version),
        "gate_state": gate_state(version, now) if version.status == Status.STAGING else None,
        "newer": newer,
        "incompatible": [each for each in compatibility_with_dependents(version) if each.problems]
        if version.status in REVIEWABLE
        else [],
        "impact": impact_of(newer, version, now) if newer else impact_of(version, baseline_version(version), now),
        "guarantees": guarantee_counts([version]),
        "fallbacks": fallbacks_of(version),
        "diagram": planned_diagram(version),
        "reach": reach_of(version),
        "origins": origins_reached(version),
        **checklist_summary(checklist(version)),
    }


def checklist_summary(checks: list[Check]) -> dict[str, list[Check]]:
    return {
        "open_checks": [check for check in checks if check.state != "passed"],
        "passed_checks": [check for check in checks if check.state == "passed"],
        "blockers": [check for check in checks if check.state == "blocker"],
    }


def may_review(account: Account, version: Version) -> bool:
    """Returns whether the account may review, assuming that it has the role. An approver may still reject."""
    is_late = has_review_role(account, version, ReviewRole.SECURITY) and was_forced_without_connections(version)
    is_open = version.status in REVIEWABLE or is_late
    return is_open and not reviews_of(version).rejection and account not in version.authors.all()


def awaits_review_by(account: Account, version: Version) -> bool:
    role, reviews = ReviewRole.OWNER if version.status == Status.STAGING else ReviewRole.SECURITY, reviews_of(version)
    is_open = not reviews.approval(role) and not conflict_of_interest(account, version, role, reviews)
    return is_open and has_review_role(account, version, role)


class ChecksForm(ActionForm):
    title = _("Run the checks again")
    inline = True
    is_change = False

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
        return may_edit_draft(actor, subject)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        if subject.status != Status.DEV or subject.review_requested_at:
            return False
        return not ((reviews := reviews_of(subject)).security or reviews.rejection)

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
    decision = forms.ChoiceField(choices=ReviewDecision.choices)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return any(has_review_role(actor, subject, role) for role in ReviewRole.values)

    def prepare(self) -> None:
        version, reviews = self.subject, reviews_of(self.subject)
        held = [role for role in ReviewRole.values if has_review_role(self.actor, version, role)]
        role = next((role for role in held if not reviews.approval(role)), held[0])
        self.fields["role"].initial = role
        self.conflict = conflict_of_interest(self.actor, version, role, reviews)
        if len(held) == 1:
            self.fields["role"].widget = forms.HiddenInput()

    def context(self) -> dict[str, Any]:
        return review_summary(self.subject) | {"may_review": may_review(self.actor, self.subject)}

    def perform(self) -> Done:
        version = self.subject
        review_version(
            actor=self.actor, name=version.skill.name, number=version.number, digest=version.digest, **self.cleaned_data
        )
        approved = self.cleaned_data["decision"] == ReviewDecision.APPROVE
        message = _("You approved %(version)s.") if approved else _("You rejected %(version)s.")
        return Done(message % {"version": version})
