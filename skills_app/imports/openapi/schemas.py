"""Converts an OpenAPI document's schemas to self-contained JSON Schema 2020-12."""

import hashlib
import json
import re
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from skills_app.formats.jsontext import as_text, to_json
from skills_app.imports.drafts import text_of
from skills_app.imports.openapi.document import Api, listed, mapping
from skills_app.schemas.exporting import copied
from skills_app.schemas.schema import Node, compile_schema, subschemas

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_STRUCTURE = ("properties", "items", "allOf", "anyOf", "oneOf", "$ref", "additionalProperties", "prefixItems", "not")
_MAX_INLINE_LIST_LENGTH = 30
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")
_MAX_ALL_OF_DEPTH = 4
_DEFS = "#/$defs/"


@dataclass
class Shape:
    """The fields of an object, gathered through its $ref, allOf and anyOf."""

    properties: dict[str, Any] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    # The object's additionalProperties, or None unless it explicitly allows them.
    additional: Any = None
    has_alternatives: bool = False


class SchemaConverter:
    """Converts input or output schemas. Outputs keep only types and required fields, as real APIs outgrow the rest."""

    def __init__(self, api: Api, *, for_input: bool) -> None:
        self._api, self._for_input = api, for_input
        self._hiding_keyword = "readOnly" if for_input else "writeOnly"
        self._references: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._definitions: dict[str, tuple[Node, int, list[str]]] = {}

    def convert(self, written: Any) -> Node:
        given = mapping(written)
        if isinstance(given.get("$ref"), str) and self._is_small(resolved := self._api.resolve(given)):
            given = resolved
        node = self._annotations(given) | self._type(given) | self._parts(given)
        if self._for_input:
            node |= _constraints(given)
            if choices := _as_enum(node.get("anyOf", ())):
                node |= choices
                del node["anyOf"]
        is_nullable = given.get("nullable") is True or given.get("x-nullable") is True
        return _or_null(node) if is_nullable else node

    @staticmethod
    def _is_small(given: Node) -> bool:
        return len(listed(given.get("enum"))) <= _MAX_INLINE_LIST_LENGTH and not any(key in given for key in _STRUCTURE)

    def _annotations(self, given: Node) -> Node:
        description = text_of(given.get("description"), 1000) or text_of(given.get("title"), 200)
        node: Node = {}
        if self._for_input:
            # The default is only described. Sending it as a value could overwrite what the upstream has stored.
            if given.get("default") is not None:
                description = f"{description} (default: {text_of(as_text(given['default']), 100)})".lstrip()
            examples = [*([given["example"]] if "example" in given else []), *listed(given.get("examples"))]
            if examples := [each for each in examples if len(text := to_json(each)) < 2000 and "\\u0000" not in text]:
                node["examples"] = examples[:3]
        if given.get("format") == "password" or given.get("x-sensitive") is True:
            node["x-sensitive"] = True
        return ({"description": description} if description else {}) | node

    def _type(self, given: Node) -> Node:
        written = listed(given.get("type")) or [given.get("type", "")]
        names = ("null" if name is None else str(name).lower() for name in written)
        kinds = list(dict.fromkeys(name for name in names if name in _TYPES))
        if given.get("type") == "file" or given.get("format") == "binary" or "contentMediaType" in given:
            return {"type": "string"} | ({"format": "binary"} if _is_binary(given) else {})
        return {"type": kinds if len(kinds) > 1 else kinds[0]} if kinds else {}

    def _parts(self, given: Node) -> Node:
        node = self._properties(given)
        if isinstance(reference := given.get("$ref"), str):
            node["$ref"] = _DEFS + self._name(reference)
        if isinstance(given.get("items"), dict):
            node["items"] = self.convert(given["items"])
        if leading := listed(given.get("prefixItems")) or listed(given.get("items")):
            node["prefixItems"] = list(map(self.convert, leading))
        if isinstance(additional := given.get("additionalProperties"), dict):
            node["additionalProperties"] = self.convert(additional)
        elif "patternProperties" in given:
            node["additionalProperties"] = True
        elif isinstance(additional, bool) and self._for_input:
            node["additionalProperties"] = additional
        # oneOf is read as anyOf, because in most documents its branches overlap or rely on a discriminator.
        branches = listed(given.get("oneOf")) or listed(given.get("anyOf"))
        for key, parts in (("allOf", listed(given.get("allOf"))), ("anyOf", branches)):
            if parts:
                node[key] = list(map(self.convert, parts))
        hidden = self._hidden_fields(given) if "allOf" in node or "$ref" in node else ()
        for part in (node, *node.get("allOf", ())):
            if "required" in part:
                part["required"] = [name for name in part["required"] if name not in hidden]
        return node

    def _hidden_fields(self, given: Node, depth: int = 0) -> set[str]:
        """Returns an input's readOnly fields or an output's writeOnly fields, including those from $ref and allOf."""
        given = self._api.resolve(given)
        written = mapping(given.get("properties"))
        own = {name for name, part in written.items() if self._api.resolve(part).get(self._hiding_keyword) is True}
        parts = listed(given.get("allOf")) if depth < _MAX_ALL_OF_DEPTH else []
        return own.union(*(self._hidden_fields(part, depth + 1) for part in parts))

    def _properties(self, given: Node) -> Node:
        written, hidden = mapping(given.get("properties")), self._hiding_keyword
        shown = {name: part for name, part in written.items() if self._api.resolve(part).get(hidden) is not True}
        required = [name for name in listed(given.get("required")) if isinstance(name, str)]
        required += [name for name, part in shown.items() if mapping(part).get("required") is True]
        required = [name for name in dict.fromkeys(required) if name in shown or name not in written]
        properties = {name: self.convert(part) for name, part in shown.items()}
        if not self._for_input:  # Many servers send null for an optional field.
            properties = {name: part if name in required else _or_null(part) for name, part in properties.items()}
        return {key: value for key, value in (("properties", properties), ("required", required)) if value}

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", reference.rpartition("/")[2]) or "_"
            # A schema that is not a component gets a hash of its reference, so its name does not depend on order.
            is_component = re.fullmatch(r"#/(components/schemas|definitions)/[\w.-]+", reference, re.A)
            if name in self._references or not is_component:
                name = f"{stem}_{hashlib.sha256(reference.encode()).hexdigest()[:6]}"
            self._names[reference], self._references[name] = name, reference
        return self._names[reference]

    def _definition(self, name: str) -> tuple[Node, int, list[str]]:
        if name not in self._definitions:
            node = self.convert(self._api.target(self._references[name]))
            self._definitions[name] = node, len(to_json(node)), _referred_to(node)
        return self._definitions[name]

    def dereference(self, node: Node) -> Node:
        """Returns the node with its top-level $ref replaced by the definition that it refers to."""
        while "$ref" in node:
            target = self._definition(node["$ref"].removeprefix(_DEFS))[0]
            node = target | {key: value for key, value in node.items() if key != "$ref"}
        return node

    def with_definitions(self, root: Node, max_bytes: int) -> tuple[Node, bool]:
        """Returns the schema with its $defs, and whether all fit. A definition that does not fit accepts anything."""
        definitions: dict[str, Node] = {}
        pending, is_complete = deque(_referred_to(root)), True
        while pending:
            if (name := pending.popleft()) not in definitions:
                node, size, further = self._definition(name)
                if size <= max_bytes:
                    definitions[name], max_bytes = node, max_bytes - size
                    pending += further
                else:
                    definitions[name], is_complete = {}, False
        return copied(root | ({"$defs": definitions} if definitions else {})), is_complete

    def shape_of(self, node: Node, ancestors: frozenset[str] = frozenset()) -> Shape | None:
        """Returns the schema's fields, or None if it accepts anything other than objects and null."""
        if node.get("$ref") in ancestors:
            return Shape()
        ancestors, node = ancestors | ({node["$ref"]} if "$ref" in node else set()), self.dereference(node)
        if set(listed(node.get("type")) or [node.get("type", "object")]) - {"null"} != {"object"}:
            return None
        if "items" in node or "enum" in node:
            return None
        parts = [self.shape_of(part, ancestors) for part in node.get("allOf", ())]
        branches = [self.shape_of(part, ancestors) for part in node.get("anyOf", ()) if part.get("type") != "null"]
        if None in parts or None in branches:
            return None
        additional = node.get("additionalProperties", False)
        own = Shape(node.get("properties", {}), node.get("required", []), None if additional is False else additional)
        return _all_of([own, *filter(None, parts), _any_of(list(filter(None, branches)))])


