"""A JSON Schema that validates values, and finds the subschemas that describe each part of a value."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from skills_app.formats.jsontext import Path, at_pointer

Node = dict[str, Any]

_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_SCHEMAS_OR_LISTS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames"),
)
CLOSING_KEYWORDS = ("additionalProperties", "unevaluatedProperties")
SHARED_KEYWORDS = ("$schema", "$defs", "definitions")


def compile_schema(schema: Any, formats: dict[str, Callable[[str], bool]] | None = None) -> Any:
    # Without `offline` the library fetches http and file references.
    return jsonschema_rs.validator_for(schema, formats, offline=True, validate_formats=True)


def subschemas(node: Any, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """Yields every schema object within a schema, with its path. Skips data that looks like one, such as a default."""
    if not isinstance(node, dict):
        return
    yield path, node
    for keyword, value in node.items():
        if keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            for name, child in value.items():
                yield from subschemas(child, (*path, keyword, name))
        elif keyword in _SCHEMAS_OR_LISTS and isinstance(value, list):
            for index, child in enumerate(value):
                yield from subschemas(child, (*path, keyword, index))
        elif keyword in _SCHEMAS_OR_LISTS:
            yield from subschemas(value, (*path, keyword))


def types_of(nodes: Iterable[Node]) -> list[str]:
    declared = (node.get("type", []) for node in nodes)
    return list(dict.fromkeys(name for kind in declared for name in ([kind] if isinstance(kind, str) else kind)))


def first_of(nodes: Iterable[Node], keyword: str, default: Any = None) -> Any:
    return next((node[keyword] for node in nodes if keyword in node), default)


def properties_of(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.get("properties", ())))


def required_of(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.get("required", ())))


class Schema:
    def __init__(self, root: Node) -> None:
        self.root = root
        # These replace the validator's own checks of some formats.
        self.formats: dict[str, Callable[[str], bool]] | None = None
        self._expanded: dict[tuple[int, bool], list[Node]] = {}
        self._part_validators: dict[int, Any] = {}
        self._patterns: dict[str, Any] = {}

    @cached_property
    def validator(self) -> Any:
        return compile_schema(self.root, self.formats)

    @cached_property
    def keywords(self) -> frozenset[str]:
        return frozenset(keyword for _, node in subschemas(self.root) for keyword in node)

    @cached_property
    def leading_items(self) -> int:
        """Returns the index from which all the items of any list in this schema have the same schema."""
        lists = (node.get(key) for _, node in subschemas(self.root) for key in ("prefixItems", "items"))
        return max((len(each) for each in lists if isinstance(each, list)), default=0)

    def accepts(self, value: Any) -> bool:
        return bool(self.validator.is_valid(value)) and next(self.unlisted_fields(value), None) is None

    def unlisted_fields(self, value: Any) -> Iterator[Path]:
        """Yields the fields that are refused although the validator accepts them. Only an `InputSchema` has any."""
        return iter(())

    def is_closed(self, path: Path) -> bool:
        """Returns whether the object at `path` can have only the fields that are listed."""
        return any(node.get(keyword) is False for node in self.at(path, certain=True) for keyword in CLOSING_KEYWORDS)

    def resolve(self, reference: str) -> Any:
        fragment = unquote(reference.partition("#")[2])
        if fragment and not fragment.startswith("/"):
            named = (node for _, node in subschemas(self.root) if _has_anchor(node, fragment))
            return next(named, None)
        try:
            return at_pointer(self.root, fragment)
        except LookupError:
            return None

    def expand(self, node: Any, *, certain: bool = False) -> list[Node]:
        """Returns `node` and every schema that it refers to or combines. `certain` skips those that may not apply."""
        if not isinstance(node, dict):
            return []
        if (id(node), certain) not in self._expanded:
            found: dict[int, Node] = {}
            pending = [node]
            while pending:
                current = pending.pop(0)
                if isinstance(current, dict) and id(current) not in found:
                    found[id(current)] = current
                    pending += self._combined(current, certain)
            self._expanded[id(node), certain] = list(found.values())
        return self._expanded[id(node), certain]

    def _combined(self, node: Node, certain: bool) -> list[Any]:
        parts = [self.resolve(node[keyword]) for keyword in ("$ref", "$dynamicRef") if keyword in node]
        parts += node.get("allOf", ())
        if not certain:
            parts += [*node.get("anyOf", ()), *node.get("oneOf", ()), node.get("then"), node.get("else")]
            parts += [*node.get("dependentSchemas", {}).values(), *node.get("dependencies", {}).values()]
        return parts

    def below(self, nodes: Iterable[Node], step: str | int, *, certain: bool = False) -> list[Node]:
        """Returns the schemas of the property or item `step` of a value that `nodes` describe."""
        children = (child for node in nodes for child in self._children(node, step))
        return list({id(part): part for child in children for part in self.expand(child, certain=certain)}.values())

    def declarations(self, nodes: list[Node], step: str | int) -> list[Any]:
        """Returns what `nodes` say of a property or item, as written. Unlike `below`, it keeps boolean schemas."""
        return [part for node in nodes for part in self._children(node, step) if part is not None]

    def _children(self, node: Node, step: str | int) -> list[Any]:
        if isinstance(step, int):
            leading, rest = node.get("prefixItems", []), node.get("items", node.get("unevaluatedItems"))
            if isinstance(rest, list):
                leading, rest = rest, node.get("additionalItems")
            return [leading[step] if step < len(leading) else rest]
        named = [child for pattern, child in node.get("patternProperties", {}).items() if self._matches(pattern, step)]
        if step in node.get("properties", ()):
            named.append(node["properties"][step])
        return named or [node.get("additionalProperties", node.get("unevaluatedProperties"))]

    def _matches(self, pattern: str, text: str) -> bool:
        # This uses the validator's regex engine, which reads ECMAScript syntax and limits its own work.
        if pattern not in self._patterns:
            self._patterns[pattern] = compile_schema({"pattern": pattern})
        return bool(self._patterns[pattern].is_valid(text))

    def at(self, path: Iterable[str | int] = (), *, certain: bool = False) -> list[Node]:
        nodes = self.expand(self.root, certain=certain)
        for step in path:
            nodes = self.below(nodes, step, certain=certain)
        return nodes

    def part_accepts(self, node: Node, value: Any) -> bool:
        """Returns whether a subschema accepts a value, or True if the subschema's references cannot be resolved."""
        if id(node) not in self._part_validators:
            shared = {keyword: self.root[keyword] for keyword in SHARED_KEYWORDS if keyword in self.root}
            try:
                self._part_validators[id(node)] = compile_schema({**node, **shared}, self.formats)
            except ValueError:
                self._part_validators[id(node)] = compile_schema(True)
        return bool(self._part_validators[id(node)].is_valid(value))


def _has_anchor(node: Node, name: str) -> bool:
    return name in (node.get("$anchor"), node.get("$dynamicAnchor")) or node.get("$id") == f"#{name}"
