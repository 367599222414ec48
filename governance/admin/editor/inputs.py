"""The editor's section for the inputs: their descriptions and, for a developer, which inputs there are."""

import unicodedata
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.editor.section import Document, Row, Section, TextField, is_changed
from governance.admin.schema_form import SchemaInput
from skills_app.formats.jsontext import pointer
from skills_app.manifests.editing import remove_input, set_key
from skills_app.messages import translated
from skills_app.schemas.fields import Field, fields_of
from skills_app.schemas.schema import Schema, subschemas

_TYPES = {"string": _("Text"), "integer": _("Whole number"), "number": _("Number"), "boolean": _("Yes or no")}
_YES_OR_NO = {"yes": "true", "no": "false", "是": "true", "否": "false", "true": "true", "false": "false"}


def _described_fields(schema: dict[str, Any]) -> list[Field]:
    """Returns the fields that can have a description. Their nodes are parts of `schema`, and not copies."""
    return [field for field in fields_of(Schema(schema)) if field.nodes and field.path[-1] != 0]


class InputsSection(Section):
    title = _("Inputs")
    can_add_rows = True

    def make_rows(self) -> list[Row]:
        schema = self.start.document["contract"]["input_schema"]
        rows = [self._row(f"input_{index}", field, schema) for index, field in enumerate(_described_fields(schema))]
        return rows + [self._new_row(index) for index in range(self.start.new_inputs)]

    def _row(self, key: str, field: Field, schema: dict[str, Any]) -> Row:
        label = _("Description of %(name)s") % {"name": field.name}
        hint = _("Takes %s.") % translated(field.wanted)
        row = Row(field.name, {key: TextField(label=label, help_text=hint, initial=field.description)})
        if self.start.is_developer and len(field.path) == 1 and field.path[0] in schema.get("properties", ()):
            is_required = field.path[0] in schema.get("required", ())
            row.fields[f"{key}_required"] = forms.BooleanField(label=_("Required"), initial=is_required, required=False)
            row.fields[f"{key}_removed"] = forms.BooleanField(label=_("Remove this input"), required=False)
        return row

    def _new_row(self, index: int) -> Row:
        fields = {
            "name": forms.CharField(label=_("Input's name"), max_length=64, required=False),
            "type": forms.ChoiceField(label=_("Type"), choices=list(_TYPES.items()), required=False),
            "description": TextField(label=_("What a model should send")),
            "example": forms.CharField(label=_("Example value"), required=False),
            "required": forms.BooleanField(label=_("Required"), required=False),
        }
        is_folded = bool(self.start.base) and self.start.new_inputs == 1
        return Row(_("New input"), {f"new_{index}_{key}": each for key, each in fields.items()}, is_folded)

    def write(self, document: Document, values: dict[str, Any]) -> None:
        contract = document["contract"]
        schema = contract["input_schema"]
        # The descriptions are read first, because fields that share a schema share their description.
        for index, (field, old) in enumerate([(each, each.description) for each in _described_fields(schema)]):
            key, name = f"input_{index}", str(field.path[0])
            if is_changed(values[key], old):
                set_key(field.nodes[0], "description", values[key])
            if values.get(f"{key}_removed"):
                remove_input(document, name)
            if f"{key}_required" in values:
                _set_required(schema, name, values[f"{key}_required"] and not values[f"{key}_removed"])
        for index in range(self.start.new_inputs):
            _add_input(contract, f"new_{index}_", values)

    def fields_by_path(self) -> dict[str, str]:
        schema = self.start.document["contract"]["input_schema"]
        paths = {id(node): path for path, node in subschemas(schema)}
        return {
            pointer(("contract", "input_schema", *paths.get(id(field.nodes[0]), ("",)))): f"input_{index}"
            for index, field in enumerate(_described_fields(schema))
        }


def _set_required(schema: dict[str, Any], name: str, is_required: bool) -> None:
    required = schema.get("required", [])
    if is_required != (name in required):
        schema["required"] = [*required, name] if is_required else [each for each in required if each != name]


def _add_input(contract: dict[str, Any], prefix: str, values: dict[str, Any]) -> None:
    schema, name, typed = contract["input_schema"], values[f"{prefix}name"], values[f"{prefix}example"]
    if not name and (typed or values[f"{prefix}description"]):
        raise forms.ValidationError({f"{prefix}name": _("Give the input a name, or empty its other boxes.")})
    if not name:
        return
    if name in schema.setdefault("properties", {}):
        raise forms.ValidationError({f"{prefix}name": _("There is an input with this name already.")})
    node = schema["properties"][name] = {"type": values[f"{prefix}type"] or "string"}
    set_key(node, "description", values[f"{prefix}description"])
    _set_required(schema, name, values[f"{prefix}required"])
    if not typed:
        return
    if node["type"] == "boolean" and not (typed := _YES_OR_NO.get(unicodedata.normalize("NFKC", typed).lower())):
        raise forms.ValidationError({f"{prefix}example": _("Write yes or no.")})
    contract["examples"] = contract.get("examples") or [{"input": {}}]
    for example in contract["examples"]:
        SchemaInput(Field((name,), [node], required=False), None).add_value(typed, example["input"])
        if not Schema(node).accepts(example["input"][name]):
            raise forms.ValidationError({f"{prefix}example": _("This is not of the input's type.")})
