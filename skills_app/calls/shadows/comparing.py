"""Compares a shadow with its original, names the paths that differ, and makes the sample that people may read."""

import re
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import Any, NamedTuple

from skills_app.formats.json_differences import ChangeKind, JsonChange, find_changes
from skills_app.formats.jsontext import Path, checked_to_json, to_json
from skills_app.formats.path_syntax import Wildcard, write_path
from skills_app.formats.word_changes import WordPlace, split_change
from skills_app.messages import shorten
from skills_app.schemas.redaction import MASK, Secrets, leaf_texts
from skills_app.schemas.schema import Schema, properties_of, required_of
from skills_app.stats.shadow_counts import ChangedPath

_MAX_PATHS, _MAX_CHANGES_SHOWN, _MAX_VALUE_LENGTH, _MAX_SIDE_BYTES = 50, 20, 500, 20_000
# An id, a date, an address or a sentence does not match this.
_LOOKS_LIKE_A_FIELD = re.compile(r"(?=.{1,64}$)(?!(?:\D*\d){4})[$@]?[^\W\d][\w-]*")
_LOWER_CASE_NAME = re.compile(r"[a-z][A-Za-z_]*")
_MAP_KEYWORDS = ("additionalProperties", "patternProperties")


class Side(NamedTuple):
    """A result as its caller gets it, or a request, with the copy of it that may be stored."""

    # If a rule has masked the result, the unmasked one comes second, so that a mask hides no wrong value.
    values: list[Any]
    masked: Any


class PathChange(NamedTuple):
    """One of the changes at a path, and the places of them all."""

    example: JsonChange
    places: set[WordPlace]


class PathNames:
    """Names paths for the counts, which more people read than payloads, and which outlive them.

    A key may be data, as in a map from people to their balances. Such a key becomes *.
    """

    def __init__(self, schemas: Sequence[Schema], sides: Sequence[Side], given: Any, hidden: Secrets) -> None:
        self._schemas, self._sides, self._given, self._hidden = schemas, sides, given, hidden
        self._name = cache(self._name_of)

    @cached_property
    def _visible(self) -> bytes:
        return checked_to_json([side.masked for side in self._sides])

    @cached_property
    def _input_texts(self) -> set[str]:
        # An input such as sort=price names a field.
        return {text for text in leaf_texts(self._given) if not _LOWER_CASE_NAME.fullmatch(text)}

    def _name_of(self, path: Path) -> str:
        return write_path(self._step(path[:depth], step) for depth, step in enumerate(path))

    def _step(self, above: Path, step: str | int) -> str | int | Wildcard:
        if isinstance(step, int):
            return step
        nodes = [node for schema in self._schemas for node in schema.at(above)]
        is_map = any(isinstance(node.get(keyword), dict) for node in nodes for keyword in _MAP_KEYWORDS)
        is_declared = step in properties_of(nodes) or step in required_of(nodes)
        return step if is_declared or (not is_map and self._is_a_field(step)) else Wildcard.ANY_FIELD

    def _is_a_field(self, key: str) -> bool:
        is_data = key in self._hidden.values or key in self._input_texts
        return bool(_LOOKS_LIKE_A_FIELD.fullmatch(key)) and not is_data and key.encode() in self._visible

    def of(self, change: JsonChange) -> ChangedPath:
        name = self._name(tuple(step if isinstance(step, str) else 0 for step in change.path))
        return ChangedPath(change.kind.value, name, change.part)

    def of_all(self, old: list[Any], new: list[Any]) -> dict[ChangedPath, PathChange]:
        """Returns each path at which the `values` of two sides differ."""
        found: dict[ChangedPath, PathChange] = {}
        for index in (0, -1)[: max(len(old), len(new))]:
            for whole in find_changes(old[index], new[index]):
                for change, places in split_change(whole):
                    found.setdefault(self.of(change), PathChange(change, set())).places.update(places)
        return found

    def fewest(self, changes: Collection[JsonChange]) -> set[ChangedPath]:
        """Names the changes. If there are very many paths, they are named by their parents."""
        depth = max((len(change.path) for change in changes), default=0)
        while len({self.of(_cut(change, depth)).path for change in changes}) > _MAX_PATHS:
            depth -= 1
        return {self.of(_cut(change, depth)) for change in changes}


def _cut(change: JsonChange, depth: int) -> JsonChange:
    return change if len(change.path) <= depth else JsonChange(change.path[:depth], ChangeKind.SHAPE, (), ())


def sample_content(names: PathNames, active: Side, staging: Side, paths: Collection[ChangedPath]) -> dict[str, Any]:
    """Returns the masked sides, if they are short, and the first few changes at each of these paths."""
    by_path: dict[ChangedPath, list[JsonChange]] = {}
    in_any_part = {path._replace(part=""): path for path in paths}
    for change in find_changes(active.masked, staging.masked):
        depths, parts = range(len(change.path), -1, -1), split_change(change)
        with_parents = (names.of(_cut(part, depth)) for depth in depths for part, _ in parts)
        if MASK in str(change.old):  # A mask changes the numbers of the words after it.
            with_parents = (in_any_part.get(each._replace(part=""), each) for each in with_parents)
        if path := next(filter(paths.__contains__, with_parents), None):
            by_path.setdefault(path, []).append(change)
    each_path = max(_MAX_CHANGES_SHOWN // max(len(by_path), 1), 1)
    changes = [
        {**path._asdict(), "active": _as_text(change.old), "staging": _as_text(change.new)}
        for path, found in by_path.items()
        for change in islice(found, each_path)
    ]
    sides = {"active": active.masked, "staging": staging.masked}
    return {"changes": changes} | (sides if len(checked_to_json(sides)) <= 2 * _MAX_SIDE_BYTES else {})


def _as_text(side: tuple[Any, ...]) -> str | None:
    return shorten(to_json(side[0]), _MAX_VALUE_LENGTH) if side else None
