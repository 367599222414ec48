"""Finds the first errors of an invalid value.

The validator builds every error before it gives one, and holds the GIL meanwhile. The items of a long list often share
a fault, so the validator is given a copy that leaves out the items whose errors would never be read.
"""

from collections.abc import Iterator
from typing import Any

from skills_app.formats.jsontext import checked_to_json
from skills_app.formats.pauses import give_way
from skills_app.schemas.places import SchemaPlace, top_place
from skills_app.schemas.schema import Schema, required_of

# An item whose JSON is shorter than this has too few errors for it to be worth shortening.
_MIN_BYTES = 512


def first_errors(schema: Schema, value: Any, wanted: int) -> Iterator[Any]:
    """Yields at least the first `wanted` errors, if there are so many."""
    shorter = _shortened(schema, top_place(schema, "type"), value, wanted)
    return iter(schema.validator.iter_errors(value if schema.validator.is_valid(shorter) else shorter))


def _shortened(schema: Schema, place: SchemaPlace, value: Any, wanted: int) -> Any:
    if not (place.nodes and isinstance(value, dict | list)) or any("contains" in node for node in place.nodes):
        return value
    # Leaving members out must neither break a limit on their number, nor hide that it is broken.
    keywords = ("minItems", "maxItems") if isinstance(value, list) else ("minProperties", "maxProperties")
    limits = (node[keyword] for node in place.nodes for keyword in keywords if keyword in node)
    least = max((limit + 1 for limit in limits if limit <= len(value)), default=0)
    kept, invalid, required = dict[Any, Any](), 0, required_of(place.nodes)
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        if invalid > wanted and len(kept) >= least:
            if isinstance(value, list):
                break
            if step not in place.names and step not in required:
                continue
        give_way()
        inner = place.below(step)
        # The first schema is the member's own, unless several alternatives describe it.
        if inner.nodes and not schema.part_accepts(inner.nodes[0], item):
            if len(checked_to_json(item)) >= _MIN_BYTES:
                item = _shortened(schema, inner, item, wanted)
            parts = (part for part in schema.declarations(place.nodes, step) if part is not False)
            invalid += not any(part is True or schema.part_accepts(part, item) for part in parts)
        kept[step] = item
    return kept if isinstance(value, dict) else list(kept.values())
