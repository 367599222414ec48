"""Rewrites a schema of any JSON Schema draft as 2020-12, in forms that a draft 7 validator also accepts.

MCP and the model vendors expect 2020-12, but some clients check tools against draft 7.
"""

import re
from itertools import count
from typing import Any

from skills_app.schemas.schema import CLOSING_KEYWORDS, Node, Schema, subschemas, types_of

CURRENT_DIALECT = "https://json-schema.org/draft/2020-12/schema"

_OLD_DIALECT = re.compile(r"draft-0[3-7]")
_REFERENCE_KEYWORDS = ("$dynamicRef", "$recursiveRef", "$ref")
# Once every reference is a pointer into `$defs`, these serve no purpose. Some clients refuse an id that they have seen.
_IDENTIFIERS = ("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$defs", "definitions")
_ANNOTATIONS = ("title", "description", "default")
_SCHEMAS = ("items", "contains", "not", "if", "then", "else", "propertyNames")
_LISTS_OF_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
# Each match is one escape, one character class, or the start of a group.
_PATTERN_PARTS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?.", re.DOTALL)
_COMMON_ESCAPES = frozenset(r"dDwWsSbBfnrtvxu^$\.*+?()[]{}|/0123456789")


def in_current_dialect(root: Node) -> Node:
    """Returns a copy with no boolean subschema, no array without `items`, and no reference but to `$defs` or `#`."""
    return _Rewriter(root).rewritten()


def is_common_pattern(pattern: str) -> bool:
    """Returns whether both Python and JavaScript's Unicode mode can compile a regular expression."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return False
    for part in _PATTERN_PARTS.findall(pattern):
        escaped = set(re.findall(r"\\(.)", part, re.DOTALL)) - ({"-"} if part.startswith("[") else set())
        if escaped - _COMMON_ESCAPES or (part.startswith("(?") and part[2] not in ":=!<"):
            return False
    return True


class _Rewriter:
    def __init__(self, root: Node) -> None:
        self._schema = Schema(root)
        self._is_old = bool(_OLD_DIALECT.search(root.get("$schema", "")))
        defined = {**root.get("definitions", {}), **root.get("$defs", {})}
        self._given_names = {id(part): name for name, part in defined.items()}
        self._names: dict[int, str] = {}
        self._pending: list[tuple[str, Any]] = []

    def rewritten(self) -> Node:
        root = self._schema.root
        result, definitions = self._rewrite(root), {}
        for name, target in self._pending:  # This list grows while it is read.
            definitions[name] = self._rewrite(target)
            if isinstance(target, dict) and "$anchor" in target:
                definitions[name]["$anchor"] = target["$anchor"]
        dialect = {"$schema": CURRENT_DIALECT} if root.get("$schema", "").rstrip("#") == CURRENT_DIALECT else {}
        return dialect | result | ({"$defs": definitions} if definitions else {})

    def _pointer_to(self, target: Any) -> str:
        if target is self._schema.root:
            return "#"
        if id(target) not in self._names:
            stem, taken = re.sub(r"[^\w.-]", "_", self._given_names.get(id(target), "part"), flags=re.A), self._names
            choices = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            self._names[id(target)] = next(name for name in choices if name not in taken.values())
            self._pending.append((self._names[id(target)], target))
        return f"#/$defs/{self._names[id(target)]}"

    def _rewrite(self, given: Any) -> Node:
        if not isinstance(given, dict):
            return {} if given else {"not": {}}
        node = {key: value for key, value in given.items() if key not in _IDENTIFIERS and not key.startswith("x-")}
        node.pop("nullable", None)  # Our validator ignores it, and Ajv refuses a schema that has it without a type.
        if self._is_old and "$ref" in node and given is not self._schema.root:
            node = {key: node[key] for key in ("$ref", *_ANNOTATIONS) if key in node}  # Those drafts ignore the rest.
        for reference in [node.pop(keyword) for keyword in _REFERENCE_KEYWORDS if keyword in node]:
            if (target := self._schema.resolve(reference)) is not None:
                node["$ref"] = self._pointer_to(target)
        _update_limits(node)
        _update_dependencies(node)
        _update_items(node)
        for keyword, value in node.items():
            if keyword in _SCHEMAS or (keyword in (*CLOSING_KEYWORDS, "unevaluatedItems") and isinstance(value, dict)):
                node[keyword] = self._rewrite(value)
            elif keyword in _LISTS_OF_SCHEMAS:
                node[keyword] = list(map(self._rewrite, value))
            elif keyword in _MAPS_OF_SCHEMAS:
                node[keyword] = {name: self._rewrite(part) for name, part in value.items()}
        return node


def _update_limits(node: Node) -> None:
    """Draft 4 marks a limit as exclusive with a boolean."""
    for limit, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and limit in node:
            node[exclusive] = node.pop(limit)


def _update_dependencies(node: Node) -> None:
    for name, needs in node.pop("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        node[keyword] = node.get(keyword, {}) | {name: needs}


def _update_items(node: Node) -> None:
    rest = node.pop("additionalItems", True)
    if isinstance(node.get("items"), list):  # Drafts before 2020-12 write a tuple in this way.
        node["prefixItems"], node["items"] = node["items"], rest
    if node.get("items") is False:
        length = len(node.get("prefixItems", ()))
        node["items"], node["maxItems"] = {}, min(node.get("maxItems", length), length)
    if node.get("prefixItems") == []:
        del node["prefixItems"]
    if "array" in types_of([node]):
        node.setdefault("items", {})  # VS Code and OpenAI refuse an array that has no `items`.


def has_tuples_or_rare_patterns(schema: Node) -> bool:
    """Returns whether some client's validator would fail on a rewritten schema, or refuse values that it allows."""
    return any(
        "prefixItems" in node or not all(map(is_common_pattern, patterns_of(node))) for _, node in subschemas(schema)
    )


def patterns_of(node: Node) -> list[str]:
    return [*node.get("patternProperties", ()), *([node["pattern"]] if "pattern" in node else [])]
