"""Fills in the defaults that a schema gives."""

from functools import lru_cache
from typing import Any

from skills_app.schemas.places import SchemaPlace, top_place
from skills_app.schemas.schema import Schema


def with_defaults(schema: Schema, value: Any, keyword: str = "default") -> Any:
    """Returns a valid value with its missing defaults filled in, or unchanged if they would make it invalid."""
    if keyword not in schema.keywords:
        return value
    filled = _fill(schema, top_place(schema, keyword, certain=True), value, keyword)
    return filled if schema.validator.is_valid(filled) else value


def _fill(schema: Schema, place: SchemaPlace, value: Any, keyword: str) -> Any:
    if not (place.has_keyword and isinstance(value, dict | list)):
        return value
    if isinstance(value, list):
        if not (schema.leading_items or place.below(0).has_keyword):
            return value
        return [_fill(schema, place.below(index), item, keyword) for index, item in enumerate(value)]
    filled = dict(value)
    for name, item in value.items():
        if isinstance(item, (dict, list)):
            filled[name] = _fill(schema, place.below(name), item, keyword)
    for name, default in _defaults_at(schema, place, keyword):
        filled.setdefault(name, default)
    return filled


@lru_cache(maxsize=8192)
def _defaults_at(schema: Schema, place: SchemaPlace, keyword: str) -> list[tuple[str, Any]]:
    """Returns each field's usable defaults, in the order in which they apply."""
    parts = ((name, part) for name in place.names for part in place.below(name).nodes if keyword in part)
    return [(name, part[keyword]) for name, part in parts if schema.part_accepts(part, part[keyword])]
