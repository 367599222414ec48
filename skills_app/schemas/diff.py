"""How a schema changed, field by field. Whether a change breaks callers is decided by containment, not by the prose."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import jsonschema_rs

from skills_app.formats.jsontext import Path, pointer
from skills_app.messages import msg, phrase
from skills_app.schemas.differences import Difference, DifferenceKind, quoted
from skills_app.schemas.fields import Field, fields_of
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.schema import SHARED_KEYWORDS, Node, Schema, first_of, subschemas

_ANNOTATIONS = ("title", "description", "default", "examples", "example", "deprecated", "$comment")
_ABOUT_PARTS = ("properties", "required", "items", "allOf", "$ref", "$id", "$anchor", *SHARED_KEYWORDS)


def covers(wide: Node, narrow: Node) -> bool:
    """Whether all that is valid under `narrow` is valid under `wide`. Only a clear yes counts."""
    if _rules(wide) == _rules(narrow):
        return True
    try:
        outer, inner = (jsonschema_rs.canonicalize(s, offline=True, validate_formats=True) for s in (wide, narrow))
        return bool(outer.covers(inner) == jsonschema_rs.canonical.Containment.YES)
    except ValueError:
        return False


def _rules(root: Node) -> Node:
    bare = deepcopy(root)
    for _, node in list(subschemas(bare)):
        for keyword in [key for key in node if key in _ANNOTATIONS or key.startswith("x-")]:
            del node[keyword]
    return bare


def _own_rules(schema: Schema, path: Path) -> list[Node]:
    """What a field itself must be, apart from its own fields and items."""
    nodes = ({k: v for k, v in node.items() if k not in _ABOUT_PARTS} for node in schema.at(path, certain=True))
    return [rules for rules in map(_rules, nodes) if rules]


def has_same_rules(old: Schema, new: Schema, path: Path) -> bool:
    return list(map(_rules, old.at(path))) == list(map(_rules, new.at(path)))


def _standalone(schema: Schema, rules: list[Node]) -> Node:
    return {key: schema.root[key] for key in SHARED_KEYWORDS if key in schema.root} | {"allOf": rules or [{}]}


def _marks(nodes: list[Node]) -> set[bool]:
    return {node["x-sensitive"] for node in nodes if "x-sensitive" in node}


def _count_marks(schema: Schema, mark: bool) -> int:
    return sum(node.get("x-sensitive") is mark for _, node in subschemas(schema.root))


class SchemaDiff:
    def __init__(self, old: Schema, new: Schema, *, is_input: bool) -> None:
        self._old, self._new, self._is_input = old, new, is_input
        self._side = msg("input") if is_input else msg("output")
        self._was, self._now = (
            {(): Field((), schema.at(), True)} | {field.path: field for field in fields_of(schema)}
            for schema in (old, new)
        )

    def differences(self) -> list[Difference]:
        if self._old.root == self._new.root:
            return []
        found = [*self._of_fields(), *self._of_masking()]
        if closed := list(self._of_closing()):
            found = list(dict.fromkeys([*closed, *found]))
        elif self._keeps_promise(self._old.root, self._new.root):
            found = [replace(d, kind=DifferenceKind.OTHER) if d.kind is DifferenceKind.BREAKING else d for d in found]
        elif all(d.kind is not DifferenceKind.BREAKING for d in found) and not self._keeps_promise(
            self._old.root, self._without_new_options()
        ):
            text = (
                phrase("Some inputs that were valid may now be refused.")
                if self._is_input
                else phrase("Results may take new forms.")
            )
            found.append(self._note((), DifferenceKind.BREAKING, text))
        return found or [
            self._note((), DifferenceKind.OTHER, phrase("The {side} schema changes in ways that break no caller."))
        ]

    def _of_closing(self) -> Iterator[Difference]:
        """Containment goes by JSON Schema, to which an input that only lists its properties is open."""
        if not isinstance(new := self._new, InputSchema):
            return
        for path in self._was:
            if path not in self._now:
                if path[:-1] in self._now and new.lists_all_fields(path[:-1]):
                    yield self._removed(path)
            elif new.lists_all_fields(path) and not self._old.is_closed(path):
                yield self._note(path, DifferenceKind.BREAKING, phrase("{field} may no longer hold unlisted fields."))

    def _keeps_promise(self, old: Node, new: Node) -> bool:
        return covers(new, old) if self._is_input else covers(old, new)

    def _without_new_options(self) -> Node:
        """Strictly, a new optional input narrows an open object. No author would call that breaking."""
        copy = Schema(deepcopy(self._new.root))
        added = [path for path in self._now if path not in self._was] if self._is_input else []
        for path in added:
            for node in copy.at(path[:-1]):
                if path[-1] in node.get("properties", ()):
                    node["properties"][path[-1]] = True
        return copy.root

    def _note(self, path: Path, kind: DifferenceKind, template: str, **facts: Any) -> Difference:
        name = (self._now.get(path) or self._was[path]).name
        subject = msg('The {side} "{name}"', side=self._side, name=name) if path else msg("The {side}", side=self._side)
        place = "/input_schema" if self._is_input else "/output_schema"
        return Difference(place + pointer(path), kind, msg(template, field=subject, side=self._side, **facts))

    def _of_fields(self) -> Iterator[Difference]:
        for path, now in self._now.items():
            if path in self._was:
                yield from self._of_rules(self._was[path], now)
                yield from self._of_notes(self._was[path], now)
            elif path[:-1] in self._was:
                yield self._added(now)
        for path in self._was:
            if path not in self._now and path[:-1] in self._now:
                yield self._removed(path)

    def _added(self, field: Field) -> Difference:
        facts = {"wanted": field.wanted, "said": f" {quoted(field.description)}" if field.description else ""}
        if not self._is_input:
            if self._old.is_closed(field.path[:-1]):
                return self._note(
                    field.path, DifferenceKind.BREAKING, phrase("{field} is new, where no other fields were promised.")
                )
            return self._note(field.path, DifferenceKind.OTHER, phrase("{field} is new, as {wanted}.{said}"), **facts)
        if field.required:
            return self._note(
                field.path, DifferenceKind.BREAKING, phrase("{field} is new and required, as {wanted}.{said}"), **facts
            )
        if isinstance(field.path[-1], int):
            return self._note(field.path, DifferenceKind.BREAKING, phrase("{field} must now be {wanted}."), **facts)
        return self._note(
            field.path, DifferenceKind.OTHER, phrase("{field} is new and optional, as {wanted}.{said}"), **facts
        )

    def _removed(self, path: Path) -> Difference:
        if not self._is_input:
            return self._note(path, DifferenceKind.BREAKING, phrase("{field} is gone."))
        if self._new.is_closed(path[:-1]):
            return self._note(path, DifferenceKind.BREAKING, phrase("{field} is no longer accepted."))
        return self._note(path, DifferenceKind.OTHER, phrase("{field} is no longer described, but is still accepted."))

    def _of_rules(self, was: Field, now: Field) -> Iterator[Difference]:
        path = now.path
        if was.required != now.required:
            kind = DifferenceKind.BREAKING if now.required == self._is_input else DifferenceKind.OTHER
            if self._is_input:
                yield self._note(
                    path,
                    kind,
                    phrase("{field} is now required.") if now.required else phrase("{field} is now optional."),
                )
            else:
                yield self._note(
                    path,
                    kind,
                    phrase("{field} is now always there.") if now.required else phrase("{field} may be absent."),
                )
        old, new = _own_rules(self._old, path), _own_rules(self._new, path)
        if old == new:
            return
        kept = self._keeps_promise(_standalone(self._old, old), _standalone(self._new, new))
        kind, closed = DifferenceKind.OTHER if kept else DifferenceKind.BREAKING, self._new.is_closed(path)
        if closed != self._old.is_closed(path):
            text = (
                phrase("{field} may no longer hold unlisted fields.")
                if closed
                else phrase("{field} may now hold unlisted fields.")
            )
            yield self._note(path, kind, text)
        elif was.wanted != now.wanted:
            yield self._note(path, kind, phrase("{field} was {old}, and is now {new}."), old=was.wanted, new=now.wanted)
        else:
            yield self._note(path, kind, phrase("{field} has other rules: {new}."), new=quoted(new))

    def _of_notes(self, was: Field, now: Field) -> Iterator[Difference]:
        for keyword in ("default", "description", "x-suggestion"):
            old, new = (first_of(field.nodes, keyword) for field in (was, now))
            if old != new:
                text = (
                    phrase("{field} no longer has its {keyword}.")
                    if new is None
                    else phrase("{field} now has the {keyword} {new}.")
                )
                yield self._note(now.path, DifferenceKind.OTHER, text, keyword=keyword, new=quoted(new))

    def _of_masking(self) -> list[Difference]:
        found = []
        for path in self._was | self._now:
            old, new = _marks(self._old.at(path)), _marks(self._new.at(path))
            may_occur = path in self._now or not self._new.is_closed(path[:-1])
            if True in old and True not in new and may_occur:
                found.append(
                    self._note(path, DifferenceKind.PRIVILEGE, phrase("{field} is no longer masked as sensitive."))
                )
            elif False in new and False not in old:
                found.append(self._note(path, DifferenceKind.PRIVILEGE, phrase("{field} is exempted from masking.")))
            elif True in new and True not in old:
                found.append(self._note(path, DifferenceKind.OTHER, phrase("{field} is now masked as sensitive.")))
        fewer = _count_marks(self._new, True) < _count_marks(self._old, True)
        unmasked = fewer or _count_marks(self._new, False) > _count_marks(self._old, False)
        if unmasked and all(difference.kind is not DifferenceKind.PRIVILEGE for difference in found):
            found.append(
                self._note(
                    (), DifferenceKind.PRIVILEGE, phrase("{field} has fewer parts that are masked as sensitive.")
                )
            )
        return found
