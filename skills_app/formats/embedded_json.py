"""Finds JSON inside a text, and replaces some of its values while leaving every other character as it is.

A JSON parser cannot do this, because it does not say where each value was, and it gives nothing for JSON that has
been cut short or has comments.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from skills_app.formats.jsontext import JsonError, from_json, parse_json, to_json
from skills_app.formats.pauses import give_way

_MAX_DEPTH = 64
_STRING = r'"(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_START = re.compile(
    # A diff or the end of a file has an object's members without its opening brace.
    r'(?P<member>(?<![^\s+-])(?="[^"\n]{1,100}+"\s*+:))'
    # JSON may be the whole text.
    r'|\A\s*+(?=["\[{])(?!"[^"\n]*+"\s*+:)'
    # Within other text, only an object has names to judge, or a string that holds an object.
    r'|(?=\{\s*+(?:"|//)|"\[?\{\\")'
)
# This finds the same places, except the start of the text. It begins with literals, so a search is ten times as fast.
_LATER_START = re.compile(r'"(?:(?<![^\s+-]")[^"\n]{1,100}+"\s*+:|\[?\{\\")|\{\s*+(?:"|//)')
_GAP = re.compile(r"(?:[\s,]++|//[^\n]*+)*+")
_KEY = re.compile(rf"({_STRING})\s*+:\s*+")
_SCALAR = re.compile(rf"{_STRING}|-?(?:[0-9][0-9.eE+-]*+|Infinity)|true|false|null|NaN")
_ESCAPE = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\.")
_read_string = json.JSONDecoder(strict=False).decode

# The start and the end of a part of a text, and what to put in its place.
_Edit = tuple[int, int, str]


@dataclass(slots=True)
class _PlacedValue:
    start: int
    end: int
    value: Any
    # The members of an object or an array, by key or by index.
    parts: dict[Any, "_PlacedValue"] = field(default_factory=dict)


class _JsonScanner:
    """Reads one value. If the JSON stops before the value ends, the value is the part that was read."""

    def __init__(self, text: str, start: int) -> None:
        self._text, self.position, self._has_stopped = text, start, False

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self.position):
            self.position = match.end()
        else:
            self._has_stopped = True
        return match

    def read(self, depth: int = 0) -> _PlacedValue | None:
        self._take(_GAP)
        start = self.position
        if self._text.startswith(("{", "["), start) and depth < _MAX_DEPTH:
            self.position += 1
            return self.read_members(start, self._text[start] == "{", depth)
        scalar = self._take(_SCALAR)
        return _PlacedValue(start, self.position, _scalar_value(scalar[0])) if scalar else None

    def read_members(self, start: int, is_object: bool, depth: int) -> _PlacedValue:
        parts = self._read_parts(is_object, depth)
        values = {key: part.value for key, part in parts.items()}
        return _PlacedValue(start, self.position, values if is_object else list(values.values()), parts)

    def _read_parts(self, is_object: bool, depth: int) -> dict[Any, _PlacedValue]:
        parts: dict[Any, _PlacedValue] = {}
        while not self._has_stopped:
            give_way()
            self._take(_GAP)
            if self._text.startswith("}" if is_object else "]", self.position):
                self.position += 1
                break
            key: str | int = len(parts)
            if is_object:
                if not (written := self._take(_KEY)):
                    break
                # Each value of a repeated key is kept, under a name that still has the key's words.
                key = name if (name := _read_string(written[1])) not in parts else f"{name}\0{len(parts)}"
            if part := self.read(depth + 1):
                parts[key] = part
        return parts


def _scalar_value(written: str) -> Any:
    try:
        return _read_string(written) if written.startswith('"') else from_json(written)
    except ValueError:
        return written  # NaN, or a number that is too long to read.


def _next_start(text: str, position: int = 0) -> re.Match[str] | None:
    if start := _START.match(text, position):
        return start
    return (later := _LATER_START.search(text, position)) and _START.match(text, later.start())


def _values_in(text: str) -> Iterator[_PlacedValue]:
    position = 0
    while start := _next_start(text, position):
        scanner = _JsonScanner(text, start.end())
        if found := scanner.read() if start["member"] is None else scanner.read_members(start.end(), True, 0):
            yield found
        position = max(scanner.position, start.end() + 1)


def _edits(text: str, old: _PlacedValue, new: Any) -> Iterator[_Edit]:
    if old.value == new:
        return
    has_same_keys = isinstance(new, dict) and isinstance(old.value, dict) and new.keys() == old.value.keys()
    if has_same_keys or (isinstance(new, list) and isinstance(old.value, list) and len(new) == len(old.value)):
        for key, part in old.parts.items():
            yield from _edits(text, part, new[key])
    elif isinstance(new, str) and text[old.start] == '"':
        yield old.start, old.end, _written_like(text[old.start : old.end], new)
    else:
        yield old.start, old.end, to_json(new)


def _written_like(model: str, value: str) -> str:
    """Writes a string as JSON, with the escapes that the JSON string `model` uses."""
    escapes = {_read_string(f'"{escape}"'): escape for escape in ('\\"', "\\\\", *_ESCAPE.findall(model))}
    return f'"{value.translate(str.maketrans(escapes))}"'


def _edited(text: str, edits: Iterable[_Edit]) -> str:
    pieces, position = list[str](), 0
    for start, end, replacement in edits:
        pieces += text[position:start], replacement
        position = end
    return "".join([*pieces, text[position:]])


def may_hold_json(text: str) -> bool:
    """Rules out most texts far more quickly than `map_json` would."""
    return '"' in text or text[:1] == "["


def map_json(text: str, convert: Callable[[Any], Any]) -> tuple[str, bool]:
    """Returns the text with each JSON value in it converted, and whether the text is nothing but JSON."""
    if not (start := _next_start(text)):
        return text, False
    if start.start() == 0:
        # The parser is many times faster than the scanner, and most texts need no change.
        with contextlib.suppress(JsonError):
            old = parse_json(text, _MAX_DEPTH, allow_nul=True)
            return text if (new := convert(old)) == old else with_value(text, new), True
    return _edited(text, (edit for old in _values_in(text) for edit in _edits(text, old, convert(old.value)))), False


def with_value(text: str, new: Any) -> str:
    """Returns the JSON text `text` with as few changes as make it say `new`."""
    old = _JsonScanner(text, 0).read()
    return _edited(text, _edits(text, old, new)) if old and not text[old.end :].strip() else to_json(new)
