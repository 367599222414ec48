"""Files in JSON, which are written as {"media_type", "base64"}, with "filename" when it is known."""

import base64
from typing import Any

_KEYS, _OPTIONAL_KEYS = {"media_type", "base64"}, {"filename"}


def _is_file(value: dict[str, Any]) -> bool:
    if value.keys() - _OPTIONAL_KEYS != _KEYS or not all(isinstance(part, str) for part in value.values()):
        return False
    try:
        base64.b64decode(value["base64"], validate=True)
    except ValueError:
        return False
    return True


def take_files(value: Any, files: list[dict[str, str]]) -> Any:
    """Adds each file in the value to `files`, and returns a copy of the value in which no file has its `base64`."""
    if isinstance(value, list):
        return [take_files(item, files) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_file(value):
        files.append(value)
        return {key: part for key, part in value.items() if key != "base64"}
    return {key: take_files(item, files) for key, item in value.items()}
