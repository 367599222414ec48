"""A skill's schemas in the shapes that MCP clients and model vendors take. The skill's own schema still validates."""

import json
from collections.abc import Callable

from skills_app.schemas.schema import SHARED_KEYWORDS, Node, Schema, properties_of, required_of, subschemas

_REFUSED_AT_ROOT = ("oneOf", "anyOf", "allOf", "not", "enum", "const", "$ref", "if", "then", "else")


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


def plain_object(schema: Node) -> Node:
    """Returns an object schema with no `oneOf`, `$ref` or the like at its root. It may accept more than `schema`."""
    if not any(keyword in schema for keyword in _REFUSED_AT_ROOT):
        return {"type": "object", "properties": {}} | copied(schema) | {"type": "object"}
    shared, inner = _relocated(schema, "#/$defs/whole_input")
    whole = Schema(shared | {"$defs": shared.get("$defs", {}) | {"whole_input": inner}})
    nodes, properties = whole.expand(inner), {}
    for name in properties_of(nodes):
        parts = (node["properties"][name] for node in nodes if name in node.get("properties", ()))
        variants = {json.dumps(part): part for part in parts}
        properties[name] = {"anyOf": list(variants.values())} if len(variants) > 1 else variants.popitem()[1]
    required = required_of(whole.expand(inner, certain=True))
    flat = {"type": "object", "properties": properties, **({"required": required} if required else {}), **shared}
    if any(node[key].startswith("#/$defs/whole_input") for node, key in _references(flat)):
        flat["$defs"] = whole.root["$defs"]
    return copied(flat)
