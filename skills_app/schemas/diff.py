"""Describes how a schema changed, field by field.

Whether a change breaks callers is decided by containment: whether one schema accepts every value that the other does.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import jsonschema_rs

from skills_app.formats.jsontext import Path, is_same_json, pointer
from skills_app.messages import msg, phrase
from skills_app.schemas.differences import Difference, DifferenceKind, quoted
from skills_app.schemas.fields import Field, fields_of
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.schema import SHARED_KEYWORDS, Node, Schema, first_of, subschemas

_BREAKING, _PRIVILEGE, _OTHER = DifferenceKind.BREAKING, DifferenceKind.PRIVILEGE, DifferenceKind.OTHER
_ANNOTATIONS = ("title", "description", "default", "examples", "example", "deprecated", "$comment")
_STRUCTURAL_KEYWORDS = ("properties", "required", "items", "allOf", "$ref", "$id", "$anchor", *SHARED_KEYWORDS)


def covers(wide: Node, narrow: Node) -> bool:
    """Returns whether `wide` accepts every value that `narrow` accepts. If that cannot be proved, returns False."""
    if is_same_json(_without_annotations(wide), _without_annotations(narrow)):
        return True
    try:
        outer, inner = (jsonschema_rs.canonicalize(s, offline=True, validate_formats=True) for s in (wide, narrow))
        return bool(outer.covers(inner) == jsonschema_rs.canonical.Containment.YES)
    except ValueError:
        return False


def _without_annotations(root: Node) -> Node:
    bare = deepcopy(root)
    for _, node in list(subschemas(bare)):
        for keyword in [key for key in node if key in _ANNOTATIONS or key.startswith("x-")]:
            del node[keyword]
    return bare


def _own_constraints(schema: Schema, path: Path) -> list[Node]:
    """Returns the constraints on the field at `path`, without those on its nested fields and items."""
    nodes = ({k: v for k, v in node.items() if k not in _STRUCTURAL_KEYWORDS} for node in schema.at(path, certain=True))
    return [node for node in map(_without_annotations, nodes) if node]


def has_same_constraints(old: Schema, new: Schema, path: Path) -> bool:
    return is_same_json(*(list(map(_without_annotations, schema.at(path))) for schema in (old, new)))


def _standalone(schema: Schema, constraints: list[Node]) -> Node:
    return {key: schema.root[key] for key in SHARED_KEYWORDS if key in schema.root} | {"allOf": constraints or [{}]}


def _sensitive_flags(nodes: list[Node]) -> set[bool]:
    return {node["x-sensitive"] for node in nodes if "x-sensitive" in node}


def _count_flags(schema: Schema, flag: bool) -> int:
    return sum(node.get("x-sensitive") is flag for _, node in subschemas(schema.root))


class SchemaDiff:
    def __init__(self, old: Schema, new: Schema, *, is_input: bool) -> None:
        self._old, self._new, self._is_input = old, new, is_input
        self._side = msg("input") if is_input else msg("output")
        self._was, self._now = (
            {(): Field((), schema.at(), True)} | {field.path: field for field in fields_of(schema)}
            for schema in (old, new)
        )

    def differences(self) -> list[Difference]:
        if is_same_json(self._old.root, self._new.root):
            return []
        found = [*self._field_changes(), *self._masking_changes()]
        if closed := list(self._closing_changes()):
            found = list(dict.fromkeys([*closed, *found]))
        elif self._is_compatible(self._old.root, self._new.root):
            found = [replace(d, kind=_OTHER) if d.kind is _BREAKING else d for d in found]
        elif all(d.kind is not _BREAKING for d in found) and not self._is_compatible(
            self._old.root, self._without_added_inputs()
        ):
            if self._is_input:
                found.append(self._change((), _BREAKING, phrase("Some inputs that were valid may now be refused.")))
            else:
                found.append(self._change((), _BREAKING, phrase("Results may take new forms.")))
        return found or [self._change((), _OTHER, phrase("The {side} schema changes in ways that break no caller."))]

    def _closing_changes(self) -> Iterator[Difference]:
        """Reports breaking changes that `covers` misses, as it does not know that inputs refuse unlisted fields."""
        if not isinstance(new := self._new, InputSchema):
            return
        for path in self._was:
            if path not in self._now:
                if path[:-1] in self._now and new.lists_all_fields(path[:-1]):
                    yield self._removed(path)
            elif new.lists_all_fields(path) and not self._old.is_closed(path):
                yield self._change(path, _BREAKING, phrase("{field} may no longer hold unlisted fields."))

    def _is_compatible(self, old: Node, new: Node) -> bool:
        return covers(new, old) if self._is_input else covers(old, new)

    def _without_added_inputs(self) -> Node:
        """Returns the new schema with its added inputs unconstrained.

        Strictly, adding an optional input narrows an open object, but no author would call that a breaking change.
        """
        copy = Schema(deepcopy(self._new.root))
        added = [path for path in self._now if path not in self._was] if self._is_input else []
        for path in added:
            for node in copy.at(path[:-1]):
                if path[-1] in node.get("properties", ()):
                    node["properties"][path[-1]] = True
        return copy.root

    def _change(self, path: Path, kind: DifferenceKind, template: str, **facts: Any) -> Difference:
        name = (self._now.get(path) or self._was[path]).name
        subject = msg('The {side} "{name}"', side=self._side, name=name) if path else msg("The {side}", side=self._side)
        prefix = "/input_schema" if self._is_input else "/output_schema"
        return Difference(prefix + pointer(path), kind, msg(template, field=subject, side=self._side, **facts))

    def _field_changes(self) -> Iterator[Difference]:
        for path, now in self._now.items():
            if path in self._was:
                yield from self._constraint_changes(self._was[path], now)
                yield from self._annotation_changes(self._was[path], now)
            elif path[:-1] in self._was:
                yield self._added(now)
        for path in self._was:
            if path not in self._now and path[:-1] in self._now:
                yield self._removed(path)

    def _added(self, field: Field) -> Difference:
        path = field.path
        facts = {"wanted": field.wanted, "said": f" {quoted(field.description)}" if field.description else ""}
        if not self._is_input:
            if self._old.is_closed(path[:-1]):
                return self._change(path, _BREAKING, phrase("{field} is new, where no other fields were promised."))
            return self._change(path, _OTHER, phrase("{field} is new, as {wanted}.{said}"), **facts)
        if field.required:
            return self._change(path, _BREAKING, phrase("{field} is new and required, as {wanted}.{said}"), **facts)
        if isinstance(path[-1], int):
            return self._change(path, _BREAKING, phrase("{field} must now be {wanted}."), **facts)
        return self._change(path, _OTHER, phrase("{field} is new and optional, as {wanted}.{said}"), **facts)

    def _removed(self, path: Path) -> Difference:
        if not self._is_input:
            return self._change(path, _BREAKING, phrase("{field} is gone."))
        if self._new.is_closed(path[:-1]):
            return self._change(path, _BREAKING, phrase("{field} is no longer accepted."))
        return self._change(path, _OTHER, phrase("{field} is no longer described, but is still accepted."))

    def _constraint_changes(self, was: Field, now: Field) -> Iterator[Difference]:
        path = now.path
        if was.required != now.required:
            if self._is_input:
                text = phrase("{field} is now required.") if now.required else phrase("{field} is now optional.")
            else:
                text = phrase("{field} is now always there.") if now.required else phrase("{field} may be absent.")
            yield self._change(path, _BREAKING if now.required == self._is_input else _OTHER, text)
        old, new = _own_constraints(self._old, path), _own_constraints(self._new, path)
        if is_same_json(old, new):
            return
        compatible = self._is_compatible(_standalone(self._old, old), _standalone(self._new, new))
        kind = _OTHER if compatible else _BREAKING
        was_closed, closed = self._old.is_closed(path), self._new.is_closed(path)
        if closed and not was_closed:
            yield self._change(path, kind, phrase("{field} may no longer hold unlisted fields."))
        elif was_closed and not closed:
            yield self._change(path, kind, phrase("{field} may now hold unlisted fields."))
        elif was.wanted != now.wanted:
            text = phrase("{field} was {old}, and is now {new}.")
            yield self._change(path, kind, text, old=was.wanted, new=now.wanted)
        else:
            yield self._change(path, kind, phrase("{field} has other rules: {new}."), new=quoted(new))

    def _annotation_changes(self, was: Field, now: Field) -> Iterator[Difference]:
        for keyword in ("default", "x-default", "description", "x-suggestion"):
            old, new = (first_of(field.nodes, keyword) for field in (was, now))
            if not is_same_json(old, new):
                text = phrase("{field} now has the {keyword} {new}.")
                if new is None:
                    text = phrase("{field} no longer has its {keyword}.")
                yield self._change(now.path, _OTHER, text, keyword=keyword, new=quoted(new))

    def _masking_changes(self) -> list[Difference]:
        found = []
        for path in self._was | self._now:
            old, new = _sensitive_flags(self._old.at(path)), _sensitive_flags(self._new.at(path))
            may_occur = path in self._now or not self._new.is_closed(path[:-1])
            if True in old and True not in new and may_occur:
                found.append(self._change(path, _PRIVILEGE, phrase("{field} is no longer masked as sensitive.")))
            elif False in new and False not in old:
                found.append(self._change(path, _PRIVILEGE, phrase("{field} is exempted from masking.")))
            elif True in new and True not in old:
                found.append(self._change(path, _OTHER, phrase("{field} is now masked as sensitive.")))
        fewer = _count_flags(self._new, True) < _count_flags(self._old, True)
        unmasked = fewer or _count_flags(self._new, False) > _count_flags(self._old, False)
        if unmasked and all(difference.kind is not _PRIVILEGE for difference in found):
            found.append(self._change((), _PRIVILEGE, phrase("{field} has fewer parts that are masked as sensitive.")))
        return found
