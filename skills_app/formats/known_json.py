"""Keeps the JSON of a large input's long parts, which several stages of a call would otherwise each write again.

An input is never changed in place, and its copies share the parts that they leave alone. So a part is recognized by
its identity, whether it is in the input, in the redacted copy or in the request to the upstream.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Raw

from skills_app.formats.jsontext import checked_to_json, payload_to_json
from skills_app.formats.long_json import with_python_floats

# Parts are looked for within small objects, deep enough to find an input's members in an MCP message.
_MAX_MEMBERS, _MAX_LEVELS = 32, 3
_MIN_BYTES = 8 * 1024


class _KnownPart:
    def __init__(self, value: Any) -> None:
        # While this holds the value, no other object can have its id.
        self.value, self.text = value, checked_to_json(value)

    @cached_property
    def payload(self) -> bytes:
        return with_python_floats(self.text)


_known = WeakValueDictionary[int, _KnownPart]()


class KnownJson:
    """The JSON of the parts that it has been given stays known for as long as this object lives."""

    def __init__(self) -> None:
        self._parts: list[_KnownPart] = []

    def remember(self, given: Any) -> None:
        for value in _parts_of(given, _MAX_LEVELS):
            if len((part := _known.get(id(value)) or _KnownPart(value)).text) >= _MIN_BYTES:
                self._parts.append(_known.setdefault(id(value), part))

    def write(self, given: Any) -> bytes:
        """Gives the same as `checked_to_json`, and remembers the parts."""
        self.remember(given)
        return input_to_json(given)


def _parts_of(value: Any, levels: int) -> Iterator[Any]:
    if _is_opened(value, levels):
        for member in value.values():
            yield from _parts_of(member, levels - 1)
    elif isinstance(value, dict | list):
        yield value


def _is_opened(value: Any, levels: int) -> bool:
    return levels > 0 and isinstance(value, dict) and len(value) <= _MAX_MEMBERS and id(value) not in _known


def known_json(value: Any) -> bytes | None:
    return known.text if (known := _known.get(id(value))) else None


def input_to_json(value: Any, *, as_payload: bool = False) -> bytes:
    """Gives the same as `checked_to_json`, or with `as_payload` the same as `payload_to_json`."""
    encode = payload_to_json if as_payload else checked_to_json
    if not _known or not any(id(part) in _known for part in _parts_of(value, _MAX_LEVELS)):
        return encode(value)

    def as_raw(part: Any, levels: int) -> Any:
        if _is_opened(part, levels):
            return {name: as_raw(member, levels - 1) for name, member in part.items()}
        if known := _known.get(id(part)):
            return Raw(known.payload if as_payload else known.text)
        return Raw(encode(part))

    return checked_to_json(as_raw(value, _MAX_LEVELS))
