from typing import Any

from django import forms
from django.contrib import admin
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin
from governance.admin.fields import reason_field
from governance.admin.forms import ActionForm, Done
from policies.models import EndUser
from policies.models.end_users import PROFILE_FIELDS
from policies.roles import RolePermission
from skills_app.access.actions.end_users import erase_end_user, save_end_user
from skills_app.changes.refusals import invalid
from skills_app.messages import msg


class ProfileForm(ActionForm):
    title = _("Edit")
    permission = RolePermission.EDIT_END_USERS

    error_fields = {"id": "user_id"}

    def prepare(self) -> None:
        names = ["active", *PROFILE_FIELDS]
        widgets: dict[str, Any] = {"attributes": forms.Textarea(attrs={"rows": 3})}
        help_texts: dict[str, Any] = {
            "active": _("If not, every call for this user is refused, also those that wait."),
            "internal": _("May be routed to staging versions."),
            "timezone": _("Such as Asia/Shanghai"),
        }
        self.fields |= forms.fields_for_model(EndUser, names, widgets=widgets, help_texts=help_texts)
        self.initial = forms.model_to_dict(self.subject or EndUser(), names)

    def perform(self) -> Done:
        given = {"user_id": str(self.subject), **self.cleaned_data}
        given["attributes"] = given["attributes"] or {}
        return Done(_("The profile is saved."), save_end_user(actor=self.actor, **given)[0])


class NewProfileForm(ProfileForm):
    title = _("Add an end user")
    intro = _("A user with no profile is treated as external, with these defaults.")
    field_order = ["user_id"]

    user_id = forms.CharField(label=_("Id"), help_text=_("As agents send it in X-User-ID."), max_length=200)

    def perform(self) -> Done:
        if EndUser.objects.filter(user_id=self.cleaned_data["user_id"]).exists():
            raise invalid("user_id", msg("That user has a profile."), msg("Edit it instead."))
        return super().perform()


class EraseForm(ActionForm):
    title = submit = _("Erase")
    intro = _(
        "Erases the user's profile, consents and connections, and the inputs and outputs of their calls, and cancels "
        "those that have not started. Calls' records and the audit log stay, under the user's id. It cannot be undone."
    )
    tone = "bad"
    permission = RolePermission.ERASE_END_USERS

    reason = reason_field(required=False)

    def perform(self) -> Done:
        erase_end_user(actor=self.actor, must_exist=True, **{"user_id": str(self.subject), **self.cleaned_data})
        return Done(_("The user is erased."), reverse("admin:policies_enduser_changelist"))


class EraseByIdForm(EraseForm):
    title = _("Erase a user by id")
    field_order = ["user_id"]

    user_id = forms.CharField(label=_("Id"), help_text=_("They need have no profile."), max_length=200)


@admin.register(EndUser)
class EndUserAdmin(PageAdmin):
    row_template = "admin/skillward/access/enduser.html"
    permission = RolePermission.READ_END_USERS
    empty_hint = _(
        "Record an end user to give them a language, a time zone or an access level. Calls work without that."
    )
    list_display = ["user_id", "active", "internal", "timezone", "language", "access_level"]
    list_filter = ["active", "internal", "access_level"]
    search_fields = ["user_id"]
    add_form = NewProfileForm
    forms = {"edit": ProfileForm, "erase": EraseForm}
    buttons = ("edit", "erase")
    list_forms = {"erase": EraseByIdForm}
    list_buttons = ("erase",)
