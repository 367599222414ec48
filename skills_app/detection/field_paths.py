"""The paths with which a rule names the fields to mask, such as customers[*].salary.

A path errs towards masking. It ignores case, passes through lists, and goes on inside JSON text and JSON files.
"""

import json
import re
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any

from skills_app.detection.walking import with_text
from skills_app.formats.embedded_json import map_json, may_hold_json
from skills_app.formats.files import content_key
from skills_app.formats.pauses import give_way
from skills_app.schemas.redaction import MASK, MAX_TEXT_LEVELS, leaf_texts


class Wildcard(Enum):
    ANY_DEPTH = auto()
    ANY_FIELD = auto()


FieldPath = tuple[str | int | Wildcard, ...]

_NAME = r'"(?:[^"\\]|\\.)+"|[^\s.\[\]"*?|,，](?:[^.\[\]"*?|,，]*[^\s.\[\]"*?|,，])?'
_STEP = re.compile(rf"\.(?P<name>{_NAME})|\.(?P<any>\*)|\[(?P<index>[0-9]{{1,9}})\]|\[\*?\]")


@lru_cache(maxsize=4096)
def read_path(text: str) -> FieldPath:
    """Raises ValueError if the text is not a path."""
    rest = text.removeprefix("$.")
    steps: list[str | int | Wildcard] = [Wildcard.ANY_DEPTH] if rest.startswith("**.") else []
    rest = rest.removeprefix("**.")
    rest, position = rest if rest.startswith("[") else f".{rest}", 0
    while position < len(rest):
        if not (step := _STEP.match(rest, position)):
            raise ValueError(text)
        if name := step["name"]:
            steps.append((json.loads(name) if name.startswith('"') else name).casefold())
        elif step["any"] or step["index"]:
            steps.append(Wildcard.ANY_FIELD if step["any"] else int(step["index"]))
        position = step.end()
    return tuple(steps)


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
