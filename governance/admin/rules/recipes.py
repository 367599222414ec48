"""Recipes are forms for common rules, which a person fills in without writing CEL."""

import json
import re
from dataclasses import replace
from typing import Any

from django import forms
from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import translation
from django.utils.dates import WEEKDAYS
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import LinesField, NamesField
from governance.admin.forms import Done, Shown
from governance.admin.rules.forms import RuleForm, amount_field, as_number, names_field, per_field
from policies import recipes
from policies.models import Effect
from skills_app.access.actions.end_users import check_time_zone
from skills_app.changes.refusals import invalid
from skills_app.messages import ENGLISH, msg, packed


def _input_field(label: Any, example: str, **options: Any) -> forms.RegexField:
    return forms.RegexField(
        r"^(?!input\.)[^.]+(\.[^.]+)*$",
        label=label,
        help_text=_("As the skill's input names it. Dots lead into objects."),
        error_messages={"invalid": _("Write the field's name alone, such as price or order.total.")},
        strip=True,
        max_length=200,
        widget=forms.TextInput(attrs={"placeholder": example}),
        **options,
    )


def _time_field(label: Any, initial: str) -> forms.TimeField:
    return forms.TimeField(label=label, initial=initial, widget=forms.TimeInput(attrs={"type": "time"}))


def denial(when: str, message: str, suggestion: str) -> dict[str, Any]:
    return {"effect": Effect.DENY.value, "when": when, "message": message, "suggestion": suggestion}


class Recipe(RuleForm):
    kind: str
    # If true, the rule must name skills or tags: its condition fails, and denies the call, where a field is missing.
    needs_scope = False

    def extra_initial(self) -> dict[str, Any]:
        return self.subject.recipe["fields"]

    def prepare(self) -> None:
        super().prepare()
        if self.subject:
            # Clear a message or suggestion that the recipe generated, so that it is generated from the edited values.
            for name, generated in self.subject.recipe["worded"].items():
                if self.initial[name] == generated:
                    self.initial[name] = ""
        if self.needs_scope:
            self.fields["skills"].help_text = _("Name them here, or leave this empty and give a tag below.")

    def clean(self) -> None:
        if self.needs_scope and not self.cleaned_data.get("skills") and not self.cleaned_data.get("tags"):
            self.add_error("skills", _("Name the skills, or a tag, that this is for. It would deny calls to others."))

    def recipe(self) -> dict[str, Any]:
        values = {name: self.cleaned_data[name] for name in self.extra_fields}
        part = self.definition(self.cleaned_data)
        return {
            "kind": self.kind,
            "fields": json.loads(json.dumps(values, cls=DjangoJSONEncoder)),
            "worded": {k: part[k] for k in ("message", "suggestion") if k in part},
            "suggestion": packed(part.get("suggestion")),
        }


class WorkingHours(Recipe):
    kind, title = "working-hours", _("Working hours")
    intro = _("Denies calls outside these hours.")

    zone = forms.CharField(
        label=_("Time zone"),
        help_text=_("Such as Asia/Shanghai. Empty for each end user's own."),
        initial=lambda: settings.TIME_ZONE,
        max_length=64,
        required=False,
    )
    # CEL numbers the days from Sunday, and Django from Monday.
    days = forms.TypedMultipleChoiceField(
        label=_("Days"),
        choices=[((day + 1) % 7, name) for day, name in WEEKDAYS.items()],
        coerce=int,
        initial=[1, 2, 3, 4, 5],
        widget=forms.CheckboxSelectMultiple,
    )
    start = _time_field(_("From"), "09:00")
    end = _time_field(_("Until"), "18:00")

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        if given["zone"]:
            check_time_zone("zone", given["zone"])
        if given["start"] == given["end"]:
            problem = msg("It begins and ends at the same time. Do you mean the whole day?")
            raise invalid("end", problem, msg("For that, write 00:00 to 23:59. Otherwise correct one of the two."))
        # The message is stored, and agents read it, so it is in English whatever the language of this page.
        with translation.override(ENGLISH):
            days = ", ".join(str(WEEKDAYS[(day - 1) % 7]) for day in given["days"])
        hours = {"start": given["start"], "end": given["end"], "zone": given["zone"] or msg("the user's time")}
        return denial(
            recipes.outside_hours(given["zone"], given["days"], given["start"], given["end"]),
            msg("It is allowed from {start:%H:%M} to {end:%H:%M} ({zone}) on {days}.", days=days, **hours),
            msg("Tell the user, and call again within those hours."),
        )


