"""Generates a skill's test inputs: its examples, and values at the boundaries of its input schema."""

import contextlib
import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from skills_app.formats.jsontext import Path, to_json
from skills_app.manifests.exact_inputs import inexact_inputs
from skills_app.manifests.manifest import Manifest
from skills_app.messages import shorten
from skills_app.schemas.fields import Field, fields_of
from skills_app.schemas.samples import sample
from skills_app.schemas.schema import SHARED_KEYWORDS, Node, Schema, first_of

_MAX_LENGTH = 250_000
_OMITTED = object()


@dataclass(frozen=True)
class Case:
    name: str
    input: Any
    is_valid: bool
    example: dict[str, Any] | None = None


def cases_for(manifest: Manifest, max_bytes: int) -> list[Case]:
    """Returns the test cases. The schema decides whether each is valid, which is right even where keywords interact."""
    schema, seen = manifest.input_schema, set()
    cases = [Case(f"example {n}", each["input"], True, each) for n, each in enumerate(manifest.examples, 1)]
    base = manifest.example_input() or {}
    for name, given in [("a made-up input", base), *_variations(schema, base)]:
        text = to_json(given)
        is_new = text not in seen and all(given != example["input"] for example in manifest.examples)
        if is_new and len(text.encode()) <= max_bytes:
            seen.add(text)
            cases.append(Case(name, given, schema.accepts(given) and not inexact_inputs(manifest, given, {})))
    return cases


def _variations(schema: Schema, base: Any) -> Iterator[tuple[str, Any]]:
    for field in fields_of(schema):
        with contextlib.suppress(LookupError, TypeError):  # The base input may use another branch of a union.
            whole = _with_path(schema, base, field.path)
            if not isinstance(field.path[-1], int):
                containing = base if _has(base, field.path) else whole
                yield f"{field.name} is missing", _with(containing, field.path, _OMITTED)
            for what, value in _boundary_values(schema, field, _at(whole, field.path)):
                yield f"{field.name} {what}", _with(whole, field.path, value)


def _boundary_values(schema: Schema, field: Field, usual: Any) -> Iterator[tuple[str, Any]]:
    nodes = field.nodes
    if choices := [each for node in nodes for each in node.get("enum", [node["const"]] if "const" in node else [])]:
        yield from ((f"is {shorten(to_json(choice), 40)}", choice) for choice in choices)
        yield "is none of its choices", "none-of-its-choices"
    for keyword, outwards in (("minimum", -1), ("maximum", 1), ("exclusiveMinimum", 1), ("exclusiveMaximum", -1)):
        if type(bound := first_of(nodes, keyword)) in (int, float):
            is_whole = "integer" in field.types and "number" not in field.types
            bound = (math.floor if outwards > 0 else math.ceil)(bound) if is_whole else bound
            step = first_of(nodes, "multipleOf", 1 if is_whole else max(abs(bound) * 1e-6, 1e-3))
            yield from ((f"is {value}, by its {keyword}", value) for value in (bound, bound + outwards * step))
    for unit, low, high in (("characters", "minLength", "maxLength"), ("items", "minItems", "maxItems")):
        for keyword, outwards in ((low, -1), (high, 1)):
            if (bound := first_of(nodes, keyword)) is not None:
                for size in filter(range(_MAX_LENGTH).__contains__, (int(bound), int(bound) + outwards)):
                    yield f"has {size} {unit}, by its {keyword}", _of_size(schema, nodes, usual, size, (low, high))


def _of_size(schema: Schema, nodes: list[Node], usual: Any, size: int, keywords: tuple[str, str]) -> Any:
    """Returns a string or list of the given size, which also meets the field's other keywords if possible."""
    is_text = keywords[0] == "minLength"
    seed: Any = usual if usual and isinstance(usual, str if is_text else list) else ("x" if is_text else [None])
    stretched = (seed + seed[-1:] * size)[:size]
    others = [{key: value for key, value in node.items() if key not in (*keywords, "$ref")} for node in nodes]
    shared = {key: schema.root[key] for key in SHARED_KEYWORDS if key in schema.root}
    with contextlib.suppress(ValueError):
        sized = Schema({"allOf": others, **dict.fromkeys(keywords, size), **shared})
        if not sized.validator.is_valid(stretched) and sized.validator.is_valid(made := sample(sized)):
            return made
    return stretched


def _at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value


def _has(value: Any, path: Path) -> bool:
    try:
        _at(value, path)
    except (LookupError, TypeError):
        return False
    return True


def _with_path(schema: Schema, base: Any, path: Path) -> Any:
    """Returns the base input, with sample values added wherever it lacks a part of `path`."""
    for length in range(1, len(path) + 1):
        if not _has(base, part := path[:length]):
            base = _with(base, part, sample(schema, part))
    return base


def _with(base: Any, path: Path, value: Any) -> Any:
    copy = deepcopy(base)
    parent = _at(copy, path[:-1])
    if value is _OMITTED:
        del parent[path[-1]]
    elif parent == []:
        parent.append(value)
    else:
        parent[path[-1]] = value
    return copy
