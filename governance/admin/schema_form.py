"""Form fields built from an input schema. They only parse what was typed, and the call itself validates it."""

import contextlib
import unicodedata
from typing import Any

from django import forms
from django.conf import settings
from django.utils.translation import gettext as _

from skills_app.formats.jsontext import JsonError, Path, as_text, parse_json, to_json
from skills_app.messages import translated
from skills_app.schemas.fields import Field, fields_of
from skills_app.schemas.schema import Schema, first_of

_MAX_ONE_LINE = 200


class SchemaInput:
    """The form field for one value, or one list of scalars. A list of objects gets fields for its first item only."""

    def __init__(self, field: Field, item: Field | None) -> None:
        self._field, self._item = field, item
        self._options = None if item else first_of(field.nodes, "enum")
        if field.types == ["boolean"]:
            self._options = [True, False]

    @property
    def path(self) -> Path:
        return self._field.path

    def form_field(self, example: Any) -> forms.Field:
        field, initial = self._field, _value_at(example, self._field.path)
        hint = (
            _("One on each line.") if self._item else "" if self._options else _("Takes %s.") % translated(field.wanted)
        )
        shared: dict[str, Any] = {
            "label": _("%s (required)") % field.name if field.required else field.name,
            "help_text": f"{field.description} {hint}".strip(),
            "required": False,
        }
        if self._options:
            choices = [("", ""), *((to_json(option), as_text(option)) for option in self._options)]
            return forms.ChoiceField(choices=choices, initial=to_json(initial[0]) if initial else "", **shared)
        values = initial[0] if initial and self._item and isinstance(initial[0], list) else initial
        widget = forms.Textarea(attrs={"rows": 2}) if self._item or self._is_long_text() else forms.TextInput()
        return forms.CharField(initial="\n".join(map(as_text, values)), widget=widget, **shared)

    def _is_long_text(self) -> bool:
        nodes = self._field.nodes
        has_format = first_of(nodes, "pattern") or first_of(nodes, "format")
        return "string" in self._field.types and not has_format and first_of(nodes, "maxLength", 1e9) > _MAX_ONE_LINE

    def add_value(self, typed: str, into: dict[str, Any]) -> None:
        if not typed:
            return
        if self._options:
            value = next(option for option in self._options if to_json(option) == typed)
        elif self._item:
            value = [_parse(line.strip(), self._item) for line in typed.split("\n") if line.strip()]
        else:
            value = _parse(typed.replace("\r\n", "\n"), self._field)
        _merge(into, self._field.path, value)


def inputs_for(schema: Schema) -> list[SchemaInput]:
    fields = {field.path: field for field in fields_of(schema)}
    parents = {path[:-1] for path in fields}
    return [
        SchemaInput(fields[path[:-1]], field) if path[-1] == 0 else SchemaInput(field, None)
        for path, field in fields.items()
        if path not in parents and isinstance(path[0], str)
    ]


def required_objects(schema: Schema) -> dict[str, Any]:
    """Returns the input with no box filled in. It has each required object, since no box stands for an object."""
    given: dict[str, Any] = {}
    for field in fields_of(schema):
        if field.required and field.types == ["object"] and _value_at(given, field.path[:-1]):
            _merge(given, field.path, {})
    return given


def _parse(text: str, field: Field) -> Any:
    if field.types and "string" not in field.types:
        is_number = not {"number", "integer"}.isdisjoint(field.types)
        with contextlib.suppress(JsonError):
            return parse_json(unicodedata.normalize("NFKC", text) if is_number else text, settings.LIMITS.nesting)
    return text


def _value_at(value: Any, path: Path) -> list[Any]:
    """Returns `[value]` for the value at the path, or `[]` if there is none, because None is a valid value."""
    for step in path:
        if not (step in value if isinstance(value, dict) else step == 0 and isinstance(value, list) and value):
            return []
        value = value[step]
    return [value]


def _merge(container: Any, path: Path, value: Any) -> Any:
    """Returns `container` with the value set at the path, creating the objects and lists on the way."""
    if not path:
        return value
    if path[0] == 0:
        return [_merge(container[0] if isinstance(container, list) else None, path[1:], value)]
    container = container if isinstance(container, dict) else {}
    container[path[0]] = _merge(container.get(path[0]), path[1:], value)
    return container
