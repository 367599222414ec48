"""Converts skills to the `tools` argument of each model vendor's API."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from skills_app.manifests.manifest import Manifest
from skills_app.messages import shorten
from skills_app.schemas.exporting import drop_keywords, plain_object
from skills_app.schemas.schema import Node, subschemas, types_of

# The lowest limit of any vendor, which is that of OpenAI's API on Azure.
_MAX_DESCRIPTION_LENGTH = 1024
_ANTHROPIC_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


@lru_cache(maxsize=4096)
def _parameters(manifest: Manifest) -> Node:
    schema = plain_object(manifest.input_schema.root)
    for _, node in subschemas(drop_keywords(schema, lambda keyword: keyword == "$schema" or keyword.startswith("x-"))):
        if isinstance(node.get("items"), list):  # This is how JSON Schema draft 7 writes a tuple.
            node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
        if "array" in types_of([node]):
            node.setdefault("items", {})  # OpenAI refuses an array that has no `items`.
    return schema


def _for_anthropic(schema: Node) -> Node:
    """Moves each property whose name Anthropic refuses to patternProperties, with a pattern for exactly that name."""
    properties = schema["properties"]
    plain = {name: part for name, part in properties.items() if _ANTHROPIC_PROPERTY.fullmatch(name)}
    if len(plain) == len(properties):
        return schema
    others = {
        "^" + re.sub(r"[\\^$.*+?()\[\]{}|]", r"\\\g<0>", name) + "$": part
        for name, part in properties.items()
        if name not in plain
    }
    return schema | {"properties": plain, "patternProperties": schema.get("patternProperties", {}) | others}


def _tool(manifest: Manifest, key: str, adapt: Callable[[Node], Node] = dict) -> dict[str, Any]:
    description = shorten(manifest.text_for_models, _MAX_DESCRIPTION_LENGTH)
    return {"name": manifest.name, "description": description, key: adapt(_parameters(manifest))}


def _gemini(manifests: Iterable[Manifest]) -> list[dict[str, Any]]:
    declarations = [_tool(manifest, "parameters_json_schema") for manifest in manifests]
    return [{"function_declarations": declarations}] if declarations else []


VENDORS: dict[str, Callable[[Iterable[Manifest]], list[dict[str, Any]]]] = {
    "openai": lambda manifests: [{"type": "function", "function": _tool(m, "parameters")} for m in manifests],
    # Strict mode, its default, would make every optional input required.
    "openai-responses": lambda manifests: [
        {"type": "function", **_tool(m, "parameters"), "strict": False} for m in manifests
    ],
    "anthropic": lambda manifests: [_tool(m, "input_schema", _for_anthropic) for m in manifests],
    "gemini": _gemini,
}
