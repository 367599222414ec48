"""Tells a changed id or time from other changes, so that an id inside a text or a list does not hide a price there."""

import re
from collections import defaultdict

from skills_app.formats.json_differences import ChangeKind, JsonChange
from skills_app.formats.jsontext import Path

# A value's path in the old result, and the position of a word in that value.
WordPlace = tuple[Path, int]

_TIME = r"(?:[0-9]{4}-[0-9]{2}-[0-9]{2}[T ])?[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
_WORD = re.compile(rf"{_TIME}|[A-Za-z0-9_-]+(?:\.[0-9]+)?|[^A-Za-z0-9_-]+")
# A time, or eight characters with a digit among them. A plain number needs ten digits, since it may be an amount.
_ID = re.compile(rf"{_TIME}|-?[0-9]{{10}}.*|(?!-?[0-9.]+$)(?=.*[0-9]).{{8,}}")
_NEW_KEY = -1


def has_an_id(value: object) -> bool:
    return any(map(_ID.fullmatch, _WORD.findall(str(value))))


def split_change(change: JsonChange) -> list[tuple[JsonChange, set[WordPlace]]]:
    """Returns a changed value once for its ids and times and once for its other words, with the places of those."""
    if change.kind is ChangeKind.VALUE:
        by_kind = _changed_words(*(_WORD.findall(str(side[0])) for side in (change.old, change.new)))
        return [(change._replace(kind=kind), {(change.path, n) for n in found}) for kind, found in by_kind.items()]
    # Random keys differ in each run, so all the keys that an object gains have one place.
    is_new_key = not change.old and isinstance(change.path[-1], str)
    return [(change, {(change.path[:-1], _NEW_KEY)} if is_new_key else set())]


def _changed_words(old: list[str], new: list[str]) -> dict[ChangeKind, list[int]]:
    found = defaultdict[ChangeKind, list[int]](list)
    if len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            if pair[0] != pair[1]:
                found[ChangeKind.ID if any(map(_ID.fullmatch, pair)) else ChangeKind.VALUE].append(position)
    if found:
        return found
    start = _alike_words(old, new)
    end = len(old) - _alike_words(old[::-1], new[::-1])
    return {ChangeKind.VALUE: list(range(start, max(end, start + 1)))}


def _alike_words(old: list[str], new: list[str]) -> int:
    """Returns how many words at the start are equal, or are ids on both sides."""
    pairs = enumerate(zip(old, new, strict=False))
    unlike = (position for position, pair in pairs if pair[0] != pair[1] and not all(map(_ID.fullmatch, pair)))
    return next(unlike, min(len(old), len(new)))
