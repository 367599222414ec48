from typing import Any

from django import forms
from django.contrib.auth.models import Group
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import AccountField, reason_field
from governance.admin.forms import ActionForm, Done
from governance.templatetags.skillward import word
from policies.models import Account
from policies.roles import ROLE_NAMES, Right, RolePermission
from skills_app.access.actions.grants import grant_right, revoke_right
from skills_app.changes.lookups import find_holder
from skills_app.consequences.sentences import first_few
from skills_app.messages import translated
from skills_app.registry.dependencies import with_steps


class _GroupField(forms.ModelChoiceField):
    def label_from_instance(self, group: Any) -> str:
        return word(group.name) if group.name in ROLE_NAMES else group.name


class HolderForm(ActionForm):
    """The fields that name an account or a group."""

    permission = RolePermission.EDIT_GRANTS

    account = AccountField(Account.objects.all(), label=_("Account"), required=False)
    group = _GroupField(Group.objects.order_by("name"), to_field_name="name", label=_("Or group"), required=False)

    def holder(self) -> Account | Group:
        return find_holder(*(getattr(self.cleaned_data[kind], "name", None) for kind in ("account", "group")))


class RightForm(HolderForm):
    title = submit = _("Grant a right")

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


class GrantForm(RightForm):
    with_steps = forms.BooleanField(label=_("Also let them call the skills that it calls"), required=False)

    def prepare(self) -> None:
        self._steps = with_steps([self.subject])[1:]
        if self._steps:
            names = translated(first_few([skill.name for skill in self._steps]))
            self.fields["with_steps"].help_text = _("It runs only for those who may call these: %(names)s.") % {
                "names": names
            }
        else:
            del self.fields["with_steps"]

    def perform(self) -> Done:
        right, steps = self.cleaned_data["right"], self._steps if self.cleaned_data.get("with_steps") else []
        is_new = grant_right(actor=self.actor, skills=[self.subject], holder=self.holder(), right=right, steps=steps)
        return Done(_("The right is granted.") if is_new else _("They had this grant already."))


class RevokeForm(RightForm):
    title = submit = _("Revoke a right")
    tone = "bad"

    reason = reason_field(required=False)

    def perform(self) -> Done:
        given = {name: self.cleaned_data[name] for name in ("right", "reason")}
        revoke_right(actor=self.actor, skill=self.subject, holder=self.holder(), **given)
        return Done(_("The grant is revoked."))
