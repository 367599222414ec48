"""Reaches every text in a JSON value: its strings, numbers and keys, and those inside JSON text and text files."""

import base64
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from skills_app.detection.labels import label_for
from skills_app.formats.embedded_json import map_json, may_hold_json
from skills_app.formats.files import content_key
from skills_app.formats.pauses import give_way
from skills_app.schemas.redaction import MASK, MAX_TEXT_LEVELS

# A shorter number under a name such as "mobile" is more likely to be a count.
_MIN_LABELLED_DIGITS = 9
_NUMBERS = (int, float)
_STEPS_BETWEEN_PAUSES = 256

# Takes a text and the label of its field. Returns that same text, or another to put in its place.
_Converter = Callable[[str, str], str]


def with_text(content: str, convert: Callable[[str], str]) -> str:
    """Converts the base64 of a file that is UTF-8 text. A match in any other file would only be chance."""
    try:
        text = base64.b64decode(content).decode()
    except UnicodeDecodeError:
        return content
    return content if (new := convert(text)) == text else base64.b64encode(new.encode(errors="replace")).decode()


def texts_in(value: Any) -> dict[str, set[str]]:
    """Returns, by their labels, the texts that a `TextMapper` would convert. Most need no call, so it is quicker."""
    texts = defaultdict[str, set[str]](set)

    def collect(text: str, label: str) -> str:
        texts[label].add(text)
        return text

    mapper, plain, pending = TextMapper(collect, collect), texts[""], [value]
    for count, item in enumerate(pending):
        if not count % _STEPS_BETWEEN_PAUSES:
            give_way()
        if type(item) in _NUMBERS or (type(item) is str and not may_hold_json(item)):
            plain.add(str(item))
        elif type(item) is list:
            pending += item
        elif type(item) is not dict or content_key(item):
            mapper.copy(item)
        else:
            plain.update(item)
            for key, member in item.items():
                if label := label_for(key):
                    mapper.copy(member, label)
                else:
                    pending.append(member)
    return texts


class TextMapper:
    def __init__(self, convert_value: _Converter, convert_key: _Converter) -> None:
        self._convert, self._convert_key = convert_value, convert_key

    def copy(self, value: Any, label: str = "", level: int = 0) -> Any:
        """Returns a copy in which each text has been converted. `level` counts the JSON texts around the value."""
        if isinstance(value, str):
            if may_hold_json(value) and level < MAX_TEXT_LEVELS:
                value, is_json = map_json(value, lambda inner: self.copy(inner, label, level + 1))
                if is_json:
                    return value
            return self._convert(value, label)
        if isinstance(value, dict):
            return self._copy_object(value, level)
        if isinstance(value, list):
            give_way()
            return [self.copy(item, label, level) for item in value]
        if value is None or isinstance(value, bool):
            return value
        text = str(value)
        return value if self._convert(text, label if len(text) >= _MIN_LABELLED_DIGITS else "") is text else MASK

    def _copy_object(self, value: dict[str, Any], level: int) -> dict[str, Any]:
        give_way()
        copy, file_key = dict[str, Any](), content_key(value)
        for key, item in value.items():
            if (name := self._convert_key(key, "")) is not key and (name in copy or name in value):
                name = f"{name} {len(copy) + 1}"  # Two masked keys must not become one, which would lose a value.
            copy[name] = (
                with_text(item, self._copy_file_text) if key == file_key else self.copy(item, label_for(key), level)
            )
        return copy

    def _copy_file_text(self, text: str) -> str:
        return str(self.copy(text, level=1))
