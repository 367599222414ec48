from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.addresses import public_url
from governance.admin.access.grant_forms import HolderForm
from governance.admin.base import PageAdmin
from governance.admin.fields import NamesField, reason_field, some_of_field
from governance.admin.forms import ActionForm, Done
from policies.roles import RolePermission
from skills_app.access.actions.toolsets import (
    delete_toolset,
    grant_toolset,
    revoke_toolset,
    save_toolset,
)
from skills_app.access.toolsets import MAX_DESCRIPTION_LENGTH, future_members_of, members_of
from skills_app.calls.runtime import current_snapshot
from skills_app.discovery.costs import tokens_of, toolset_cost
from skills_app.limits import MAX_SIZE_BUDGET
from skills_app.models import Skill, Toolset
from skills_app.rights import toolset_grants

_MAX_VERSIONS_SHOWN = 200


class ToolsetForm(ActionForm):
    title = _("Edit")
    permission = RolePermission.EDIT_GRANTS

    name = forms.CharField(label=_("Name"), help_text=_("It ends the toolset's URL, such as support in /mcp/support."))
    description = forms.CharField(label=_("Description"), max_length=MAX_DESCRIPTION_LENGTH, required=False)
    tags = NamesField(
        label=_("Tags"), help_text=_("It has each released version with one of these, now and later."), required=False
    )
    skills = NamesField()
    read_only = forms.BooleanField(label=_("Only the versions that read"), required=False)
    max_chars = forms.IntegerField(
        label=_("Size budget"),
        help_text=_("At its URL, a result with more characters than this is cut."),
        min_value=1,
        max_value=MAX_SIZE_BUDGET,
        required=False,
    )
    reason = reason_field(required=False)

    def prepare(self) -> None:
        self.fields["skills"] = some_of_field(Skill.objects.all(), label=_("And these skills"), required=False)
        if self.subject:
            del self.fields["name"]
            self.initial = self.subject.facts
            self.fields["tags"].saved_names = self.subject.tags  # type: ignore[attr-defined]

    def perform(self) -> Done:
        given = self.cleaned_data | ({"name": self.subject.name} if self.subject else {})
        return Done(_("The toolset is saved."), save_toolset(actor=self.actor, is_new=not self.subject, **given))


class NewToolsetForm(ToolsetForm):
    title = _("Add a toolset")


class GrantToolsetForm(HolderForm):
    title = submit = _("Grant it")
    intro = _("They may call its members, and those that join it later.")
    tone = "primary"

    def perform(self) -> Done:
        is_new = grant_toolset(actor=self.actor, name=self.subject.name, holder=self.holder())
        return Done(_("The toolset is granted.") if is_new else _("They had this grant already."))


class RevokeToolsetForm(HolderForm):
    title = submit = _("Revoke")
    tone = "bad"

    reason = reason_field(required=False)

    def perform(self) -> Done:
        reason = self.cleaned_data["reason"]
        revoke_toolset(actor=self.actor, name=self.subject.name, holder=self.holder(), reason=reason)
        return Done(_("The grant is revoked."))


class DeleteToolsetForm(ActionForm):
    title = submit = _("Delete")
    intro = _("Its grants and its URL go with it. Its skills stay.")
    tone = "bad"
    permission = RolePermission.EDIT_GRANTS

    reason = reason_field(required=False)

    def perform(self) -> Done:
        delete_toolset(actor=self.actor, name=self.subject.name, **self.cleaned_data)
        return Done(_("The toolset is deleted."), reverse("admin:skills_app_toolset_changelist"))


@admin.register(Toolset)
class ToolsetAdmin(PageAdmin):
    row_template = "admin/skillward/access/toolset.html"
    empty_hint = _("Security groups skills into a toolset by name or tag, and grants them all at once.")
    list_display = ["name", "description", "tools", "tokens", "granted_to"]
    search_fields = ["name", "description"]
    add_form = NewToolsetForm
    forms = {"edit": ToolsetForm, "grant": GrantToolsetForm, "revoke": RevokeToolsetForm, "delete": DeleteToolsetForm}
    buttons = ("grant", "edit", "delete")

    @admin.display(description=_("tools"))
    def tools(self, toolset: Toolset) -> int:
        return toolset_cost(current_snapshot(), toolset.name).tools

    @admin.display(description=_("tokens, about"))
    def tokens(self, toolset: Toolset) -> str:
        return f"{toolset_cost(current_snapshot(), toolset.name).tokens:,}"

    @admin.display(description=_("Granted to"))
    def granted_to(self, toolset: Toolset) -> str:
        entry = current_snapshot().toolsets.get(toolset.name)
        return ", ".join(sorted(entry.holders.values())) if entry and entry.holders else str(_("Nobody"))

    def state_of(self, row: Toolset) -> Any:
        return row.facts

    def details_for(self, request: HttpRequest, row: Toolset) -> dict[str, Any]:
        snapshot = current_snapshot()
        members, future = members_of(snapshot, row.name), future_members_of(snapshot, row.name)
        return {
            "url": f"{public_url(request)}/mcp/{row.name}",
            "cost": toolset_cost(snapshot, row.name),
            "grants": toolset_grants(toolset=row),
            "members": [(version, tokens_of(version.manifest)) for version in members[:_MAX_VERSIONS_SHOWN]],
            "more_members": max(len(members) - _MAX_VERSIONS_SHOWN, 0),
            "future_members": future[:_MAX_VERSIONS_SHOWN],
            "more_future_members": max(len(future) - _MAX_VERSIONS_SHOWN, 0),
        }
