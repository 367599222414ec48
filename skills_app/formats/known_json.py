"""Keeps the JSON of a large input's long members, which several stages of a call would otherwise each write again.

An input is never changed in place, and its copies share the members that they leave alone. So a member is recognized
by its identity, whether it is in the input, in the redacted copy or in the request to the upstream.
"""

from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Raw

from skills_app.formats.jsontext import checked_to_json, payload_to_json
from skills_app.formats.long_json import with_python_floats

_MAX_MEMBERS, _MIN_BYTES = 64, 8 * 1024


class KnownJson:
    def __init__(self, value: Any) -> None:
        # While this holds the value, no other object can have its id.
        self.value, self.text = value, checked_to_json(value)

    @cached_property
    def payload(self) -> bytes:
        return with_python_floats(self.text)


_known = WeakValueDictionary[int, KnownJson]()


def remember_members(given: Any) -> list[KnownJson]:
    """Writes the JSON of an object's long members. It stays known for as long as the caller holds the result."""
    members = given.values() if _has_few_members(given) else [given]
    written = (KnownJson(member) for member in members if isinstance(member, dict | list))
    kept = [each for each in written if len(each.text) >= _MIN_BYTES]
    _known.update({id(each.value): each for each in kept})
    return kept


def known_json(value: Any) -> bytes | None:
    return known.text if (known := _known.get(id(value))) else None


def input_to_json(value: Any, *, as_payload: bool = False) -> bytes:
    """Gives the same as `checked_to_json`, or with `as_payload` the same as `payload_to_json`."""
    encode = payload_to_json if as_payload else checked_to_json
    if not _known:
        return encode(value)

    def text_of(part: Any) -> bytes:
        if known := _known.get(id(part)):
            return known.payload if as_payload else known.text
        return encode(part)

    if _has_few_members(value) and any(id(member) in _known for member in value.values()):
        return checked_to_json({name: Raw(text_of(member)) for name, member in value.items()})
    return text_of(value)


def _has_few_members(value: Any) -> bool:
    return isinstance(value, dict) and len(value) <= _MAX_MEMBERS
