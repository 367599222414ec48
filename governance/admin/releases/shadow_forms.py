"""The forms that set shadow traffic, ignore a path, and save a call as an example."""

from typing import Any, cast

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import NamesField, PercentField
from governance.admin.forms import ActionForm, Done, Shown
from governance.admin.releases.rollout_forms import RolloutForm
from policies.models import Account
from skills_app.errors import SkillwardError
from skills_app.formats.tolerances import Tolerance
from skills_app.infra.encryption import sign
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import translated
from skills_app.models import Call, Rollout, Skill
from skills_app.releases.actions.examples import ExamplePlan, can_be_an_example, plan_example, save_example
from skills_app.releases.actions.rollouts import tolerate_path
from skills_app.rights import may_add_examples


class ShadowForm(RolloutForm):
    title = _("Set shadow traffic")
    intro = _(
        "Real calls are copied to the staging version after their callers have their replies. "
        "A read is run, which the upstream may charge for. A write is never sent: only its request is compared."
    )

    ratio = PercentField(label=_("Share of calls to copy (%)"), help_text=_("0 stops it."))
    ignore = NamesField(
        label=_("Paths to ignore"),
        help_text=_(
            "One on each line, such as generated_at or items[*].id. Times and ids are usually found without this."
        ),
        required=False,
    )
    unordered = NamesField(label=_("Lists whose order does not matter"), required=False)
    restart = forms.BooleanField(label=_("Forget the calls that were compared so far"), required=False)

    @classmethod
    def applies_to(cls, subject: Rollout) -> bool:
        return subject.skill.kind != SkillKind.PACKAGE

    def prepare(self) -> None:
        self.initial = self.subject.shadow
        for key in Tolerance._fields:
            cast(NamesField, self.fields[key]).saved_names = self.initial[key]

    def perform(self) -> Done:
        self.update(shadow=self.cleaned_data)
        return Done(_("The shadow traffic is set."))


class IgnorePathForm(RolloutForm):
    title = submit = _("Ignore")
    inline = True
    key = "ignore"

    path = forms.CharField(label=_("Path"), max_length=200)

    def perform(self) -> Done:
        tolerate_path(actor=self.actor, name=self.subject.skill.name, key=self.key, **self.cleaned_data)
        text = _("%(path)s is ignored, with everything inside it.")
        return Done((text if self.key == "ignore" else _("The order of %(path)s is ignored.")) % self.cleaned_data)


class IgnoreOrderForm(IgnorePathForm):
    title = submit = _("Ignore the order")
    key = "unordered"


class ExampleForm(ActionForm):
    title = submit = _("Save as an example")
    intro = _("Every agent that may call this skill can read its examples. Check that nothing private is left.")
    template = "admin/skillward/calls/example.html"
    has_preview = False

    mask = NamesField(
        label=_("More fields to mask"),
        help_text=_("Their paths, one on each line, such as customer.name."),
        required=False,
    )

    @classmethod
    def is_allowed(cls, actor: Account, subject: Call) -> bool:
        return any(may_add_examples(actor, skill) for skill in Skill.objects.filter(name=subject.skill_name))

    @classmethod
    def applies_to(cls, subject: Call) -> bool:
        return can_be_an_example(subject)

    def _plan(self) -> ExamplePlan:
        return plan_example(actor=self.actor, call=self.subject, mask=getattr(self, "cleaned_data", {}).get("mask", ()))

    def context(self) -> dict[str, Any]:
        try:
            plan = self._plan()
        except SkillwardError as error:
            return {"problem": not self.errors and translated(error.full_message)}
        return {"plan": plan, "shown": sign("example", plan.example)}

    def perform(self) -> Done | Shown:
        # Only the example that the person has seen is saved.
        if self.data.get("shown") != sign("example", self._plan().example):
            return Shown(self.template, self.context() | {"was_changed": True}, is_repeatable=True)
        version = save_example(actor=self.actor, call=self.subject, **self.cleaned_data)[0]
        return Done(_("The example is saved in %(version)s.") % {"version": version}, version)
