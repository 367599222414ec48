from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import PercentField, reason_field
from governance.admin.forms import ActionForm, Done
from policies.models import Account
from policies.roles import RolePermission
from skills_app.formats.durations import duration_in_words, parse_duration
from skills_app.infra import clock
from skills_app.messages import translated
from skills_app.models import Status, Version
from skills_app.releases.actions.statuses import may_return_as_older, set_status
from skills_app.releases.ramp_decision import DEFAULT_HOLD, DEFAULT_STEPS
from skills_app.releases.review_state import gate_state, reviews_of
from skills_app.rights import may_develop, may_release, may_stop
from skills_app.stats.gates import as_percent


class StatusForm(ActionForm):
    status: Status
    from_statuses: set[Status]

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_release(actor, subject.skill)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return subject.status in cls.from_statuses

    def move(self, **given: Any) -> Done:
        version = set_status(actor=self.actor, name=self.subject.skill.name, number=self.subject.number, **given)
        message = _("%(version)s is now %(status)s.") % {"version": version, "status": version.get_status_display()}
        return Done(message, version.skill.rollout if version.status == Status.ACTIVE else None)

    def perform(self) -> Done:
        return self.move(status=self.status, **self.cleaned_data)


class StageForm(StatusForm):
    title = submit = _("Move to staging")
    intro = _("Its testers and a share of internal users start to get it. From here on its content never changes.")
    tone = "primary"
    status, from_statuses = Status.STAGING, {Status.DEV}

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_develop(actor, subject.skill) or may_release(actor, subject.skill)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return super().applies_to(subject) and bool((reviews := reviews_of(subject)).security) and not reviews.rejection


class RestoreForm(StatusForm):
    title = submit = _("Restore")
    intro = _("It becomes active. Any agent that may call the skill can then ask for it by number.")
    status, from_statuses = Status.ACTIVE, {Status.DEPRECATED, Status.INACTIVE}

    ramp = forms.ChoiceField(label=_("How it reaches users"), widget=forms.RadioSelect)
    traffic_ratio = PercentField(label=_("Share of users to start with (%)"), required=False)
    close_breaker = forms.BooleanField(label=_("Close its circuit breaker, which is open"), required=False)
    reason = reason_field(required=False)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return super().applies_to(subject) and (subject.status == Status.STAGING or subject.activation is not None)

    def prepare(self) -> None:
        ramp = _("By a ramp, which rolls back if it fails: %(steps)s, for %(hold)s each") % {
            "steps": ", ".join(map(as_percent, DEFAULT_STEPS)),
            "hold": translated(duration_in_words(parse_duration(DEFAULT_HOLD))),
        }
        ways, active = {"share": _("By hand, from the share below"), "ramp": ramp}, self.subject.skill.active_versions()
        self.initial.update(ramp="share", traffic_ratio=0.0 if active else 1.0)
        if may_return_as_older(self.subject):
            ways["older"] = _("As the older version, for the users whom %(number)s does not serve") % {
                "number": active[0].number
            }
            self.initial["ramp"] = "older" if active[0].traffic_ratio < 1 else "share"
        self.fields["ramp"].choices = ways  # type: ignore[attr-defined]
        if self.subject.health != "degraded":
            del self.fields["close_breaker"]

    def perform(self) -> Done:
        given, way = self.cleaned_data, self.cleaned_data["ramp"]
        given |= {"ramp": way == "ramp", "as_older": way == "older"} | (
            {} if way == "share" else {"traffic_ratio": None}
        )
        return super().perform()


class ActivateForm(RestoreForm):
    title = submit = _("Activate")
    tone = "primary"
    from_statuses = {Status.STAGING}
    field_order = ["ramp", "traffic_ratio", "waive_traffic", "close_breaker", "reason"]

    waive_traffic = forms.BooleanField(
        label=_("Do not wait for the gate's time and number of calls"),
        help_text=_("For a skill with little traffic. It needs a reason, and never excuses failed or slow calls."),
        required=False,
    )

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return super().applies_to(subject) and bool((reviews := reviews_of(subject)).owner) and not reviews.rejection

    def prepare(self) -> None:
        super().prepare()
        if not gate_state(self.subject, clock.now()).shortfalls and "waive_traffic" not in self.data:
            del self.fields["waive_traffic"]


class DeprecateForm(StatusForm):
    title = submit = _("Deprecate")
    intro = _("No user is routed to it any more. Agents that ask for it by number still get it, with a notice.")
    status, from_statuses = Status.DEPRECATED, {Status.ACTIVE}

    reason = reason_field(required=False)


class DeactivateForm(DeprecateForm):
    title = submit = _("Deactivate")
    intro = _("It stops answering, even for agents that ask for it by number.")
    tone = "bad"
    status, from_statuses = Status.INACTIVE, {Status.STAGING, Status.ACTIVE, Status.DEPRECATED}

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_stop(actor, subject.skill)


class ForceForm(ActionForm):
    title = submit = _("Force a status")
    intro = _("This skips the usual steps. The version is marked as forced wherever it is shown.")
    permission = RolePermission.FORCE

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
        return Done(_("%(version)s is now %(status)s.") % {"version": version, "status": version.get_status_display()})
