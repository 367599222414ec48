"""The base of every form that writes a rule, and the form for writing a rule in CEL."""

from decimal import Decimal
from typing import TYPE_CHECKING, Any

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import DurationField, KindsField, LinesField, NamesField, reason_field
from governance.admin.forms import ActionForm, Done, Shown
from policies.approvers import DEFAULT_APPROVERS, GROUP, KEYWORDS, OWNERS, SECURITY, USER, groups_among
from policies.models import Effect, Mode, Phase
from policies.models.rules import PHASES
from policies.roles import RolePermission
from skills_app.calls.runtime import current_snapshot
from skills_app.rules.actions import save_rule
from skills_app.rules.coverage import warnings_for
from skills_app.rules.replay import REPLAY_DAYS, replay
from skills_app.rules.validation import draft_rule

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

_SHARED_FIELDS = ("name", "skills", "tags", "agents", "mode", "message", "suggestion")
_APPROVER_FIELDS = ("approvers", "approver_groups")


def names_field(label: "StrOrPromise", help_text: "StrOrPromise" = "", **options: Any) -> NamesField:
    return NamesField(label=label, help_text=help_text, widget=forms.Textarea(attrs={"rows": 2}), **options)


def per_field(**options: Any) -> forms.ChoiceField:
    choices = {
        "user": _("Each end user"),
        "agent": _("Each agent"),
        "context": _("Each context"),
        "all": _("Everyone together"),
    }
    return forms.ChoiceField(label=_("Counted for"), choices=choices, initial="user", **options)


def amount_field(label: "StrOrPromise", **options: Any) -> forms.DecimalField:
    return forms.DecimalField(label=label, min_value=0, max_digits=15, **options)


def as_number(amount: Decimal) -> int | float:
    return float(amount) if amount % 1 else int(amount)


class RuleForm(ActionForm):
    """The fields that all rules share. A subclass's extra fields define the condition and effect."""

    permission = RolePermission.EDIT_RULES
    template = "admin/skillward/rules/rule_form.html"
    preview_defaults = {"name": "…"}
    # True for a form whose rule can require approval.
    has_approvers = False

    name = forms.CharField(label=_("Name"), help_text=_("Agents see it when it refuses a call."), max_length=100)
    skills = names_field(_("Skills"), _("Empty for all."), required=False)
    tags = names_field(
        _("Only skills with one of these tags"),
        _("If skills are named too, only those that have such a tag."),
        required=False,
    )
    agents = names_field(_("Agents"), _("Empty for all."), required=False)
    mode = forms.ChoiceField(
        label=_("Mode"),
        help_text=_("An observed rule is recorded on each call, and stops none."),
        choices=Mode.choices,
        initial=Mode.ENFORCE.value,
    )
    message = forms.CharField(
        label=_("Message"), help_text=_("Why a call is refused."), max_length=1000, required=False
    )
    suggestion = forms.CharField(
        label=_("Suggestion"), help_text=_("What the model should do then."), max_length=1000, required=False
    )
    reason = reason_field(required=False)
    approvers = forms.MultipleChoiceField(
        label=_("Who may approve"),
        help_text=_("Any one of these decides. The user confirms on their own page, and no agent can do it for them."),
        choices={SECURITY: _("Security"), OWNERS: _("The skill's owners"), USER: _("The call's user")},
        initial=list(DEFAULT_APPROVERS),
        widget=forms.CheckboxSelectMultiple,
        required=False,
    )
    approver_groups = names_field(_("And the members of these groups"), _("They need no role."), required=False)

    def prepare(self) -> None:
        self.is_change = "replay" not in self.data
        self.extra_fields = [name for name in self.fields if name not in RuleForm.base_fields]
        for name in () if self.has_approvers else _APPROVER_FIELDS:
            del self.fields[name]
        self.order_fields(["name", *self.extra_fields, *_APPROVER_FIELDS])
        if rule := self.subject:
            self.initial = {name: getattr(rule, name) for name in _SHARED_FIELDS} | self.extra_initial()
            if self.has_approvers and rule.approvers:
                self._show_approvers(rule.approvers)

    def _show_approvers(self, approvers: list[str]) -> None:
        groups = groups_among(approvers)
        self.initial.update(approvers=[name for name in approvers if name in KEYWORDS], approver_groups=groups)
        self.fields["approver_groups"].saved_names = groups  # type: ignore[attr-defined]

    def extra_initial(self) -> dict[str, Any]:
        raise NotImplementedError

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        """Returns the rule's condition and effect, and optionally a default message and suggestion."""
        raise NotImplementedError

    def recipe(self) -> dict[str, Any] | None:
        return None

    def perform(self) -> Done | Shown:
        given = self.cleaned_data
        document = self.definition(given) | {name: given[name] for name in _SHARED_FIELDS if given[name]}
        if document["effect"] == Effect.REQUIRE_APPROVAL:
            document["approvers"] = [*given["approvers"], *(GROUP + name for name in given["approver_groups"])]
        if "replay" in self.data:
            rule, snapshot = draft_rule(document), current_snapshot()
            found = {
                "replay": replay(snapshot, rule, REPLAY_DAYS, self.actor),
                "rule_warnings": warnings_for(rule, snapshot),
            }
            return Shown(self.template, found | {"days": REPLAY_DAYS}, is_repeatable=True)
        saved = save_rule(
            actor=self.actor, given=document, replacing=self.subject, reason=given["reason"], recipe=self.recipe()
        )
        return Done(_("The rule is saved."), saved)


