"""Files in JSON, which are written as {"media_type", "base64"}, with "filename" when it is known."""

import base64
from typing import Any

_KEYS, _OPTIONAL_KEYS = {"media_type", "base64"}, {"filename"}


def _is_base64(text: Any) -> bool:
    try:
        base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        return False
    return True


def _is_file(value: dict[str, Any]) -> bool:
    has_only_texts = value.keys() - _OPTIONAL_KEYS == _KEYS and all(isinstance(part, str) for part in value.values())
    return has_only_texts and _is_base64(value["base64"])


def content_key(value: dict[str, Any]) -> str | None:
    """Returns the key of the base64 in a file, or in an MCP tool's image, audio or resource. Otherwise returns None."""
    if "base64" in value:
        return "base64" if _is_file(value) else None
    if "blob" in value:
        return "blob" if "uri" in value and _is_base64(value["blob"]) else None
    return "data" if "mimeType" in value and _is_base64(value.get("data")) else None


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
