"""Finds all the fields of an object, also those that only a condition, an alternative or a subtype describes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from skills_app.formats.jsontext import to_json
from skills_app.imports.drafts import SkipError
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.parsing import ApiObject, listed, mapping
from skills_app.schemas.schema import Node

_MAX_DEPTH = 6
_MAY_ADD_FIELDS = ("properties", "patternProperties", "additionalProperties", "items", "$ref", "allOf", "anyOf")


@dataclass
class Shape:
    # The schemas that always apply to a field, and those that apply in only some forms of the object.
    properties: dict[str, Node] = field(default_factory=dict)
    conditional: dict[str, list[Node]] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    patterns: dict[str, Node] = field(default_factory=dict)
    # The object's additionalProperties, or None unless it explicitly allows them.
    additional: Any = None
    has_alternatives: bool = False
    refuses_empty: bool = False

    @property
    def fields(self) -> dict[str, Node]:
        """Returns a schema for each field, which accepts what any form of the object allows there."""
        return {name: self._field(name) for name in (*self.properties, *self.conditional, *self.required)}

    def _field(self, name: str) -> Node:
        variants = self.conditional.get(name, [])
        if name not in self.properties:
            return _combined(variants, "anyOf")
        adding = [each for each in variants if any(key in each for key in _MAY_ADD_FIELDS)]
        return {"allOf": [self.properties[name], described_only(adding)]} if adding else self.properties[name]


def described_only(branches: list[Node]) -> Node:
    """Returns a schema that offers the branches' fields and refuses nothing, so the upstream judges which apply."""
    return {"anyOf": [*branches, {}]}


def shape_of(node: Node, dereference: Callable[[Node], Node], ancestors: frozenset[str] = frozenset()) -> Shape | None:
    """Returns the schema's fields, or None if it accepts anything other than objects and null."""
    if node.get("$ref") in ancestors:
        return Shape()
    ancestors, node = ancestors | ({node["$ref"]} if "$ref" in node else set()), dereference(node)
    if set(listed(node.get("type")) or [node.get("type", "object")]) - {"null"} != {"object"}:
        return None
    if "items" in node or "enum" in node:
        return None
    written = [part for part in node.get("anyOf", ()) if part.get("type") != "null"]
    parts = [shape_of(part, dereference, ancestors) for part in node.get("allOf", ())]
    branches = [shape_of(part, dereference, ancestors) for part in written]
    if None in parts or None in branches:
        return None
    additional, required = node.get("additionalProperties", False), node.get("required", [])
    own = Shape(node.get("properties", {}), {}, required, node.get("patternProperties", {}))
    own.additional = None if additional is False else additional
    own.refuses_empty = bool(required or node.get("minProperties"))
    if own.additional is None and len(written) > 1 and any(_is_any_object(dereference(part)) for part in written):
        own.additional = True
    return _all_of([own, *filter(None, parts), _any_of(list(filter(None, branches)))])


def _is_any_object(node: Node) -> bool:
    return node.get("type") == "object" and not any(key in node for key in ("required", *_MAY_ADD_FIELDS))


def _combined(parts: list[Node], keyword: str) -> Node:
    distinct = list({to_json(part): part for part in parts}.values())
    return {keyword: distinct} if len(distinct) > 1 else next(iter(distinct), {})


def _grouped(pairs: Iterable[tuple[str, list[Node]]]) -> dict[str, list[Node]]:
    groups: dict[str, list[Node]] = {}
    for name, parts in pairs:
        groups.setdefault(name, []).extend(parts)
    return groups


def _merged(shapes: list[Shape], keyword: str) -> Shape:
    properties = _grouped((name, [part]) for shape in shapes for name, part in shape.properties.items())
    patterns = _grouped((name, [part]) for shape in shapes for name, part in shape.patterns.items())
    additional = [shape.additional for shape in shapes if shape.additional is not None]
    return Shape(
        properties={name: _combined(parts, keyword) for name, parts in properties.items()},
        conditional=_grouped(pair for shape in shapes for pair in shape.conditional.items()),
        required=list(dict.fromkeys(name for shape in shapes for name in shape.required)),
        patterns={name: _combined(parts, keyword) for name, parts in patterns.items()},
        additional=True if True in additional else _combined(additional, "anyOf") if additional else None,
        has_alternatives=any(shape.has_alternatives for shape in shapes),
        refuses_empty=any(shape.refuses_empty for shape in shapes),
    )


