"""Finds where two JSON values differ. A list's items are paired by their content, so a moved item is no change."""

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec.json import Encoder

from skills_app.formats.embedded_json import may_hold_json
from skills_app.formats.jsontext import JsonError, Path, parse_json
from skills_app.formats.pauses import give_way
from skills_app.formats.words import has_an_id

# A value that more items than this have says little about which of them belong together.
_MAX_ITEMS_WITH_A_VALUE = 20
_MAX_DEPTH = 64
_encode = Encoder(order="sorted", decimal_format="number", enc_hook=str.__str__).encode


class ChangeKind(StrEnum):
    VALUE = "value"
    # Only `split_change` gives this, for the ids and times in a value.
    ID = "id"
    # In an object whose keys are ids, a value has another key.
    KEY = "key"
    # A field or an item is on one side only, or has another type.
    SHAPE = "shape"
    ORDER = "order"


class JsonChange(NamedTuple):
    path: Path
    kind: ChangeKind
    # Each has the side's value, or is empty if that side has none.
    old: tuple[Any, ...]
    new: tuple[Any, ...]
    # The part of the value that has changed, as `parts_at` names it. Only `split_change` sets this.
    part: str = ""


def find_changes(old: Any, new: Any, path: Path = ()) -> Iterator[JsonChange]:
    """Numbers are compared by value. Two texts that are both JSON are compared as what they hold."""
    if _type_of(old) is not _type_of(new):
        yield JsonChange(path, ChangeKind.SHAPE, (old,), (new,))
    elif isinstance(old, dict):
        yield from _object_changes(old, new, path)
    elif isinstance(old, list):
        yield from _list_changes(old, new, path)
    elif old != new:
        if isinstance(old, str) and len(path) < _MAX_DEPTH and (held := _both_parsed(old, new)):
            yield from find_changes(*held, path)
        else:
            yield JsonChange(path, ChangeKind.VALUE, (old,), (new,))


def _type_of(value: Any) -> type:
    return float if type(value) in (int, Decimal) else str if isinstance(value, str) else type(value)


def _both_parsed(old: str, new: str) -> tuple[Any, Any] | None:
    with contextlib.suppress(JsonError):
        if may_hold_json(old) and may_hold_json(new):
            return parse_json(old, _MAX_DEPTH), parse_json(new, _MAX_DEPTH)
    return None


def values_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields the value and everything in it, with the paths that `find_changes` would give them."""
    if isinstance(value, str) and len(path) < _MAX_DEPTH and (held := _both_parsed(value, value)):
        value = held[0]
    yield path, value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from values_in(item, (*path, step))


def _object_changes(old: dict[str, Any], new: dict[str, Any], path: Path) -> Iterator[JsonChange]:
    give_way()
    renamed = {} if old.keys() == new.keys() else _paired_keys(old, new)
    paired = set(renamed.values())
    for key in old | new:
        if key in renamed:
            yield JsonChange((*path, key), ChangeKind.KEY, (key,), (renamed[key],))
            yield from find_changes(old[key], new[renamed[key]], (*path, key))
        elif key in old and key in new:
            yield from find_changes(old[key], new[key], (*path, key))
        elif key not in paired:
            before, after = ((side[key],) if key in side else () for side in (old, new))
            yield JsonChange((*path, key), ChangeKind.SHAPE, before, after)


def _paired_keys(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    """If ids are keys, pairs those that one side lacks like a list's items, so a random key hides no wrong value."""
    old_keys, new_keys = [key for key in old if key not in new], [key for key in new if key not in old]
    if not any(key.isdigit() or has_an_id(key) for key in old_keys + new_keys):
        return {}
    items = [old[key] for key in old_keys], [new[key] for key in new_keys]
    pairs = _equal_pairs(*items)
    pairs |= _similar_pairs(*_unpaired(*items, pairs))
    pairs |= zip(*_unpaired(*items, pairs), strict=False)
    return {old_keys[here]: new_keys[there] for here, there in pairs.items()}


def _list_changes(old: list[Any], new: list[Any], path: Path) -> Iterator[JsonChange]:
    equal = _equal_pairs(old, new)
    similar = _similar_pairs(*_unpaired(old, new, equal))
    positions = [there for _, there in sorted((equal | similar).items())]
    if positions != sorted(positions):
        yield JsonChange(path, ChangeKind.ORDER, (old,), (new,))
    left_old, left_new = _unpaired(old, new, equal | similar)
    for here, there in (*similar.items(), *zip(left_old, left_new, strict=False)):
        yield from find_changes(old[here], new[there], (*path, here))
    for here in list(left_old)[len(left_new) :]:
        yield JsonChange((*path, here), ChangeKind.SHAPE, (old[here],), ())
    for there in list(left_new)[len(left_old) :]:
        yield JsonChange((*path, there), ChangeKind.SHAPE, (), (new[there],))


def _unpaired(old: list[Any], new: list[Any], pairs: dict[int, int]) -> tuple[dict[int, Any], dict[int, Any]]:
    taken = set(pairs.values())
    left_old = {here: item for here, item in enumerate(old) if here not in pairs}
    return left_old, {there: item for there, item in enumerate(new) if there not in taken}


def _equal_pairs(old_items: list[Any], new_items: list[Any]) -> dict[int, int]:
    """Maps the positions of old items to those of equal new ones. An item that has not moved keeps its place."""
    old, new = list(map(_encode, old_items)), list(map(_encode, new_items))
    pairs = {here: here for here, (first, second) in enumerate(zip(old, new, strict=False)) if first == second}
    free = defaultdict[bytes, deque[int]](deque)
    for there, text in enumerate(new):
        if there not in pairs:
            free[text].append(there)
    return pairs | {here: free[text].popleft() for here, text in enumerate(old) if here not in pairs and free[text]}


def _similar_pairs(old: dict[int, Any], new: dict[int, Any]) -> dict[int, int]:
    """Pairs the items that have the most values in common. Among equally good pairs, the nearest wins."""
    holders = defaultdict(list)
    for there, item in new.items():
        for leaf in set(_leaves(item)):
            holders[leaf].append(there)
    candidates = []
    for here, item in old.items():
        give_way()
        found = (holders[leaf] for leaf in set(_leaves(item)) if len(holders[leaf]) <= _MAX_ITEMS_WITH_A_VALUE)
        shared = Counter(there for each in found for there in each)
        candidates += [(-count, abs(here - there), here, there) for there, count in shared.items()]
    pairs, taken = dict[int, int](), set[int]()
    for _, _, here, there in sorted(candidates):
        if here not in pairs and there not in taken:
            pairs[here] = there
            taken.add(there)
    return pairs


def _leaves(value: Any, keys: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*keys, key))
    elif isinstance(value, list):
        for column, item in enumerate(value):
            # An item that is itself a list is usually a table's row, in which only the same column can match.
            yield from _leaves(item, keys or (column,))
    else:
        yield keys, value