def _combined(shapes: list[Shape], keyword: str) -> dict[str, Any]:
    variants: dict[str, dict[str, Node]] = {}
    for shape in shapes:
        for name, part in shape.properties.items():
            variants.setdefault(name, {})[to_json(part)] = part
    return {
        name: {keyword: list(parts.values())} if len(parts) > 1 else parts.popitem()[1]
        for name, parts in variants.items()
    }


def _first_additional(shapes: list[Shape]) -> Any:
    return next((shape.additional for shape in shapes if shape.additional is not None), None)


def _all_of(shapes: list[Shape]) -> Shape:
    required = list(dict.fromkeys(name for shape in shapes for name in shape.required))
    has_alternatives = any(shape.has_alternatives for shape in shapes)
    return Shape(_combined(shapes, "allOf"), required, _first_additional(shapes), has_alternatives)


def _any_of(shapes: list[Shape]) -> Shape:
    if len(shapes) < 2:
        return shapes[0] if shapes else Shape()
    required = [name for name in shapes[0].required if all(name in shape.required for shape in shapes)]
    return Shape(_combined(shapes, "anyOf"), required, _first_additional(shapes), True)


def _referred_to(root: Node) -> list[str]:
    return list(dict.fromkeys(node["$ref"].removeprefix(_DEFS) for _, node in subschemas(root) if "$ref" in node))