class ForbiddenValues(Recipe):
    kind, title = "forbidden-values", _("Forbidden values")
    intro = _("Denies a call in which a field, or any item of it, has one of these values.")

    field = _input_field(_("Field"), "country")
    forbidden = LinesField(label=_("Values"), help_text=_("One a line. The case of English letters is ignored."))

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        return denial(
            recipes.has_value(given["field"], given["forbidden"]),
            msg("That value of {field} is not allowed.", field=given["field"]),
            msg("Tell the user, or choose another value for {field}.", field=given["field"]),
        )

    def perform(self) -> Done | Shown:
        result = super().perform()
        lists = [value for value in self.cleaned_data["forbidden"] if re.search(NamesField.separators, value)]
        if lists and isinstance(result, Done):
            text = msg("“{value}” is one value. If it is a list, edit the rule and put each on a line.", value=lists[0])
            return replace(result, warning=text)
        return result


class ConsentedRecipients(Recipe):
    kind, title = "consented-recipients", _("Recipients in the consent")
    intro = _("Denies a call to anyone whom the user's consent does not list. With no list, nobody is allowed.")
    needs_scope = True

    recipient_fields = names_field(_("Fields that hold recipients"), _("Such as to, cc and bcc."), initial="to")
    constraint = forms.CharField(
        label=_("The consent's constraint that lists them"), initial="recipients", max_length=200
    )

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        return denial(
            recipes.outside_consent(given["recipient_fields"], given["constraint"]),
            msg("A recipient is not among those that the user has consented to."),
            msg("Use only the recipients in the consent, or ask the user for a new consent."),
        )


class DailySpend(Recipe):
    kind, title = "daily-spend", _("Daily spend")
    intro = _("Adds up a field over each day, and refuses the call that would pass the limit.")
    needs_scope = True

    field = _input_field(_("Field that holds the amount"), "price")
    max = amount_field(_("At most, each day"))
    per = per_field()

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        limit = {"per": given["per"], "window": "1d", "max": as_number(given["max"])}
        return {"effect": Effect.BUDGET.value, "limit": limit | {"amount": recipes.field(given["field"])}}


class CallsPerMinute(Recipe):
    kind, title = "calls-a-minute", _("Calls a minute")
    intro = _("Throttles calls beyond this many in any 60 seconds.")

    max = forms.IntegerField(label=_("At most"), min_value=1, initial=60)
    per = per_field()

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        return {"effect": Effect.RATE_LIMIT.value, "limit": {"per": given["per"], "window": "1m", "max": given["max"]}}


class PremiumOnly(Recipe):
    kind, title = "premium-only", _("Premium users only")
    intro = _("Keeps a skill, or one field of it, for users with these access levels.")

    levels = names_field(_("Access levels"), initial="premium")
    field = _input_field(_("Only when this field is given, and not false"), "priority", required=False)

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        field, levels = given["field"], ", ".join(given["levels"])
        return denial(
            recipes.not_at_level(given["levels"], field),
            msg("{what} is only for users at the level {levels}.", what=field or msg("This"), levels=levels),
            msg("Call again without {field}.", field=field) if field else msg("Tell the user what it needs."),
        )


class ProvenUser(Recipe):
    kind, title = "proven-user", _("Proven users only")
    intro = _("Denies a call that has no end user, or only the agent's word for who that is.")

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        return denial(
            "!user.proven",
            msg("This needs proof of who the user is, and X-User-ID alone is none."),
            msg("Have the user sign in from their own client, or send their X-User-Token or consent token."),
        )


class ApprovalAbove(Recipe):
    kind, title = "approval-above", _("Approval above an amount")
    intro = _("Holds a call until an approver decides, when a field is above this amount.")
    needs_scope = has_approvers = True

    field = _input_field(_("Field that holds the amount"), "price")
    threshold = amount_field(_("Needs approval above"))

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        return {
            "effect": Effect.REQUIRE_APPROVAL.value,
            "when": recipes.above(given["field"], given["threshold"]),
            "message": msg("{field} is above {threshold}.", field=given["field"], threshold=given["threshold"]),
        }


class NoWriteAfterRead(Recipe):
    kind, title = "no-write-after-read", _("No write after a sensitive read")
    intro = _("Once a context has called a sensitive skill, denies its calls to skills that write.")

    sensitive_tags = names_field(_("Tags of the sensitive skills"), required=False)
    sensitive_skills = names_field(_("And these skills"), required=False)

    def definition(self, given: dict[str, Any]) -> dict[str, Any]:
        if not given["sensitive_tags"] and not given["sensitive_skills"]:
            raise invalid("sensitive_tags", msg("Nothing is named as sensitive."), msg("Name a tag or a skill."))
        return denial(
            recipes.write_after_reading(given["sensitive_skills"], given["sensitive_tags"]),
            msg("This task has read sensitive data, so it may not send or change anything."),
            msg("Give the user your answer directly, and let them act on it."),
        )
