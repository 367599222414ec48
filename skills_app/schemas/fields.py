"""A schema as a flat list of fields, for people to read."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from skills_app.formats.jsontext import Path, as_text
from skills_app.schemas.schema import Node, Schema, first_of, properties_of, required_of, types_of
from skills_app.schemas.violations import describe, field_name

MAX_FIELDS = 500


@dataclass(frozen=True)
class Field:
    # The index 0 stands for any item of a list.
    path: Path
    nodes: list[Node]
    required: bool

    @property
    def name(self) -> str:
        return field_name(self.path).replace("[0]", "[]")

    @property
    def types(self) -> list[str]:
        return types_of(self.nodes)

    @property
    def wanted(self) -> str:
        return describe(self.nodes)

    @property
    def description(self) -> str:
        return str(first_of(self.nodes, "description", ""))

    @property
    def sensitive(self) -> bool:
        return any(node.get("x-sensitive") for node in self.nodes)


def fields_of(schema: Schema | None, max_fields: int = MAX_FIELDS) -> list[Field]:
    """Lists each field after its parent. Recursion is followed once, and the limit drops the deepest fields first."""
    if schema is None:
        return []
    found: list[tuple[tuple[int, ...], Field]] = []
    # An entry holds a field's sort key, path, schemas, schemas that always apply, and the shapes of its ancestors.
    pending: deque[tuple[tuple[int, ...], Path, list[Node], list[Node], tuple[frozenset[int], ...]]]
    pending = deque([((), (), schema.at(), schema.at(certain=True), ())])
    while pending and len(found) < max_fields:
        order, path, nodes, certain, ancestors = pending.popleft()
        shape = frozenset(id(node) for node in nodes if "properties" in node or "items" in node)
        if shape in ancestors:
            continue
        required = required_of(certain)
        steps: list[str | int] = [*dict.fromkeys([*properties_of(nodes), *required])]
        steps += [0] if "array" in types_of(nodes) and schema.below(nodes, 0) else []
        for index, step in enumerate(steps):
            child = schema.below(nodes, step)
            certain_child = schema.below(certain, step, certain=True) if certain else []
            found.append(((*order, index), Field((*path, step), child, step in required)))
            pending.append(((*order, index), (*path, step), child, certain_child, (*ancestors, shape)))
    return [field for _, field in sorted(found, key=lambda pair: pair[0])]


def declared_name(schema: Schema, path: Path) -> str:
    """Returns the name of the field at `path`. A key that the schema does not declare may be secret, and becomes *."""
    name, nodes = "", schema.at()
    for step in path:
        if isinstance(step, str) and step not in properties_of(nodes) and step not in required_of(nodes):
            return f"{name}.*".removeprefix(".")
        name, nodes = name + ("[]" if isinstance(step, int) else f".{step[:80]}"), schema.below(nodes, step)
    return name.removeprefix(".") or "*"


def labelled_values(value: Any) -> list[tuple[str, str]]:
    """Flattens a value for people who do not read JSON: {"a": {"b": 1}} gives [("a.b", "1")]."""

    def walk(part: Any, path: Path) -> Iterator[tuple[str, str]]:
        if not (part and isinstance(part, dict | list)):
            yield field_name(path) if path else "", as_text(part)
            return
        for step, item in part.items() if isinstance(part, dict) else enumerate(part):
            yield from walk(item, (*path, step))

    return list(islice(walk(value, ()), MAX_FIELDS))
