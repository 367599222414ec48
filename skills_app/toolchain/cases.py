"""Inputs to try a skill with: its examples, and those that its schema's edges suggest."""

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
_LEFT_OUT = object()


@dataclass(frozen=True)
class Case:
    name: str
    input: Any
    is_valid: bool
    example: dict[str, Any] | None = None


def cases_for(manifest: Manifest, most_bytes: int) -> list[Case]:
    """Whether each is valid is the schema's own verdict, so a case is right even where rules combine."""
    schema, seen = manifest.input_schema, set()
    cases = [Case(f"example {n}", each["input"], True, each) for n, each in enumerate(manifest.examples, 1)]
    base = manifest.example_input() or {}
    for name, given in [("a made-up input", base), *_variations(schema, base)]:
        text = to_json(given)
        is_new = text not in seen and all(given != example["input"] for example in manifest.examples)
        if is_new and len(text.encode()) <= most_bytes:
            seen.add(text)
            cases.append(Case(name, given, schema.accepts(given) and not inexact_inputs(manifest, given, {})))
    return cases


def _variations(schema: Schema, base: Any) -> Iterator[tuple[str, Any]]:
    for field in fields_of(schema):
        with contextlib.suppress(LookupError, TypeError):  # Another of its alternatives is what the base has there.
            whole = _reaching(schema, base, field.path)
            if not isinstance(field.path[-1], int):
                containing = base if _has(base, field.path) else whole
                yield f"{field.name} is missing", _with(containing, field.path, _LEFT_OUT)
            for what, value in _edges(schema, field, _at(whole, field.path)):
                yield f"{field.name} {what}", _with(whole, field.path, value)


def _edges(schema: Schema, field: Field, usual: Any) -> Iterator[tuple[str, Any]]:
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
    """One that meets the other rules too, if such can be made."""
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


def _reaching(schema: Schema, base: Any, path: Path) -> Any:
    """The base, with made-up values for whatever it lacks on the way to `path`."""
    for length in range(1, len(path) + 1):
        if not _has(base, part := path[:length]):
            base = _with(base, part, sample(schema, part))
    return base


def _with(base: Any, path: Path, value: Any) -> Any:
    copy = deepcopy(base)
    holder = _at(copy, path[:-1])
    if value is _LEFT_OUT:
        del holder[path[-1]]
    elif holder == []:
        holder.append(value)
    else:
        holder[path[-1]] = value
    return copy