class CelRuleForm(RuleForm):
    has_approvers = True
    title = _("Write a rule in CEL")
    error_fields = {"mask": "kinds"}

    when = forms.CharField(
        label=_("When"),
        help_text=_(
            "CEL over input, found, skill, agent, user, consent, history and now, and for a result also output."
            " Empty for always."
        ),
        required=False,
        widget=forms.Textarea(attrs={"rows": 3, "spellcheck": "false", "placeholder": "input.price > 100"}),
    )
    effect = forms.ChoiceField(label=_("Effect"), choices=Effect.choices)
    kinds = KindsField(label=_("Kinds of data to mask"), required=False)
    paths = LinesField(
        label=_("Fields to mask"),
        help_text=_("One path a line, such as customers[*].salary, or **.salary for any depth."),
        required=False,
    )
    checker = forms.CharField(
        label=_("Checker"),
        help_text=_("A released, read-only skill. It gets skill, phase and value, and answers allow and reason."),
        max_length=64,
        required=False,
    )
    phase = forms.ChoiceField(label=_("What it checks"), choices=Phase.choices, required=False)
    max = amount_field(_("At most"), required=False)
    window = DurationField(label=_("In"), initial="1d", required=False)
    per = per_field(required=False)
    amount = forms.CharField(label=_("Amount"), help_text=_("CEL, such as input.price. Empty for 1."), required=False)
    values = forms.JSONField(
        label=_("Values"),
        help_text=_("A JSON object, which the skill gets as context.policy_rules."),
        required=False,
        widget=forms.Textarea(attrs={"rows": 3}),
    )

    def extra_initial(self) -> dict[str, Any]:
        rule = self.subject
        limit = {"max": None, "window": "1d", "per": "user", "amount": ""} | (rule.limit or {})
        own = {name: getattr(rule, name) for name in ("when", "effect", "values", "checker", "phase")}
        return own | limit | {"kinds": [], "paths": []} | (rule.mask or {})

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        effect = given["effect"]
        part = {"when": given["when"].replace("\r\n", "\n"), "effect": effect}
        part["phase"] = given["phase"] if given["phase"] in PHASES[effect] else PHASES[effect][0]
        if effect == Effect.MASK:
            part["mask"] = {"kinds": given["kinds"], "paths": given["paths"]}
        if effect == Effect.CHECK:
            part["checker"] = given["checker"]
        if effect in (Effect.RATE_LIMIT, Effect.BUDGET):
            amount = given["amount"] if effect == Effect.BUDGET else None
            limit = {"per": given["per"], "window": given["window"], "amount": amount}
            part["limit"] = {key: value for key, value in limit.items() if value}
            part["limit"] |= {} if given["max"] is None else {"max": as_number(given["max"])}
        return part | ({"values": given["values"]} if effect == Effect.PROVIDE else {})
