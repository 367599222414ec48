import re
import unicodedata
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import DurationField, NamesField, PercentField, accounts_field, reason_field
from governance.admin.forms import ActionForm, Done
from policies.models import Account
from skills_app.access.grants import agents_that_may_call
from skills_app.manifests.manifest import SkillKind
from skills_app.models import Ramp, Rollout
from skills_app.releases.actions.rollouts import update_rollout
from skills_app.releases.actions.statuses import roll_back
from skills_app.releases.ramp_decision import DEFAULT_HOLD, DEFAULT_STEPS, MAX_STEPS
from skills_app.rights import may_release
from skills_app.stats.gates import MAX_CALLS, MAX_MILLISECONDS

_MAX_TESTERS, _MAX_ID_LENGTH = 1000, 200


class RolloutForm(ActionForm):
    @classmethod
    def is_allowed(cls, actor: Account, subject: Rollout) -> bool:
        return may_release(actor, subject.skill)

    def update(self, **given: Any) -> None:
        update_rollout(actor=self.actor, name=self.subject.skill.name, **given)


class NewerVersionForm(RolloutForm):
    """A form for the newer active version. It posts the number that the page showed, so it never acts on another."""

    version = forms.CharField(label=_("Version"), max_length=64, widget=forms.HiddenInput)

    @classmethod
    def applies_to(cls, subject: Rollout) -> bool:
        return bool(subject.skill.active_versions())

    def prepare(self) -> None:
        self.active = self.subject.skill.active_versions()
        self.initial.setdefault("version", self.active[0].number if self.active else "")


class ShareForm(NewerVersionForm):
    title, submit = _("Set the share"), _("Apply")
    inline = True

    traffic_ratio = PercentField(label=_("Share of users (%)"))

    def prepare(self) -> None:
        super().prepare()
        self.initial["traffic_ratio"] = float(self.active[0].traffic_ratio) if self.active else None

    def perform(self) -> Done:
        self.update(**self.cleaned_data)
        return Done(_("The share is set."))


class RollbackForm(NewerVersionForm):
    title = submit = _("Roll back")
    tone = "bad"

    reason = reason_field(required=False)

    def prepare(self) -> None:
        super().prepare()
        self.intro = _("%(newer)s stops answering at once.") % {"newer": self["version"].value()}

    def perform(self) -> Done:
        number, reason = self.cleaned_data["version"], self.cleaned_data["reason"]
        version = roll_back(actor=self.actor, name=self.subject.skill.name, number=number, reason=reason)
        return Done(_("%(version)s is rolled back.") % {"version": version})


class RampForm(NewerVersionForm):
    title = submit = _("Start a ramp")
    intro = _("It raises the share step by step while the calls meet the gate, and rolls back when they do not.")

    steps = forms.CharField(
        label=_("Steps (% of users)"),
        help_text=_("It begins at the present share, if there is one, and never lowers it."),
        initial=", ".join(f"{step * 100:g}" for step in DEFAULT_STEPS),
    )
    hold = DurationField(label=_("Time at each step"), initial=DEFAULT_HOLD)

    @classmethod
    def applies_to(cls, subject: Rollout) -> bool:
        below_everyone = any(version.traffic_ratio < 1 for version in subject.skill.active_versions()[:1])
        return below_everyone and not StopRampForm.applies_to(subject)

    def clean_steps(self) -> list[float | None]:
        steps = re.findall(r"[^\s,;、%]+", unicodedata.normalize("NFKC", self.cleaned_data["steps"]))
        if len(steps) > MAX_STEPS:
            raise forms.ValidationError(_("A ramp has at most %(most)s steps.") % {"most": MAX_STEPS})
        return [PercentField().clean(step) for step in steps]

    def perform(self) -> Done:
        self.update(version=self.cleaned_data.pop("version"), ramp=self.cleaned_data)
        return Done(_("The ramp has started."))


class StopRampForm(NewerVersionForm):
    title = submit = _("Stop the ramp")
    inline = True

    @classmethod
    def applies_to(cls, subject: Rollout) -> bool:
        return Ramp.objects.filter(skill=subject.skill).exists()

    def perform(self) -> Done:
        self.update(ramp=None, **self.cleaned_data)
        return Done(_("The ramp is stopped. The share stays where it is."))


class TestersForm(RolloutForm):
    title = _("Choose testers")
    intro = _("They get the version that is in staging, if there is one. So does a share of internal users.")

    users = NamesField(label=_("End users"), help_text=_("Their ids, one on each line."), required=False)
    agents = accounts_field(_("Agents"), _("Every user of a ticked agent gets staging."))
    staging_ratio = PercentField(label=_("Share of internal users (%)"))

    def prepare(self) -> None:
        self.initial = {**self.subject.testers, "staging_ratio": self.subject.staging_ratio}
        names = [*agents_that_may_call(self.subject.skill).values_list("name", flat=True), *self.subject.tester_agents]
        fields: Any = self.fields
        fields["agents"].queryset = Account.objects.filter(name__in=names)
        fields["users"].saved_names = self.subject.tester_users
        if not names:
            fields["agents"].help_text = _("No agent may call this skill yet. Security grants that.")

    def clean_users(self) -> list[str]:
        users: list[str] = self.cleaned_data["users"]
        if len(users) > _MAX_TESTERS or any(len(user) > _MAX_ID_LENGTH for user in users):
            text = _("List at most %(most)s ids, each of at most %(longest)s characters.")
            raise forms.ValidationError(text % {"most": _MAX_TESTERS, "longest": _MAX_ID_LENGTH})
        return users

    def perform(self) -> Done:
        testers = {"users": self.cleaned_data["users"], "agents": [a.name for a in self.cleaned_data["agents"]]}
        self.update(testers=testers, staging_ratio=self.cleaned_data["staging_ratio"])
        return Done(_("The testers are saved."))


class GateForm(RolloutForm):
    title = _("Change the gate")
    intro = _("What a version must show to leave staging, and at each step of a ramp. Every change is audited.")

    hold = DurationField(label=_("Time in staging"))
    min_calls = forms.IntegerField(label=_("Successful calls"), min_value=0, max_value=MAX_CALLS)
    success_rate = PercentField(
        label=_("Lowest success rate (%)"), help_text=_("Bad input and denials do not count against a version.")
    )
    p95_ms = forms.IntegerField(
        label=_("Highest p95 (ms)"),
        help_text=_("95 calls in 100 must be at least this fast. Leave it empty for no limit."),
        min_value=1,
        max_value=MAX_MILLISECONDS,
        required=False,
    )
    max_differing = PercentField(
        label=_("Shadows that may differ or fail (%)"),
        help_text=_("With a number, a version needs shadow traffic to leave staging. Leave it empty for no limit."),
        required=False,
    )
    reason = reason_field(required=False)

    def prepare(self) -> None:
        self.initial = self.subject.gate.as_dict()
        if self.subject.skill.kind == SkillKind.PACKAGE:
            del self.fields["max_differing"]

    def perform(self) -> Done:
        self.update(reason=self.cleaned_data.pop("reason"), gate=self.cleaned_data)
        return Done(_("The gate is saved."))


class DriftForm(RolloutForm):
    title = _("Change")
    intro = _("Agents always see the approved text. But an upstream whose text has changed may also act differently.")

    pause_on_drift = forms.BooleanField(label=_("Switch the skill off when its MCP server changes it"), required=False)

    def prepare(self) -> None:
        self.initial = {"pause_on_drift": self.subject.pause_on_drift}

    def perform(self) -> Done:
        self.update(**self.cleaned_data)
        return Done(_("The setting is saved."))