def _is_binary(given: Node) -> bool:
    if "contentEncoding" in given and given["contentEncoding"] != "binary":
        return False
    return not str(given.get("contentMediaType")).startswith(("text/", "application/json"))


def _or_null(node: Node) -> Node:
    if any(key in node for key in ("$ref", "allOf", "anyOf", "const")):
        outer = {key: node[key] for key in ("description", "examples", "x-sensitive") if key in node}
        return outer | {"anyOf": [{key: value for key, value in node.items() if key not in outer}, {"type": "null"}]}
    if "type" in node and "null" not in (kinds := listed(node["type"]) or [node["type"]]):
        node = node | {"type": [*kinds, "null"]}
    return node | {"enum": [*node["enum"], None]} if None not in node.get("enum", [None]) else node


def _as_enum(branches: list[Node]) -> Node | None:
    """Converts `const` branches, OpenAPI 3.1's labelled choices, to an enum, which a validation error can list."""
    if not branches or not all("const" in branch for branch in branches):
        return None
    named = (f"{as_text(b['const'])}: {text_of(b['description'], 60)}" for b in branches if "description" in b)
    meanings = text_of("; ".join(named), 1000)
    return {"enum": [branch["const"] for branch in branches]} | ({"description": meanings} if meanings else {})


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _constraints(given: Node) -> Node:
    """Returns the schema's well-formed constraints. The upstream still enforces any that are left out."""
    quoted = (key for key in (*_BOUNDS, *_COUNTS, "multipleOf") if _NUMBER.fullmatch(str(given.get(key))))
    given = given | {key: json.loads(str(given[key])) for key in quoted}
    node = {key: given[key] for key in _BOUNDS if _is_number(given.get(key))}
    node |= {key: int(given[key]) for key in _COUNTS if _is_number(given.get(key)) and given[key] >= 0}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if given.get(exclusive) is True and bound in node:
            node[exclusive] = node.pop(bound)
    if _is_number(given.get("multipleOf")) and given["multipleOf"] > 0:
        node["multipleOf"] = given["multipleOf"]
    if choices := listed(given.get("enum")):
        if given.get("type") == "array":  # Documents often put the items' choices on the array by mistake.
            choices = [choice for choice in choices if isinstance(choice, list)]
        elif given.get("type") == "string":  # YAML reads an unquoted 1 or true as a number or a boolean.
            choices = [choice if choice is None else as_text(choice) for choice in choices]
        elif given.get("type") in ("integer", "number"):
            choices = [json.loads(c) if isinstance(c, str) and _NUMBER.fullmatch(c) else c for c in choices]
        node |= {"enum": choices} if choices else {}
    node |= {"const": given["const"]} if "const" in given else {}
    node |= {"uniqueItems": True} if given.get("uniqueItems") is True else {}
    if isinstance(given.get("format"), str) and given["format"] not in ("binary", "password"):
        node["format"] = given["format"]
    if isinstance(pattern := given.get("pattern"), str) and _is_usable_pattern(pattern):
        node["pattern"] = pattern
    return node


@lru_cache(maxsize=4096)
def _is_usable_pattern(pattern: str) -> bool:
    try:
        compile_schema({"pattern": pattern})
    except ValueError:
        return False
    # A pattern such as /^a$/ is a JavaScript literal. Its slashes would be matched as text, so it is left out.
    return "\0" not in pattern and not re.fullmatch(r"/\^.*/[a-z]*", pattern)