def _all_of(shapes: list[Shape]) -> Shape:
    return _merged(shapes, "allOf")


def _any_of(shapes: list[Shape]) -> Shape:
    if len(shapes) < 2:
        return shapes[0] if shapes else Shape()
    merged = _merged(shapes, "anyOf")
    for name in dict.fromkeys([*merged.properties, *merged.required]):
        if not all(name in shape.properties for shape in shapes):
            merged.properties.pop(name, None)
            variants = [shape.properties[name] for shape in shapes if name in shape.properties]
            merged.conditional[name] = variants + merged.conditional.get(name, [])
    merged.required = [name for name in merged.required if all(name in shape.required for shape in shapes)]
    merged.has_alternatives, merged.refuses_empty = True, all(shape.refuses_empty for shape in shapes)
    return merged


def conditional_parts(api: Api, given: ApiObject) -> list[ApiObject]:
    """Returns the schemas that apply to only some values, and one that names the fields which the conditions test."""
    parts = [given.get("then"), given.get("else")] if "if" in given else []
    names = _field_names(api, given["if"]) if "if" in given else []
    for keyword in ("dependentSchemas", "dependentRequired", "dependencies"):
        for name, needed in mapping(given.get(keyword)).items():
            parts.append(needed)
            names += [name, *listed(needed)]
    discriminator = given.get("discriminator")
    names.append(discriminator.get("propertyName") if isinstance(discriminator, dict) else discriminator)
    if names := [name for name in dict.fromkeys(map(_as_name, names)) if name]:
        described = _field_names(api, given)
        names = [name for name in names if name not in described]
    return [*filter(None, map(mapping, parts)), *([{"required": names}] if names else [])]


def _as_name(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _field_names(api: Api, written: Any, seen: set[str] | None = None) -> list[Any]:
    seen = set() if seen is None else seen
    if reference := _as_name(mapping(written).get("$ref")):
        if reference in seen:
            return []
        seen.add(reference)
    given = api.resolve(written)
    parts = (part for keyword in ("allOf", "anyOf", "oneOf") for part in listed(given.get(keyword)))
    inner = [name for part in parts for name in _field_names(api, part, seen)]
    return [*mapping(given.get("properties")), *listed(given.get("required")), *inner]


def _references(parts: Any) -> list[str]:
    return list(filter(None, (_as_name(mapping(part).get("$ref")) for part in listed(parts))))


class Subtypes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._prefix = "#/definitions/" if api.is_swagger else "#/components/schemas/"

    def of(self, written: ApiObject) -> list[str]:
        """Returns references to the schemas that a discriminator can choose, and that no oneOf or anyOf lists."""
        given = self._api.resolve(written)
        mapped = mapping(mapping(given.get("discriminator")).get("mapping")).values()
        found = [name if "/" in name else self._prefix + name for name in map(_as_name, mapped)]
        own = _references(given.get("oneOf")) + _references(given.get("anyOf"))
        reference = _as_name(written.get("$ref"))
        if not own and reference in self._children and self._has_discriminator(given):
            descendants = list(self._children[reference])
            for each in descendants:
                descendants += [child for child in self._children.get(each, ()) if child not in descendants]
            found += descendants
        return [each for each in dict.fromkeys(found) if each not in (reference, *own) and self._exists(each)]

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        """Maps a schema's reference to those of the schemas that extend it with allOf."""
        root, children = self._api.root, dict[str, list[str]]()
        named = root.get("definitions") if self._api.is_swagger else mapping(root.get("components")).get("schemas")
        for name, schema in mapping(named).items():
            for parent in _references(mapping(schema).get("allOf")):
                children.setdefault(parent, []).append(self._prefix + name.replace("~", "~0").replace("/", "~1"))
        return children

    def _has_discriminator(self, given: ApiObject, depth: int = 0) -> bool:
        parents = map(self._api.resolve, listed(given.get("allOf")) if depth < _MAX_DEPTH else [])
        return "discriminator" in given or any(self._has_discriminator(parent, depth + 1) for parent in parents)

    def _exists(self, reference: str) -> bool:
        try:
            self._api.target(reference)
        except SkipError:
            return False
        return True
