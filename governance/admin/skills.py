from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth.models import Group
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html_join
from django.utils.translation import gettext_lazy as _

from governance.addresses import public_url
from governance.admin.charts import Charts
from governance.admin.connect import curl_line
from governance.admin.forms import ActionForm, Done, needed_warning, reason_field
from governance.admin.screen import Screen
from governance.admin.upload import UploadForm
from governance.templatetags.skillward import badge, status_badge, word
from policies.models import Account, Rule
from policies.roles import ROLE_NAMES, Power, Right
from skills_app.access.actions.grants import grant_right, revoke_right
from skills_app.access.grants import grants_on
from skills_app.calls.runtime import current_snapshot
from skills_app.changes.lookups import find_holder
from skills_app.models import Call, Skill, Status
from skills_app.registry.dependencies import dependents_of, needs_of, stranded_without
from skills_app.releases.actions.statuses import set_enabled
from skills_app.rights import may_stop


class KillForm(ActionForm):
    title = submit = _("Switch off")
    intro = _("Every version stops answering at once, for every user, until the skill is switched on again.")
    tone = "bad"
    enables = False

    reason = reason_field(required=False)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Skill) -> bool:
        return may_stop(actor, subject)

    @classmethod
    def applies_to(cls, subject: Skill) -> bool:
        return subject.enabled != cls.enables

    def warnings(self) -> list[Any]:
        return [] if self.enables else needed_warning(stranded_without(self.subject))

    def perform(self) -> Done:
        set_enabled(actor=self.actor, name=self.subject.name, enabled=self.enables, **self.cleaned_data)
        message = _("%(skill)s is switched on.") if self.enables else _("%(skill)s is switched off.")
        return Done(message % {"skill": self.subject})


class ReviveForm(KillForm):
    title = submit = _("Switch on")
    intro = _("Its versions answer again, each for the users that it had.")
    tone = "primary"
    enables = True


class _GroupField(forms.ModelChoiceField):
    def label_from_instance(self, group: Any) -> str:
        return word(group.name) if group.name in ROLE_NAMES else group.name


class GrantForm(ActionForm):
    title = submit = _("Grant a right")
    power = Power.EDIT_GRANTS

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


def current_versions(skill: Skill) -> str:
    current = [v for v in skill.versions.all() if v.status in (Status.DEV, Status.STAGING, Status.ACTIVE)]
    rows = ((version.number, status_badge(version)) for version in current or [skill.leading_version])
    return format_html_join("", '<div class="sw-line">{} {}</div>', rows)


@admin.register(Skill)
class SkillScreen(Screen):
    empty_hint = _("An author registers a manifest here, or imports an API under Imports.")
    list_display = ["name", "title", "versions_now", "tags", "switch"]
    list_filter = ["enabled", "versions__status", "versions__tags__name"]
    search_fields = ["name", "versions__title", "versions__description"]
    add_form = UploadForm
    forms = {"grant": GrantForm, "revoke": RevokeForm, "kill": KillForm, "revive": ReviveForm}
    buttons = ("grant", "kill", "revive")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Skill]:
        return Skill.objects.prefetch_related("versions__breaker")

    @admin.display(description=_("title"))
    def title(self, skill: Skill) -> str:
        return skill.leading_version.title

    @admin.display(description=_("versions"))
    def versions_now(self, skill: Skill) -> str:
        return current_versions(skill)

    @admin.display(description=_("tags"))
    def tags(self, skill: Skill) -> str:
        return ", ".join(skill.leading_version.manifest.tags)

    @admin.display(description=_("switch"), ordering="enabled")
    def switch(self, skill: Skill) -> str:
        return badge(_("on"), "good") if skill.enabled else badge(_("switched off"), "bad")

    def details_for(self, request: HttpRequest, row: Skill) -> dict[str, Any]:
        version = row.leading_version
        policies = [p for p in current_snapshot().policies if p.covers_skill(row.name, version.manifest.tags)]
        needs = list(needs_of(version))
        needed = Skill.objects.in_bulk([need.name for need in needs], field_name="name")
        return {
            "version": version,
            "curl": curl_line(public_url(request), version),
            "charts": Charts(request.GET.get("range", ""), timezone.now(), row.name),
            "needs": [(need, needed.get(need.name)) for need in needs],
            "dependents": dependents_of(row),
            "rules": Rule.objects.filter(name__in=[policy.name for policy in policies]),
            "grants": grants_on(row),
            "calls": Call.objects.filter(skill_name=row.name)[:10],
        }
