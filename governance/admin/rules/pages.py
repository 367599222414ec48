from dataclasses import asdict
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin, signed_in
from governance.admin.fields import reason_field
from governance.admin.forms import ActionForm, Done, Shown
from governance.admin.rules import data_recipes  # noqa: F401  It defines further subclasses of `Recipe`.
from governance.admin.rules.forms import CelRuleForm
from governance.admin.rules.recipes import Recipe
from governance.admin.rules.simulator import SimulatorForm
from governance.admin.uploads import UploadsField
from governance.downloads import rules_download
from governance.templatetags.skillward import badge
from policies.models import Account, Mode, Rule
from policies.roles import RolePermission
from skills_app.audit.renames import former_names
from skills_app.calls.rule_errors import describe_limit
from skills_app.calls.runtime import current_snapshot
from skills_app.calls.snapshot.entries import compile_rule
from skills_app.catalog.actions.applying import load_rules
from skills_app.consequences.sentences import first_few
from skills_app.models import Skill
from skills_app.models.holds import in_words
from skills_app.rules.actions import delete_rule, save_rule
from skills_app.rules.coverage import covered_skills, warnings_for
from skills_app.rules.replay import REPLAY_DAYS, replay

_LIST = "admin:policies_rule_changelist"
RECIPES = {recipe.kind: recipe for recipe in Recipe.__subclasses__()}


class EditRuleForm(CelRuleForm):
    title = _("Edit as CEL")


class EnforceForm(ActionForm):
    title = submit = _("Enforce")
    intro = _("From the next call on, it has its effect.")
    tone = "primary"
    permission = RolePermission.EDIT_RULES
    mode = Mode.ENFORCE

    reason = reason_field(required=False)

    @classmethod
    def applies_to(cls, subject: Rule) -> bool:
        return subject.mode != cls.mode

    def perform(self) -> Done:
        given = {"mode": self.mode.value}
        save_rule(actor=self.actor, given=given, replacing=self.subject, merge=True, **self.cleaned_data)
        return Done(_("The rule is saved."))


class ObserveForm(EnforceForm):
    title = submit = _("Only observe")
    intro = _("Its verdicts are still recorded, and it stops no call.")
    tone = "plain"
    mode = Mode.OBSERVE


class ReplayForm(ActionForm):
    title = submit = _("Replay")
    intro = _("Shows what this rule would have done to recorded calls. Nothing is changed.")
    template = "admin/skillward/rules/rule_form.html"
    permission = RolePermission.TRY_RULES
    is_change = False

    days = forms.IntegerField(label=_("Days to look back"), min_value=1, max_value=365, initial=REPLAY_DAYS)

    def context(self) -> dict[str, Any]:
        return {"only_replays": True}

    def perform(self) -> Shown:
        rule, days = compile_rule(self.subject.pk, self.subject.document), self.cleaned_data["days"]
        found = {"replay": replay(current_snapshot(), rule, days, self.actor), "days": days}
        return Shown(self.template, found | self.context(), is_repeatable=True)


class DeleteRuleForm(ActionForm):
    title = submit = _("Delete")
    intro = _("What was spent or counted under it is forgotten. Calls that it holds still wait for their decision.")
    tone = "bad"
    permission = RolePermission.EDIT_RULES

    reason = reason_field(required=False)

    def perform(self) -> Done:
        delete_rule(actor=self.actor, rule=self.subject, **self.cleaned_data)
        return Done(_("The rule is deleted."), reverse(_LIST))


class LoadForm(ActionForm):
    title, submit = _("Load YAML"), _("Load")
    intro = _("Rules are matched by name. All of the file takes effect, or none.")
    template = "admin/skillward/rules/rules_load.html"
    permission = RolePermission.EDIT_RULES
    use_required_attribute = False
    # The file may be older than the rules that it would replace.
    confirms_everything = True

    file = UploadsField(label=_("File"))
    prune = forms.BooleanField(label=_("Delete the rules that the file does not hold"), required=False)
    dry_run = forms.BooleanField(label=_("Only show what would change"), required=False)
    reason = reason_field(required=False)

    def prepare(self) -> None:
        self.is_change = "dry_run" not in self.data

    def perform(self) -> Shown:
        given = self.cleaned_data | {"file": self.cleaned_data["file"][0]}
        context = {"loaded": asdict(load_rules(actor=self.actor, **given)), "dry_run": given["dry_run"]}
        return Shown(self.template, context, is_repeatable=given["dry_run"])


@admin.register(Rule)
class RuleAdmin(PageAdmin):
    row_template = "admin/skillward/rules/rule.html"
    empty_hint = _("With no rules, an agent may make any call that it has a grant for. Security adds them here.")
    list_display = ["name", "effect", "mode_badge", "covers", "changed_by"]
    list_filter = ["effect", "mode"]
    search_fields = ["name", "when", "message"]
    list_before_template = "admin/skillward/rules/recipes.html"
    add_form = CelRuleForm
    list_forms = {"simulate": SimulatorForm, "load": LoadForm, **RECIPES}
    list_buttons = ("simulate", "load")
    downloads = {"yaml": _("Export YAML")}
    forms = {
        "edit": EditRuleForm,
        "enforce": EnforceForm,
        "observe": ObserveForm,
        "replay": ReplayForm,
        "delete": DeleteRuleForm,
    }
    buttons = ("enforce", "observe", "refill", "edit", "replay", "delete")

    def forms_for(self, row: Rule) -> dict[str, type[ActionForm]]:
        return {**self.forms, **({"refill": RECIPES[row.recipe["kind"]]} if row.recipe else {})}

    def offered(self, actor: Account, row: Rule) -> dict[str, dict[str, Any]]:
        offered = super().offered(actor, row)
        return offered | ({"refill": offered["refill"] | {"title": _("Edit")}} if "refill" in offered else {})

    def download(self, request: HttpRequest, file_format: str) -> HttpResponseBase:
        return rules_download()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        may_edit = signed_in(request).may(RolePermission.EDIT_RULES)
        offered = [(self.list_form_url(kind), form.title, form.intro) for kind, form in RECIPES.items() if may_edit]
        return super().changelist_view(request, {"recipes": offered})

    @admin.display(description=_("mode"), ordering="mode")
    def mode_badge(self, rule: Rule) -> str:
        return badge(rule.get_mode_display(), "good" if rule.mode == Mode.ENFORCE else "info")

    @admin.display(description=_("covers"))
    def covers(self, rule: Rule) -> str:
        return ", ".join([*rule.skills, *(f"#{tag}" for tag in rule.tags), *rule.agents]) or str(_("every call"))

    def state_of(self, row: Rule) -> Any:
        return row.document

    def details(self, actor: Account, row: Rule) -> dict[str, Any]:
        rule, snapshot = compile_rule(row.pk, row.document), current_snapshot()
        return {
            "mode_badge": self.mode_badge(row),
            "limit": row.limit and describe_limit(rule),
            "approvers": in_words(row.approvers_in_effect or ()),
            "checker": Skill.objects.filter(name=row.checker).first() if row.checker else None,
            "rule_warnings": warnings_for(rule, snapshot),
            "covered": first_few(covered_skills(rule, snapshot)) if row.skills or row.tags else _("Every skill"),
            "former_names": [former.name for former in former_names(row.name)],
            "may_read_events": actor.may(RolePermission.READ_AUDIT_LOG),
        }
