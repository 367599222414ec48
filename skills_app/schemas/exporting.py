"""A skill's schemas in the shapes that MCP clients and model vendors take. The skill's own schema still validates."""

import json
from collections.abc import Callable

from skills_app.schemas.dialects import (
    CURRENT_DIALECT,
    has_tuples_or_rare_patterns,
    in_current_dialect,
    is_common_pattern,
)
from skills_app.schemas.input_names import listed_names, rename_inputs
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.schema import (
    CLOSING_KEYWORDS,
    SHARED_KEYWORDS,
    Node,
    Schema,
    properties_of,
    required_of,
    subschemas,
)

_CONDITIONS = frozenset(("allOf", "if", "then", "else", "dependentSchemas"))
_MERGED_AT_ROOT = _CONDITIONS | {"oneOf", "anyOf", "not", "enum", "const", "$ref"}
_KEPT_AT_ROOT = ("title", "description", "patternProperties", "additionalProperties", "dependentRequired")


def copied(schema: Node) -> Node:
    """Returns a deep copy. Unlike `deepcopy`, it makes separate copies of a part that occurs twice."""
    return dict(json.loads(json.dumps(schema)))


def drop_keywords(schema: Node, unwanted: Callable[[str], bool]) -> Node:
    for _, node in list(subschemas(schema)):
        for keyword in list(filter(unwanted, node)):
            del node[keyword]
    return schema


def _references(schema: Node) -> list[tuple[Node, str]]:
    found = ((node, key) for _, node in subschemas(schema) for key in ("$ref", "$dynamicRef") if key in node)
    return [(node, key) for node, key in found if node[key] == "#" or node[key].startswith("#/")]


def _relocated(schema: Node, to: str) -> tuple[Node, Node]:
    """Returns the keywords that must stay at the root, and the rest with its references rewritten to start at `to`."""
    inner = {key: value for key, value in copied(schema).items() if key not in ("$id", "id")}
    for node, key in _references(inner):
        if not node[key].startswith(("#/$defs/", "#/definitions/")):
            node[key] = to + node[key][1:]
    return {key: inner.pop(key) for key in SHARED_KEYWORDS if key in inner}, inner


def wrapped(schema: Node, name: str) -> Node:
    """Returns the schema of an object with one required property, `name`, whose value matches `schema`."""
    shared, inner = _relocated(schema, f"#/properties/{name}")
    return {"type": "object", "properties": {name: inner}, "required": [name], **shared}


def listed_input(original: Node, *, may_keep_conditions: bool = False) -> Node:
    """Returns an input schema that every common client and vendor takes. It may accept more than `original`.

    With `may_keep_conditions`, a schema that names 2020-12 keeps the conditions at its root, if they add no input.
    """
    schema = in_current_dialect(original)
    keeps_root = may_keep_conditions and schema.get("$schema") == CURRENT_DIALECT and _has_only_conditions(schema)
    if not keeps_root and not _MERGED_AT_ROOT.isdisjoint(schema):
        schema = _merged(schema)
    schema |= {"type": "object", "properties": schema.get("properties", {})}
    for _, node in list(subschemas(schema)):
        _drop_rare_patterns(node)
        if "required" in node and node.get("type") == "object":
            # Gemini refuses a required name that is not among the properties.
            properties = node.get("properties", {})
            node["properties"] = properties | {name: {} for name in node["required"] if name not in properties}
    rename_inputs(schema, listed_names(original))
    return schema


def listed_output(original: Node) -> Node | None:
    """Returns an output schema for MCP clients, or None if some client would refuse it or a result that fits it."""
    schema = in_current_dialect(original) | {"type": "object"}
    return None if has_tuples_or_rare_patterns(schema) else schema


def _drop_rare_patterns(node: Node) -> None:
    """Removes the regular expressions that a vendor or a client could not compile. The model is still told."""
    if not is_common_pattern(node.get("pattern", "")):
        node["description"] = f"{node.get('description', '')} It must match {node.pop('pattern')}".strip()
    if not all(map(is_common_pattern, node.get("patternProperties", ()))):
        for keyword in ("patternProperties", *CLOSING_KEYWORDS):
            node.pop(keyword, None)


def _has_only_conditions(schema: Node) -> bool:
    adds_inputs = set(properties_of(Schema(schema).at())) - set(schema.get("properties", ()))
    return not adds_inputs and _MERGED_AT_ROOT & schema.keys() <= _CONDITIONS


def _merged(schema: Node) -> Node:
    """Returns one object with the inputs of all the alternatives and parts at the root, where vendors refuse those."""
    shared, inner = _relocated(schema, "#/$defs/whole_input")
    whole = InputSchema(shared | {"$defs": shared.get("$defs", {}) | {"whole_input": inner}})
    nodes, certain, properties = whole.expand(inner), whole.expand(inner, certain=True), {}
    for name in dict.fromkeys([*properties_of(nodes), *sorted(whole.names_in(nodes))]):
        parts = [node["properties"][name] for node in nodes if name in node.get("properties", ())]
        variants = list({json.dumps(part): part for part in parts if part != {"not": {}}}.values()) or parts[:1] or [{}]
        properties[name] = {"anyOf": variants} if len(variants) > 1 else variants[0]
    flat = {key: inner[key] for key in _KEPT_AT_ROOT if key in inner} | {"properties": properties, **shared}
    if required := required_of(certain):
        flat["required"] = required
    if any(node[key].startswith("#/$defs/whole_input") for node, key in _references(flat)):
        flat["$defs"] = whole.root["$defs"]
    return copied(flat)
