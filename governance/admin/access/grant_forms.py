from typing import Any

from django import forms
from django.contrib.auth.models import Group
from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ActionForm, Done
from governance.templatetags.skillward import word
from policies.models import Account
from policies.roles import ROLE_NAMES, Right, RolePermission
from skills_app.access.actions.grants import grant_right, revoke_right
from skills_app.changes.lookups import find_holder


class _GroupField(forms.ModelChoiceField):
    def label_from_instance(self, group: Any) -> str:
        return word(group.name) if group.name in ROLE_NAMES else group.name


class GrantForm(ActionForm):
    title = submit = _("Grant a right")
    permission = RolePermission.EDIT_GRANTS

    account = forms.ModelChoiceField(Account.objects.all(), to_field_name="name", label=_("Account"), required=False)
    group = _GroupField(Group.objects.order_by("name"), to_field_name="name", label=_("Or group"), required=False)
    right = forms.ChoiceField(
        label=_("Right"),
        initial=Right.CALL.value,
        widget=forms.RadioSelect,
        choices=[
            (Right.CALL.value, _("call: use its released versions")),
            (Right.DEVELOP.value, _("develop: register versions, and call any of them")),
            (Right.RELEASE.value, _("release: be its owner. Other owners then lose their say")),
        ],
    )

    def holder(self) -> Account | Group:
        return find_holder(*(getattr(self.cleaned_data[kind], "name", None) for kind in ("account", "group")))

    def perform(self) -> Done:
        grant_right(actor=self.actor, skills=[self.subject], holder=self.holder(), right=self.cleaned_data["right"])
        return Done(_("The right is granted."))


class RevokeForm(GrantForm):
    title = submit = _("Revoke a right")
    tone = "bad"

    def perform(self) -> Done:
        revoke_right(actor=self.actor, skill=self.subject, holder=self.holder(), right=self.cleaned_data["right"])
        return Done(_("The right is revoked."))
