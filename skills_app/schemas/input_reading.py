"""Reads an input as models and their clients write it, before it is validated and before any rule sees it.

- An input may have the name under which tool lists show it.
- Null is dropped from an optional input that cannot be null.
- Over MCP, JSON text is parsed where the schema allows no string.

The last two apply only to an input that is invalid as given.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import JsonError, Path, parse_json
from skills_app.formats.known_json import known_json
from skills_app.messages import joined, listed, msg, shorten
from skills_app.schemas.input_names import listed_names
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.schema import Node, required_of, types_of
from skills_app.schemas.violations import MAX_LISTED, MAX_VIOLATIONS, Violation, invalid_input

_KINDS: dict[type, str] = {
    **dict.fromkeys((int, float, Decimal), "number"),
    **{type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"},
}
_ANY_KIND = frozenset(_KINDS.values())
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")


@dataclass
class _Place:
    """What the schema says about one value of the input. It is cached, so that a long list is read quickly."""

    nodes: list[Node]
    certain: list[Node]
    # The JSON types that the value may have. It may hold a type that is not allowed, but never lacks one that is.
    kinds: frozenset[str]
    names: frozenset[str]
    required: frozenset[str]
    below: dict[str | int, "_Place"] = field(default_factory=dict)


@dataclass
class _Pass:
    drops_nulls: bool = False
    # If this is 0, text stays text. Otherwise it is the depth to which a parsed value may nest the input.
    max_depth: int = 0
    failures: int = 0

    def parsed(self, text: str, kinds: frozenset[str], depth: int) -> Any:
        """Returns the value that the text spells, or the text itself if it is not JSON of one of those types."""
        with contextlib.suppress(JsonError):
            if _KINDS[type(value := parse_json(text, self.max_depth - depth))] in kinds:
                return value
        self.failures += 1
        if self.failures >= MAX_VIOLATIONS:
            self.max_depth = 0  # The input will be refused, and its error has no room for more.
        return text

    def may_change(self, value: Any) -> bool:
        return self.max_depth > 0 if isinstance(value, str) else isinstance(value, dict | list) and bool(value)


class InputReader:
    def __init__(self, schema: InputSchema) -> None:
        self._schema = schema
        self.listed_names = listed_names(schema.root)
        self._original_names = {shown: name for name, shown in self.listed_names.items()}
        self._places: dict[tuple[Any, ...], _Place] = {}

    def read(self, given: Any, max_depth: int, *, parses_text: bool) -> tuple[Any, bool]:
        """Returns the input as the skill takes it, and whether it is valid. Raises if one input is given twice."""
        if not isinstance(given, dict):
            return given, False
        if self.listed_names:
            given = self._read(given, self._top, (), _Pass())
        if self._schema.accepts(given):
            return given, True
        given = self._read(given, self._top, (), _Pass(drops_nulls=True, max_depth=max_depth if parses_text else 0))
        return given, self._schema.accepts(given)

    def explain_names(self, error: SkillwardError) -> None:
        """Adds the listed name of each input that a validation error mentions, since a model knows only those."""
        if error.code is Code.VALIDATION_FAILED:
            text, names = error.full_message, self.listed_names.items()
            pairs = [(shorten(name, 80), shown) for name, shown in names if shorten(name, 80) in text][:MAX_LISTED]
            if found := listed(msg("{name} is {listed}", name=name, listed=shown) for name, shown in pairs):
                error.suggestion = joined((error.suggestion, msg("In a list of tools, {names}.", names=found)))

    def _read(self, value: Any, place: _Place, path: Path, how: _Pass) -> Any:
        if how.max_depth and isinstance(value, str) and "string" not in place.kinds:
            value = how.parsed(value, place.kinds, len(path))
        if not place.nodes:
            return value
        if not (how.max_depth or self.listed_names) and (text := known_json(value)) and b"null" not in text:
            return value
        if isinstance(value, dict):
            return self._read_object(value, place, path, how)
        if isinstance(value, list):
            return [
                self._read(item, self._below(place, index), (*path, index), how) if how.may_change(item) else item
                for index, item in enumerate(value)
            ]
        return value

    def _read_object(self, value: dict[str, Any], place: _Place, path: Path, how: _Pass) -> dict[str, Any]:
        result = {}
        for key, item in value.items():
            name = original if (original := self._original_names.get(key)) in place.names else key
            if name != key and name in value:
                problem = msg("is given twice, also as {listed}", listed=key)
                raise invalid_input([Violation((*path, name), problem, msg("Give only {listed}.", listed=key))])
            is_declared = name in place.names
            if item is None and how.drops_nulls and is_declared and name not in place.required:
                if "null" not in self._below(place, name).kinds:
                    continue
            elif how.may_change(item):
                # A key that the caller chose may be a secret, so no error quotes it.
                item = self._read(item, self._below(place, name), (*path, name if is_declared else "*"), how)
            result[name] = item
        return result

    @cached_property
    def _top(self) -> _Place:
        return self._place([self._schema.root], [self._schema.root])

    def _below(self, place: _Place, step: str | int) -> _Place:
        schema = self._schema
        step = min(step, schema.leading_items) if isinstance(step, int) else step
        if (found := place.below.get(step)) is None:
            # These keywords apply only if no other part of the schema describes the value.
            last_resorts = [node.get(key) for node in place.certain for key in _UNEVALUATED]
            certain = [part for part in schema.declarations(place.certain, step) if part not in last_resorts]
            found = self._place(schema.declarations(place.nodes, step), certain)
            # Callers choose the other names, and could fill the memory with them.
            if isinstance(step, int) or step in place.names:
                place.below[step] = found
        return found

    def _place(self, possible: list[Any], certain: list[Any]) -> _Place:
        """Describes a value that must match every schema in `certain`, and at least one in `possible`."""
        if (key := (*map(id, possible), None, *map(id, certain))) not in self._places:
            kinds = self._kinds_of_any(possible) if possible else _ANY_KIND
            kinds = kinds.intersection(*map(self._kinds, certain))
            nodes, sure = self._expanded(possible, certain=False), self._expanded(certain, certain=True)
            self._places[key] = _Place(nodes, sure, kinds, self._schema.names_in(nodes), frozenset(required_of(sure)))
        return self._places[key]

    def _expanded(self, parts: list[Any], *, certain: bool) -> list[Node]:
        return list({id(node): node for part in parts for node in self._schema.expand(part, certain=certain)}.values())

    def _kinds(self, part: Any, seen: frozenset[int] = frozenset()) -> frozenset[str]:
        kinds = frozenset() if part is False else _ANY_KIND
        for node in () if id(part) in seen else self._schema.expand(part, certain=True):
            if declared := {"number" if name == "integer" else name for name in types_of([node])}:
                # The validator ignores OpenAPI's `nullable`, but its author means null to be sent, and never dropped.
                kinds &= (declared | {"null"}) if node.get("nullable") else declared
            if "enum" in node or "const" in node:
                kinds &= {_KINDS[type(each)] for each in node.get("enum", [node.get("const")])}
            for keyword in node.keys() & {"anyOf", "oneOf"}:
                kinds &= self._kinds_of_any(node[keyword], seen | {id(part)})
        return kinds

    def _kinds_of_any(self, parts: Iterable[Any], seen: frozenset[int] = frozenset()) -> frozenset[str]:
        return frozenset(kind for part in parts for kind in self._kinds(part, seen))


@lru_cache(maxsize=8192)
def reader_of(schema: InputSchema) -> InputReader:
    return InputReader(schema)
