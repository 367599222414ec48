"""A card describes a skill in one line of a prompt, such as `find_order: Finds an order. (id: string) -> status`."""

from functools import lru_cache

from skills_app.formats.jsontext import as_text
from skills_app.manifests.manifest import Manifest
from skills_app.messages import shorten
from skills_app.schemas.schema import Node, Schema, first_of, properties_of, required_of, types_of

_MAX_INTENT_LENGTH = 80
_MAX_INPUTS = 8
_MAX_OUTPUTS = 6
_MAX_CHOICES_LENGTH = 40


@lru_cache(maxsize=8192)
def card(manifest: Manifest) -> str:
    intent = shorten(" ".join(manifest.intent.split()), _MAX_INTENT_LENGTH)
    line = f"{manifest.name}: {intent} ({_inputs(manifest.input_schema)})"
    if manifest.output_schema and (result := _result(manifest.output_schema)):
        line += f" -> {result}"
    return " ".join(line.split()) + " [mock]" * manifest.is_mock


def _inputs(schema: Schema) -> str:
    """Lists every required input, and then optional inputs until _MAX_INPUTS are shown."""
    required = required_of(schema.at(certain=True))
    optional = [name for name in properties_of(schema.at()) if name not in required]
    shown = [
        name + ("" if name in required else "?") + (f": {kind}" if (kind := _type_label(schema.at([name]))) else "")
        for name in required + optional
    ]
    return _join_first(shown, max(len(required), _MAX_INPUTS))


def _type_label(nodes: list[Node]) -> str:
    choices = "|".join(map(as_text, first_of(nodes, "enum", ())))
    if 0 < len(choices) <= _MAX_CHOICES_LENGTH:
        return choices
    return "|".join(kind for kind in types_of(nodes) if kind != "null")


def _result(schema: Schema) -> str:
    if names := properties_of(schema.at()):
        return _join_first(names, _MAX_OUTPUTS)
    if names := properties_of(schema.at([0])):
        return f"[{_join_first(names, _MAX_OUTPUTS)}]"
    return _type_label(schema.at())


def _join_first(parts: list[str], max_parts: int) -> str:
    return ", ".join(parts[:max_parts] + ["…"] * (len(parts) > max_parts))
