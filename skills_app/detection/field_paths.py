"""Masks the fields that a rule names with a path, such as customers[*].salary.

A path errs towards masking. It ignores case, passes through lists, and goes on inside JSON text and JSON files.
"""

from functools import partial
from typing import Any

from skills_app.detection.walking import with_text
from skills_app.formats.embedded_json import map_json, may_hold_json
from skills_app.formats.files import content_key
from skills_app.formats.path_syntax import FieldPath, Wildcard
from skills_app.formats.pauses import give_way
from skills_app.schemas.redaction import MASK, MAX_TEXT_LEVELS, leaf_texts


def is_at_any_depth(path: FieldPath) -> bool:
    return path[:1] == (Wildcard.ANY_DEPTH,)


def by_last_name(path: FieldPath) -> FieldPath:
    """Returns a path for a value of another shape, such as an error: the path's last name, at any depth."""
    return next(((Wildcard.ANY_DEPTH, step) for step in reversed(path) if isinstance(step, str)), path)


def masked_at(value: Any, path: FieldPath, masked_texts: list[str], level: int = 0) -> Any:
    """Returns a copy in which the values at the path are masked, and adds their texts to `masked_texts`."""
    if not path:
        if value is None or value == MASK:
            return value
        masked_texts += leaf_texts(value) or [""]
        return MASK
    step, rest = path[0], path[1:]
    if isinstance(value, list):
        if isinstance(step, int):
            return [masked_at(item, rest, masked_texts, level) if n == step else item for n, item in enumerate(value)]
        return [masked_at(item, path, masked_texts, level) for item in value]
    if isinstance(value, dict):
        give_way()
        if file_key := content_key(value):
            in_file = partial(masked_at, path=path, masked_texts=masked_texts, level=level)
            value = value | {file_key: with_text(value[file_key], in_file)}
        if step is Wildcard.ANY_DEPTH:
            here = masked_at(value, rest, masked_texts, level)
            return {key: masked_at(item, path, masked_texts, level) for key, item in here.items()}
        return {
            key: masked_at(item, rest, masked_texts, level) if _names(step, key) else item
            for key, item in value.items()
        }
    if isinstance(value, str) and level < MAX_TEXT_LEVELS and may_hold_json(value):
        return map_json(value, lambda inner: masked_at(inner, path, masked_texts, level + 1))[0]
    return value


def _names(step: str | int | Wildcard, key: str) -> bool:
    # A key that JSON text repeats is read with a NUL and a number after it.
    return step is Wildcard.ANY_FIELD or step == key.partition("\0")[0].casefold()
