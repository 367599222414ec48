"""The forms that act on the skills ticked on an import's page."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from governance.admin.access.grant_forms import RevokeForm, RightForm
from governance.admin.fields import PercentField, reason_field
from governance.admin.forms import ActionForm, Done
from governance.admin.imports.jobs import STARTED, is_large, refusals_in_words
from governance.admin.releases.reviews import ReviewForm
from policies.models import Account
from policies.roles import RolePermission
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import is_preview
from skills_app.errors import Code, SkillwardError
from skills_app.imports.actions.jobs import item_job, run_batch, run_job, start_job, version_job
from skills_app.messages import msg
from skills_app.models import Import, JobAction, ReviewRole, Status
from skills_app.rights import key_of

IMPORT_PAGE = "admin/skillward/imports/import.html"


class BatchForm(ActionForm):
    """The import's page draws all of these as one HTML form, so that they share its checkboxes."""

    action: JobAction
    inline = True
    template = IMPORT_PAGE
    confirms_everything = True
    has_slow_preview = True
    # The browser would otherwise ask for the fields of the other forms too.
    use_required_attribute = False

    def digests(self) -> dict[str, str]:
        """Returns the digest that the page showed for each ticked skill, by name. A checkbox posts "name:digest"."""
        ticks = self.data.getlist("chosen")  # type: ignore[attr-defined]
        if not ticks:
            raise invalid("chosen", msg("No skill is ticked."), msg("Tick those that this is for."))
        return dict(tick.partition(":")[::2] for tick in ticks)

    def arguments(self) -> dict[str, Any]:
        return dict(self.cleaned_data)

    def perform(self) -> Done:
        imported = {name: digest for name, digest in self.digests().items() if digest}
        job = version_job(self.actor, self.subject, self.action, imported, **self.arguments())
        if is_large(job) and not is_preview():
            start_job(job)
            return Done(STARTED)
        result = run_batch(job)
        # A skill that was refused may pass a moment later, as when its gate's time is up.
        self.is_preview_reusable = is_large(job) and not result.refused
        message = ngettext("Done for %(count)s skill.", "Done for %(count)s skills.", len(result.done))
        return Done(message % {"count": len(result.done)}, warning=refusals_in_words(result.refused))


class ApplyForm(BatchForm):
    title = _("Import")
    # A dev version affects nobody, and an item that someone has imported meanwhile is left alone.
    is_change = False

    @classmethod
    def is_allowed(cls, actor: Account, subject: Import) -> bool:
        return actor.is_admin or (actor.may(RolePermission.REGISTER) and actor.name == subject.author)

    def perform(self) -> Done:
        if is_large(job := item_job(self.actor, self.subject, JobAction.APPLY, self.digests())):
            start_job(job)
            return Done(STARTED)
        if not (count := len(run_job(job).done)):
            cause = msg("Nothing was imported: each skill that is ticked has been imported already, or was skipped.")
            raise SkillwardError(Code.STALE, cause, msg("Tick those that are marked new or changed."))
        message = ngettext(
            "%(count)s skill is imported. It is in dev, where no agent is routed to it.",
            "%(count)s skills are imported. They are in dev, where no agent is routed to them.",
            count,
        )
        return Done(message % {"count": count})


class RequestImportReviewForm(BatchForm):
    title = _("Ask for review")
    permission = RolePermission.REGISTER
    action = JobAction.REQUEST_REVIEW


class ReviewImportForm(BatchForm):
    title = _("Review")
    action = JobAction.REVIEW

    role, comment, decision = (ReviewForm.base_fields[name] for name in ("role", "comment", "decision"))

    @classmethod
    def is_allowed(cls, actor: Account, subject: Import) -> bool:
        return actor.may(RolePermission.REVIEW_SECURITY) or actor.may(RolePermission.RELEASE)

    def prepare(self) -> None:
        permissions = {ReviewRole.SECURITY: RolePermission.REVIEW_SECURITY, ReviewRole.OWNER: RolePermission.RELEASE}
        held = [role.value for role, permission in permissions.items() if self.actor.may(permission)]
        self.fields["role"].initial = held[0]
        if len(held) == 1:
            self.fields["role"].widget = forms.HiddenInput()


class StageImportForm(BatchForm):
    title = _("Move to staging")
    action = JobAction.MOVE

    @classmethod
    def is_allowed(cls, actor: Account, subject: Import) -> bool:
        return actor.may(RolePermission.REGISTER) or actor.may(RolePermission.RELEASE)

    def arguments(self) -> dict[str, Any]:
        return {"status": Status.STAGING.value}


class ActivateImportForm(BatchForm):
    title = _("Activate")
    action = JobAction.MOVE
    permission = RolePermission.RELEASE

    traffic_ratio = PercentField(
        label=_("Share of users (%)"),
        help_text=_("If empty: everyone where no other version is active, else nobody yet."),
        required=False,
    )
    waive_traffic = forms.BooleanField(label=_("Do not wait for the gate's time and number of calls"), required=False)
    force = forms.BooleanField(label=_("Force it, skipping reviews, blockers and the gate"), required=False)
    reason = reason_field(required=False)

    def prepare(self) -> None:
        if not self.actor.may(RolePermission.FORCE):
            del self.fields["force"]

    def arguments(self) -> dict[str, Any]:
        return {"status": Status.ACTIVE.value, **self.cleaned_data}


class ShareImportForm(BatchForm):
    title = _("Set the share")
    action = JobAction.SHARE
    permission = RolePermission.RELEASE
    prefix = "share"

    traffic_ratio = PercentField(label=_("Share of users (%)"))


class GrantAllForm(BatchForm, RightForm):
    action = JobAction.GRANT

    def arguments(self) -> dict[str, Any]:
        return {"holder": key_of(self.holder()), "right": self.cleaned_data["right"]}


class RevokeAllForm(BatchForm, RevokeForm):
    action = JobAction.REVOKE
    prefix = "revoke"

    def arguments(self) -> dict[str, Any]:
        return {"holder": key_of(self.holder())} | {name: self.cleaned_data[name] for name in ("right", "reason")}
