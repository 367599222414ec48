"""Reads the limits that a document's schema puts on a value, such as its bounds, choices and pattern."""

import json
import re
from functools import lru_cache
from typing import Any

from skills_app.formats.jsontext import as_text
from skills_app.imports.openapi.parsing import listed
from skills_app.schemas.schema import Node, compile_schema

_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def constraints_of(given: Node) -> Node:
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
    if isinstance(pattern := given.get("pattern"), str) and is_usable_pattern(pattern):
        node["pattern"] = pattern
    return node


@lru_cache(maxsize=4096)
def is_usable_pattern(pattern: str) -> bool:
    try:
        compile_schema({"pattern": pattern})
    except ValueError:
        return False
    # A pattern such as /^a$/ is a JavaScript literal. Its slashes would be matched as text, so it is left out.
    return "\0" not in pattern and not re.fullmatch(r"/\^.*/[a-z]*", pattern)
