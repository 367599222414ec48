"""Splits a changed value into its changed parts, so that an id or a duration in it does not hide a price beside it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from skills_app.formats.json_differences import ChangeKind, JsonChange
from skills_app.formats.jsontext import Path
from skills_app.formats.pauses import give_way
from skills_app.formats.words import OTHER_WORDS, has_an_id, is_id, parts_of, words_of

# A value's path in the old result, and the position of a word in that value.
WordPlace = tuple[Path, int]

_NEW_KEY, _LOST_KEY = -1, -2
_MAX_WORDS_TO_ALIGN, _LAST_COLUMN = 1000, 99
_BASE64 = re.compile(r"[A-Za-z0-9+/=_.-]*")


class _WordChange(NamedTuple):
    kind: ChangeKind
    # The word's position in the old value, or None if only the new value has it.
    position: int | None
    # If a second run changes a word at one of these positions, this change is noise.
    places: range


def split_change(change: JsonChange) -> list[tuple[JsonChange, set[WordPlace]]]:
    """Returns a changed value once for each of its parts that has changed, with the places of those."""
    if change.kind is not ChangeKind.VALUE:
        return [(change, _places_of_key(change))]
    old, found = words_of(change.old[0]), defaultdict[tuple[ChangeKind, str], set[WordPlace]](set)
    parts = parts_at(change.path, old)
    for kind, position, places in _changed_words(old, words_of(change.new[0])):
        found[kind, OTHER_WORDS if position is None else parts[position]].update((change.path, n) for n in places)
    return [(change._replace(kind=kind, part=part), places) for (kind, part), places in found.items()]


def parts_at(path: Path, words: list[str]) -> list[str]:
    """In a list of lists, such as the rows of a table, all columns have one path. So each has parts of its own."""
    if len(path) >= 2 and isinstance(path[-2], int) and isinstance(column := path[-1], int):
        return [part if part == OTHER_WORDS else f"{min(column, _LAST_COLUMN)}:{part}" for part in parts_of(words)]
    return parts_of(words)


def replaced_words(change: JsonChange) -> set[str | None]:
    """Returns the words of the old value or key that have changed, with None if the new one has words besides."""
    old, new = words_of(change.old[0]), words_of(change.new[0])
    return {None if each.position is None else old[each.position] for each in _changed_words(old, new)}


def _places_of_key(change: JsonChange) -> set[WordPlace]:
    """Random keys differ in each run, so all the keys that an object gains have one place."""
    if not (change.path and isinstance(change.path[-1], str)):
        return set()
    gained, lost = (change.path[:-1], _NEW_KEY), (change.path, _LOST_KEY)
    if change.kind is ChangeKind.KEY:
        return {gained, lost} if any(map(has_an_id, change.old + change.new)) else {lost}
    return set() if change.old and change.new else {lost} if change.old else {gained}


def _changed_words(old: list[str], new: list[str]) -> Iterator[_WordChange]:
    for here, there in _aligned(old, new):
        if len(here) == len(there):
            for position, other in zip(here, there, strict=True):
                if old[position] != new[other]:
                    kind = ChangeKind.ID if is_id(old[position]) or is_id(new[other]) else ChangeKind.VALUE
                    yield _WordChange(kind, position, range(position, position + 1))
            continue
        # An id in base64 falls into more or fewer words by chance, so such a change belongs to the word beside it.
        margin = bool(_BASE64.fullmatch("".join(old[here.start : here.stop] + new[there.start : there.stop])))
        for position in here:
            yield _WordChange(ChangeKind.VALUE, position, range(max(position - margin, 0), position + margin + 1))
        if len(there) > len(here):
            yield _WordChange(ChangeKind.VALUE, None, range(max(here.start - margin, 0), here.stop + margin))


def _aligned(old: list[str], new: list[str]) -> list[tuple[range, range]]:
    """Returns the runs of words that correspond to each other. Any id corresponds to any other."""
    if len(old) == len(new) or max(len(old), len(new)) > _MAX_WORDS_TO_ALIGN:
        return [(range(len(old)), range(len(new)))]
    give_way()
    before, after = (["" if is_id(word) else word for word in words] for words in (old, new))
    runs = SequenceMatcher(None, before, after).get_opcodes()
    return [(range(*bounds[:2]), range(*bounds[2:])) for _, *bounds in runs]
