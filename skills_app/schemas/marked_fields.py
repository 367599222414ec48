"""Finds the values that a schema marks `x-sensitive`, in data that does not match the schema.

Such data may hold a marked field anywhere: in a list where an object was promised, say, or inside a wrapper.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from skills_app.schemas.schema import Node, Schema, subschemas, types_of

_TYPES: dict[type, set[str]] = {dict: {"object"}, list: {"array"}, str: {"string"}}
_NUMBER_TYPES = {"integer", "number"}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _children(node: Node, *, with_properties: bool) -> Iterator[Any]:
    for keyword in ("items", "prefixItems", "additionalItems", "additionalProperties", "unevaluatedProperties"):
        yield from child if isinstance(child := node.get(keyword), list) else [child]
    yield from node.get("patternProperties", {}).values()
    yield from node.get("properties", {}).values() if with_properties else ()


class MarkedFields:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._known: dict[tuple[int, bool], bool] = {}
        properties = (pair for _, node in subschemas(schema.root) for pair in node.get("properties", {}).items())
        self._names = {_plain(name) for name, part in properties if self._holds_marked(part, with_properties=False)}

    def _holds_marked(self, start: Any, *, with_properties: bool) -> bool:
        """Returns whether a schema marks its value or an item of it. `with_properties` also searches its fields."""
        if (key := (id(start), with_properties)) not in self._known:
            found, pending = dict[int, Node](), [start]
            while pending:
                for node in self._schema.expand(pending.pop()):
                    if id(node) not in found:
                        found[id(node)] = node
                        pending += _children(node, with_properties=with_properties)
            self._known[key] = any(node.get("x-sensitive") for node in found.values())
        return self._known[key]

    def may_be_marked(self, value: Any, nodes: list[Node], name: str) -> bool:
        """Returns whether to mask the whole value, whose key is `name` and whose place in the schema is `nodes`."""
        if value is None or isinstance(value, bool):
            return False
        if not (types := types_of(nodes)):
            return not any("x-sensitive" in node for node in nodes) and _plain(name) in self._names
        if not _TYPES.get(type(value), _NUMBER_TYPES).isdisjoint(types):
            return False
        # In an object or a list, marked fields can still be found by their names. In text they cannot.
        is_text = not isinstance(value, dict | list)
        return any(self._holds_marked(node, with_properties=is_text) for node in nodes)


marked_fields = lru_cache(maxsize=256)(MarkedFields)
