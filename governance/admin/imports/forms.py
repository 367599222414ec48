"""The forms that act on the skills ticked on an import's page."""

from collections import defaultdict
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from governance.admin.access.grant_forms import RevokeForm, RightForm
from governance.admin.fields import PercentField, reason_field
from governance.admin.forms import ActionForm, Done
from governance.admin.releases.reviews import ReviewForm
from policies.models import Account
from policies.roles import RolePermission
from skills_app.changes.refusals import invalid
from skills_app.errors import Code, SkillwardError
from skills_app.imports.actions import batches
from skills_app.imports.actions.batches import BatchResult
from skills_app.imports.actions.importing import apply_import
from skills_app.messages import msg, shorten, translated
from skills_app.models import Import, ReviewRole, Status

_MAX_REASONS = 5


IMPORT_PAGE = "admin/skillward/imports/import.html"


class BatchForm(ActionForm):
    """The import's page draws all of these as one HTML form, so that they share its checkboxes."""

    inline = True
    template = IMPORT_PAGE
    confirms_everything = True
    # The browser would otherwise ask for the fields of the other forms too.
    use_required_attribute = False

    def digests(self) -> dict[str, str]:
        """Returns the digest that the page showed for each ticked skill, by name. A checkbox posts "name:digest"."""
        ticks = self.data.getlist("chosen")  # type: ignore[attr-defined]
        if not ticks:
            raise invalid("chosen", msg("No skill is ticked."), msg("Tick those that this is for."))
        return dict(tick.partition(":")[::2] for tick in ticks)

    def act(self, **given: Any) -> BatchResult:
        raise NotImplementedError

    def perform(self) -> Done:
        imported = {name: digest for name, digest in self.digests().items() if digest}
        result = self.act(actor=self.actor, batch=self.subject, digests=imported)
        message = ngettext("Done for %(count)s skill.", "Done for %(count)s skills.", len(result.done))
        reasons = defaultdict(list)
        for version, error in result.refused:
            reasons[translated(error.message).replace(str(version), str(_("It")))].append(version.skill.name)
        refusals = [f"{shorten(', '.join(names), 300)}: {reason}" for reason, names in reasons.items()]
        summary = _("Not done for %(count)s.") % {"count": len(result.refused)} if refusals else ""
        warning = " ".join([summary, *refusals[:_MAX_REASONS]]).strip()
        return Done(message % {"count": len(result.done)}, warning=warning)


class ApplyForm(BatchForm):
    title = _("Import")
    # A dev version affects nobody, and an item that someone has imported meanwhile is left alone.
    is_change = False

    @classmethod
    def is_allowed(cls, actor: Account, subject: Import) -> bool:
        return actor.is_admin or (actor.may(RolePermission.REGISTER) and actor.name == subject.author)

    def perform(self) -> Done:
        if not (count := len(apply_import(actor=self.actor, batch=self.subject, names=self.digests()))):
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

    def act(self, **given: Any) -> BatchResult:
        return batches.request_import_review(**given)


class ReviewImportForm(BatchForm):
    title = _("Review")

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

    def act(self, **given: Any) -> BatchResult:
        return batches.review_import(**given, **self.cleaned_data)


class StageImportForm(BatchForm):
    title = _("Move to staging")

    @classmethod
    def is_allowed(cls, actor: Account, subject: Import) -> bool:
        return actor.may(RolePermission.REGISTER) or actor.may(RolePermission.RELEASE)

    def act(self, **given: Any) -> BatchResult:
        return batches.move_import(**given, status=Status.STAGING)


class ActivateImportForm(BatchForm):
    title = _("Activate")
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

    def act(self, **given: Any) -> BatchResult:
        return batches.move_import(**given, status=Status.ACTIVE, **self.cleaned_data)


class ShareImportForm(BatchForm):
    title = _("Set the share")
    permission = RolePermission.RELEASE
    prefix = "share"

    traffic_ratio = PercentField(label=_("Share of users (%)"))

    def act(self, **given: Any) -> BatchResult:
        return batches.set_import_share(**given, **self.cleaned_data)


class GrantAllForm(BatchForm, RightForm):
    def act(self, **given: Any) -> BatchResult:
        return batches.grant_import(**given, holder=self.holder(), right=self.cleaned_data["right"])


class RevokeAllForm(BatchForm, RevokeForm):
    prefix = "revoke"

    def act(self, **given: Any) -> BatchResult:
        right, reason = self.cleaned_data["right"], self.cleaned_data["reason"]
        return batches.revoke_import(**given, holder=self.holder(), right=right, reason=reason)
