from typing import Any

from django import forms
from django.contrib import admin
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ActionForm, Done, PercentField, reason_field
from governance.admin.screen import Screen
from governance.admin.upload import UploadForm
from governance.templatetags.skillward import status_badge
from policies.models import Account
from policies.roles import Power
from skills_app.actions.registration import delete_version
from skills_app.actions.releases import set_status
from skills_app.discovery.next_steps import next_step
from skills_app.models import Status, Version
from skills_app.rights import may_develop


class ForceForm(ActionForm):
    title = submit = _("Force a status")
    intro = _("This skips the usual steps. The version is marked as forced wherever it is shown.")
    power = Power.FORCE

    status = forms.ChoiceField(label=_("Status"), choices=Status.choices, initial=Status.ACTIVE)
    traffic_ratio = PercentField(
        label=_("Share of users (%)"),
        help_text=_("For active. If empty: everyone when no other version is active, else nobody yet."),
        required=False,
    )
    reason = reason_field(required=True)

    def perform(self) -> Done:
        name, number = self.subject.skill.name, self.subject.number
        version = set_status(actor=self.actor, name=name, number=number, force=True, **self.cleaned_data)
        return Done(_("%(version)s is %(status)s.") % {"version": version, "status": version.get_status_display()})


class DeleteForm(ActionForm):
    title = submit = _("Delete")
    intro = _("This version never left dev, so it can be deleted. A skill goes with its last version.")
    tone = "bad"

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_develop(actor, subject.skill)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return not subject.left_dev

    def perform(self) -> Done:
        delete_version(actor=self.actor, name=self.subject.skill.name, number=self.subject.number)
        message = _("%(version)s is deleted.") % {"version": self.subject}
        return Done(message, reverse("admin:skills_app_version_changelist"))


@admin.register(Version)
class VersionScreen(Screen):
    list_display = ["__str__", "title", "standing", "registered_at"]
    list_filter = ["status", "tier"]
    list_select_related = ["skill"]
    search_fields = ["skill__name", "title", "digest"]
    add_form = UploadForm
    forms = {"force": ForceForm, "delete": DeleteForm}
    buttons = ("force", "delete")

    @admin.display(description=_("status"), ordering="status")
    def standing(self, version: Version) -> str:
        return status_badge(version)

    def details(self, actor: Account, row: Version) -> dict[str, Any]:
        return {"manifest": row.manifest, "next_step": next_step(row)}
