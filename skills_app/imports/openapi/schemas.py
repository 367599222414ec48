"""Converts an OpenAPI document's schemas to self-contained JSON Schema 2020-12."""

import hashlib
import re
from collections import deque
from typing import Any

from skills_app.formats.jsontext import as_text, to_json
from skills_app.imports.drafts import holds_nul, text_of
from skills_app.imports.openapi.constraints import constraints_of, is_usable_pattern
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.media import JSON
from skills_app.imports.openapi.parsing import listed, mapping
from skills_app.imports.openapi.shapes import Subtypes, conditional_parts, described_only
from skills_app.schemas.exporting import copied
from skills_app.schemas.schema import Node, subschemas

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_STRUCTURE = (
    *("properties", "items", "allOf", "anyOf", "oneOf", "$ref", "additionalProperties", "prefixItems", "not"),
    *("patternProperties", "unevaluatedProperties", "discriminator", "if", "dependentSchemas", "dependencies"),
)
_MAX_INLINE_LIST_LENGTH = 30
_MAX_ALL_OF_DEPTH = 4
_DEFS = "#/$defs/"
# These describe a field as a whole, so they stay outside its alternatives.
FIELD_ANNOTATIONS = ("description", "examples", "x-sensitive", "x-default")


class SchemaConverter:
    """Converts input or output schemas. Outputs keep only types and required fields, as real APIs outgrow the rest."""

    def __init__(self, api: Api, *, for_input: bool) -> None:
        self._api, self._for_input = api, for_input
        self._hiding_keyword = "readOnly" if for_input else "writeOnly"
        self._subtypes = Subtypes(api)
        self._references: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._definitions: dict[str, tuple[Node, int, list[str]]] = {}

    def convert(self, written: Any, *, is_definition: bool = False, with_subtypes: bool = True) -> Node:
        given = mapping(written)
        if isinstance(given.get("$ref"), str) and self._is_small(resolved := self._api.resolve(given)):
            given = resolved
        node = self._annotations(given) | self._type(given) | self._parts(given, is_definition)
        if self._for_input:
            # Subtypes are added where their parent is used. In its definition, each would inherit the others' fields.
            offers_subtypes = with_subtypes and ("$ref" in given or not is_definition)
            node = self._with_conditional_fields(node, given, self._subtypes.of(given) if offers_subtypes else [])
            node |= constraints_of(given)
            if choices := _as_enum(node.get("anyOf", ())):
                node |= choices
                del node["anyOf"]
        # `dereference` would let these keywords replace those of the definition, and both must apply.
        if "$ref" in node and any(key in node for key in ("required", *_STRUCTURE) if key != "$ref"):
            node["allOf"] = [{"$ref": node.pop("$ref")}, *node.get("allOf", ())]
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
            description = with_default(description, given.get("default"))
            examples = [*([given["example"]] if "example" in given else []), *listed(given.get("examples"))]
            if examples := [each for each in examples if len(to_json(each)) < 2000 and not holds_nul(each)]:
                node["examples"] = examples[:3]
        if isinstance(given.get("x-sensitive"), bool) or given.get("format") == "password":
            node["x-sensitive"] = given.get("x-sensitive") is not False
        return ({"description": description} if description else {}) | node

    def _type(self, given: Node) -> Node:
        written = listed(given.get("type")) or [given.get("type", "")]
        names = ("null" if name is None else str(name).lower() for name in written)
        kinds = list(dict.fromkeys(name for name in names if name in _TYPES))
        is_content = "contentMediaType" in given or given.get("contentEncoding") == "binary"
        if given.get("type") == "file" or given.get("format") == "binary" or is_content:
            node: Node = {"type": ["string", "null"] if "null" in kinds else "string"}
            if self._for_input and isinstance(given.get("contentMediaType"), str) and "contentEncoding" not in given:
                node["contentMediaType"] = given["contentMediaType"]
            return node | ({"format": "binary"} if _is_binary(given) else {})
        return {"type": kinds if len(kinds) > 1 else kinds[0]} if kinds else {}

    def _parts(self, given: Node, is_definition: bool) -> Node:
        node = self._properties(given) | self._other_properties(given)
        if isinstance(reference := given.get("$ref"), str):
            node["$ref"] = _DEFS + self._name(reference)
        if isinstance(given.get("items"), dict):
            node["items"] = self.convert(given["items"])
        if leading := listed(given.get("prefixItems")) or listed(given.get("items")):
            node["prefixItems"] = list(map(self.convert, leading))
        parts = [self.convert(part, with_subtypes=not is_definition) for part in listed(given.get("allOf"))]
        # oneOf is read as anyOf, because in most documents its branches overlap or rely on a discriminator.
        choices = [list(map(self.convert, listed(given.get(key)))) for key in ("oneOf", "anyOf")]
        parts += [{"anyOf": choices[1]}] if all(choices) else []
        node |= {key: value for key, value in (("allOf", parts), ("anyOf", choices[0] or choices[1])) if value}
        hidden = self._hidden_fields(given) if node.keys() & {"allOf", "anyOf", "$ref"} else ()
        for part in (node, *node.get("allOf", ()), *node.get("anyOf", ())):
            if "required" in part:
                part["required"] = [name for name in part["required"] if name not in hidden]
        return node

    def _other_properties(self, given: Node) -> Node:
        """Converts what the schema says about the fields that it does not name."""
        node: Node = {}
        if patterns := mapping(given.get("patternProperties")):
            if not (self._for_input and all(map(is_usable_pattern, patterns))):
                return {"additionalProperties": True}
            node["patternProperties"] = {key: self.convert(part) for key, part in patterns.items() if part is not False}
        if isinstance(additional := given.get("additionalProperties"), dict):
            node["additionalProperties"] = self.convert(additional)
        elif isinstance(additional, bool) and self._for_input:
            node["additionalProperties"] = additional
        elif given.get("unevaluatedProperties", False) is not False and self._for_input:
            node["additionalProperties"] = True
        return node

    def _with_conditional_fields(self, node: Node, given: Node, subtypes: list[str]) -> Node:
        parts = [*conditional_parts(self._api, given), *({"$ref": reference} for reference in subtypes)]
        converted = (self.convert(part, with_subtypes=False) for part in parts)
        # A branch that is only `type: object` would let the object have any field.
        branches = [{key: value for key, value in each.items() if key != "type"} for each in converted]
        if branches := [each for each in branches if any(key in each for key in ("required", *_STRUCTURE))]:
            return node | {"allOf": [*node.get("allOf", ()), described_only(branches)]}
        return node

    def _hidden_fields(self, given: Node, depth: int = 0) -> set[str]:
        """Returns an input's readOnly fields or an output's writeOnly fields, including those from $ref and allOf."""
        given = self._api.resolve(given)
        written = mapping(given.get("properties"))
        own = {name for name, part in written.items() if self._is_hidden(part)}
        parts = listed(given.get("allOf")) if depth < _MAX_ALL_OF_DEPTH else []
        return own.union(*(self._hidden_fields(part, depth + 1) for part in parts))

    def _is_hidden(self, written: Any) -> bool:
        given = self._api.resolve(written)
        parts = (given, *map(self._api.resolve, listed(given.get("allOf"))))
        return written is False or any(part.get(self._hiding_keyword) is True for part in parts)

    def _properties(self, given: Node) -> Node:
        written = mapping(given.get("properties"))
        shown = {name: part for name, part in written.items() if not self._is_hidden(part)}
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
            node = self.convert(self._api.target(self._references[name]), is_definition=True)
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


def with_default(description: str, default: Any) -> str:
    return description if default is None else f"{description} (default: {text_of(as_text(default), 100)})".lstrip()


def _referred_to(root: Node) -> list[str]:
    return list(dict.fromkeys(node["$ref"].removeprefix(_DEFS) for _, node in subschemas(root) if "$ref" in node))


def _is_binary(given: Node) -> bool:
    if "contentEncoding" in given and given["contentEncoding"] != "binary":
        return False
    return given.get("format") == "binary" or not str(given.get("contentMediaType")).startswith(("text/", JSON))


def with_alternative(node: Node, alternative: Node) -> Node:
    outer = {key: node[key] for key in FIELD_ANNOTATIONS if key in node}
    return outer | {"anyOf": [{key: value for key, value in node.items() if key not in outer}, alternative]}


def _or_null(node: Node) -> Node:
    if any(key in node for key in ("$ref", "allOf", "anyOf", "const")):
        return with_alternative(node, {"type": "null"})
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
