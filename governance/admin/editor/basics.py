"""The editor's sections for a skill's texts, its upstream and its settings."""

import unicodedata
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.editor.section import Document, Row, Section, TextField, is_changed
from governance.admin.fields import DurationField, NamesField
from policies.destinations import VARIABLE_NAME
from skills_app.manifests.editing import retention_of, set_key, set_retention
from skills_app.manifests.endpoints import source_variable
from skills_app.manifests.manifest import Execution

_METHODS = {f"http_{verb.lower()}": f"HTTP {verb}" for verb in ("GET", "POST", "PUT", "PATCH", "DELETE")} | {
    "sql": "SQL"
}
_WRITING_METHODS = {"http_put", "http_patch", "http_delete"}
_FULL_WIDTH_MARKS = "｛｝？＆＝／：＄"
_ANOTHER_SKILL = "skill"


class TextsSection(Section):
    title = _("What it is")

    def make_rows(self) -> list[Row]:
        document, fields = self.start.document, dict[str, forms.Field]()
        if self.start.base is None:
            hint = _("What agents call it, such as find_order. It cannot be changed later.")
            fields["name"] = forms.CharField(label=_("Name"), help_text=hint, required=False)
        hint = _("Its name for people, in any language.")
        fields["title"] = forms.CharField(label=_("Title"), help_text=hint, required=False)
        hint = _("A model reads this to decide when to call the skill.")
        fields["description"] = TextField(rows=3, label=_("Description"), help_text=hint)
        if "intent" in document:
            fields["intent"] = TextField(label=_("Intent"), help_text=_("A model reads this before the description."))
        hint = _("Separate them with commas. Rules can choose skills by their tags.")
        fields["tags"] = NamesField(label=_("Tags"), help_text=hint, required=False, widget=forms.TextInput)
        for key, each in fields.items():
            each.initial = ", ".join(document.get("tags", ())) if key == "tags" else document.get(key, "")
        return [Row(fields=fields)]

    def write(self, document: Document, values: dict[str, Any]) -> None:
        for key in ("name", "title", "description", "intent"):
            if key in values and is_changed(values[key], document.get(key)):
                set_key(document, key, values[key])
        # A saved tag may contain a semicolon, at which the field would split it.
        if values["tags"] != NamesField(required=False).clean(", ".join(document.get("tags", ()))):
            set_key(document, "tags", values["tags"])

    def fields_by_path(self) -> dict[str, str]:
        return {f"/{key}": key for key in self.rows[0].fields}


class UpstreamSection(Section):
    title = _("What it calls")

    def make_rows(self) -> list[Row]:
        execution = Execution(**self.start.document["execution"])
        if not (self.start.is_developer and execution.method in _METHODS):
            return []
        fields: dict[str, forms.Field] = {
            "method": forms.ChoiceField(label=_("Method"), choices=list(_METHODS.items()), initial=execution.method),
            "endpoint": forms.CharField(
                label=_("Address"),
                help_text=_(
                    "A URL such as https://api.example.com/orders/{order_id}, where {order_id} is an input, or a "
                    "database such as sql:orders. Security must list it under Destinations."
                ),
                initial=execution.endpoint,
                required=False,
            ),
            "statement": TextField(
                rows=4,
                label=_("Statement"),
                help_text=_("One SQL statement. Write an input as :order_id."),
                initial=execution.statement,
            ),
        }
        if execution.auth.keys() <= {"type", "token_source"} and execution.auth.get("type") != "api_key":
            fields["token"] = forms.RegexField(
                f"^{VARIABLE_NAME.pattern}$",
                label=_("Variable that holds a bearer token"),
                help_text=_("Optional. Its name, and never the token."),
                error_messages={"invalid": _("Give the name alone, such as API_TOKEN.")},
                initial=source_variable(execution.auth["token_source"]) if execution.auth else "",
                strip=True,
                required=False,
            )
        fields["effect"] = forms.ChoiceField(
            label=_("Side effects"),
            choices=[("reads", _("It only reads")), ("writes", _("It changes something, or sends something"))],
            initial=("reads" if execution.read_only else "writes") if self.start.base else None,
            error_messages={"required": _("Choose one. A skill that only reads is safe to retry.")},
            widget=forms.RadioSelect,
        )
        return [Row(fields=fields)]

    def write(self, document: Document, values: dict[str, Any]) -> None:
        if not self.rows:
            return
        execution, fields, is_sql = document["execution"], self.rows[0].fields, values["method"] == "sql"
        if values["method"] in _WRITING_METHODS - {execution["method"]} and values["effect"] == "reads":
            raise forms.ValidationError(
                {"effect": _("This method changes something, so the skill does not only read.")}
            )
        if mark := next((each for each in _FULL_WIDTH_MARKS if each in values["endpoint"]), None):
            facts = {"wide": mark, "plain": unicodedata.normalize("NFKC", mark)}
            raise forms.ValidationError({"endpoint": _("Write %(plain)s in place of the full-width %(wide)s.") % facts})
        execution["method"] = values["method"]
        set_key(execution, "endpoint", values["endpoint"])
        if is_changed(statement := values["statement"] if is_sql else "", execution.get("statement")):
            set_key(execution, "statement", statement)
        if "token" in fields and (variable := "" if is_sql else values["token"]) != fields["token"].initial:
            set_key(execution, "auth", variable and {"type": "bearer_token", "token_source": f"env:{variable}"})
        if values["effect"] != fields["effect"].initial:
            execution["side_effects"] = [f"{values['effect']}_{'database' if is_sql else 'external_api'}"]

    def fields_by_path(self) -> dict[str, str]:
        names = {"auth": "token", "side_effects": "effect", "parameters": "statement"}
        return {f"/execution/{key}": names.get(key, key) for key in ("method", "endpoint", "statement", *names)}


