"""Fills in the defaults that a schema gives."""

from collections import defaultdict
from collections.abc import Sequence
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


def default_positions(given: Any, filled: Any) -> list[list[int]]:
    """Returns the places of the defaults in `filled`. Each step is a position, since a key may be sensitive."""
    if filled is given or not isinstance(given, dict | list):
        return []
    old, new = (list(each.values()) if isinstance(each, dict) else each for each in (given, filled))
    inside = ([n, *rest] for n, item in enumerate(old) for rest in default_positions(item, new[n]))
    return [*inside, *([n] for n in range(len(old), len(new)))]


def without_defaults(filled: Any, positions: Sequence[Sequence[int]]) -> Any:
    if not positions:
        return filled
    below = defaultdict(list)
    for first, *rest in positions:
        below[first].append(rest)
    members = enumerate(filled.items() if isinstance(filled, dict) else enumerate(filled))
    kept = {key: without_defaults(item, below[n]) for n, (key, item) in members if [] not in below[n]}
    return kept if isinstance(filled, dict) else list(kept.values())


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
