"""The editor's section for the examples. A flat input has a box for each field, and any other is written as JSON."""

from typing import Any

from django import forms
from django.conf import settings
from django.utils.translation import gettext_lazy as _

from governance.admin.editor.section import Document, Row, Section, TextField, is_changed
from governance.admin.schema_form import SchemaInput, inputs_for
from governance.templatetags.skillward import pretty
from skills_app.formats.jsontext import JsonError, parse_json
from skills_app.manifests.editing import set_key
from skills_app.messages import translated
from skills_app.schemas.schema import Schema

_MAX_BOXES = 200


class ExamplesSection(Section):
    title = _("Examples")

    def make_rows(self) -> list[Row]:
        if self.start.base is None:
            return []  # A new skill's first example is made of its inputs' example values.
        contract = self.start.document["contract"]
        examples, inputs = contract.get("examples", []), inputs_for(Schema(contract["input_schema"]))
        is_flat = all(len(each.path) == 1 for each in inputs) and 0 < len(inputs) * (len(examples) + 1) <= _MAX_BOXES
        self._inputs: list[SchemaInput] = inputs if is_flat else []
        return [self._row(index, example) for index, example in enumerate([*examples, Document()])]

    def _row(self, index: int, example: dict[str, Any]) -> Row:
        query = forms.CharField(label=_("What a user might ask"), initial=example.get("query", ""), required=False)
        fields: dict[str, forms.Field] = {"query": query}
        fields |= {str(box): each.form_field(example.get("input", {})) for box, each in enumerate(self._inputs)}
        labels = {"output": _("Result (JSON, optional)")}
        for part, label in (labels if self._inputs else {"input": _("Input (JSON)")} | labels).items():
            fields[part] = TextField(rows=3, label=label, initial=pretty(example[part]) if part in example else "")
        if example:
            fields["removed"] = forms.BooleanField(label=_("Remove this example"), required=False)
        legend = _("Example %(number)s") % {"number": index + 1} if example else _("New example")
        return Row(legend, {f"example_{index}_{key}": each for key, each in fields.items()}, is_folded=not example)

    def write(self, document: Document, values: dict[str, Any]) -> None:
        if not self.rows:
            return
        contract, kept = document["contract"], list[Document]()
        # The index of each example that is kept, since a finding counts only those.
        self._kept: list[int] = []
        for index, example in enumerate([*contract.get("examples", []), Document()]):
            if not values.get(f"example_{index}_removed") and self._write_example(index, example, values):
                kept.append({"input": {}} | example if "input" not in example else example)
                self._kept.append(index)
        if kept or contract.get("examples"):
            set_key(contract, "examples", kept)

    def _write_example(self, index: int, example: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
        prefix = f"example_{index}_"
        for name, field in self.rows[index].fields.items():
            part = name.removeprefix(prefix)
            if part == "removed" or not is_changed(typed := values[name], field.initial):
                continue
            if part.isdecimal():
                box = self._inputs[int(part)]
                example.setdefault("input", {}).pop(box.path[0], None)
                box.add_value(typed, example["input"])
            elif not typed:
                example.pop(part, None)
            else:
                example[part] = typed if part == "query" else _parsed(name, typed)
        return example

    def fields_by_path(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for position, index in enumerate(getattr(self, "_kept", ())):
            path, prefix = f"/contract/examples/{position}", f"example_{index}_"
            found |= {path: prefix + ("0" if self._inputs else "input"), f"{path}/output": f"{prefix}output"}
            found |= {f"{path}/input/{each.path[0]}": f"{prefix}{box}" for box, each in enumerate(self._inputs)}
        return found


def _parsed(field: str, text: str) -> Any:
    try:
        value = parse_json(text, settings.LIMITS.nesting)
    except JsonError as error:
        cause = _("This is not valid JSON: %(cause)s.") % {"cause": translated(error.message)}
        raise forms.ValidationError({field: cause}) from None
    if field.endswith("_input") and not isinstance(value, dict):
        raise forms.ValidationError({field: _('An input is an object, such as {"city": "Beijing"}.')})
    return value