class SettingsSection(Section):
    title = _("Settings")

    def make_rows(self) -> list[Row]:
        base, fields = self.start.base, dict[str, forms.Field]()
        # An override of the base is what its users get now, so the new version starts with it.
        execution = base.execution if base else Execution()
        if execution.method != "workflow":
            fields["timeout"] = forms.FloatField(
                label=_("Timeout (seconds)"),
                help_text=_("How long each attempt waits for the upstream."),
                min_value=0.001,
                max_value=3600,
                initial=f"{execution.timeout_ms / 1000:.7g}",
            )
            fields["max_retries"] = forms.IntegerField(
                label=_("Retries"),
                help_text=_("A write is retried only when that is safe."),
                min_value=0,
                max_value=10,
                initial=execution.max_retries,
            )
        fields["fallback"] = forms.ChoiceField(
            label=_("When it is down"),
            choices=[
                ("return_error", _("The caller gets an error")),
                ("return_empty", _("The caller gets an empty result")),
                ("return_cached", _("The caller gets its last result for the same input, or an error")),
                (_ANOTHER_SKILL, _("The call goes to another skill")),
            ],
            initial=_ANOTHER_SKILL if execution.fallback_skill else execution.fallback_strategy,
        )
        fields["fallback_skill"] = forms.CharField(
            label=_("That skill's name"), initial=execution.fallback_skill, required=False
        )
        fields["retention"] = DurationField(
            label=_("Payloads kept for"),
            help_text=_("After this time, the inputs and results of its calls are erased."),
            initial=retention_of(self.start.document),
        )
        return [Row(fields=fields)]

    def write(self, document: Document, values: dict[str, Any]) -> None:
        base, execution = self.start.base, document["execution"]
        fallback = {"skill": values["fallback_skill"]} if values["fallback"] == _ANOTHER_SKILL else values["fallback"]
        settings = {**(base.overrides if base else {}), "fallback_strategy": fallback}
        if "timeout" in values:
            settings |= {"timeout_ms": round(values["timeout"] * 1000), "max_retries": values["max_retries"]}
        declared = Execution(**execution)
        execution |= {key: value for key, value in settings.items() if value != getattr(declared, key)}
        if base is None or values["retention"] != retention_of(document):
            set_retention(document, values["retention"])

    def fields_by_path(self) -> dict[str, str]:
        return {
            "/execution/timeout_ms": "timeout",
            "/execution/max_retries": "max_retries",
            "/execution/fallback_strategy": "fallback",
            "/execution/fallback_strategy/skill": "fallback_skill",
        }
