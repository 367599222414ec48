"""Spells values as a query, a header or a body."""

from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import quote, urlencode

from skills_app.formats.jsontext import as_text, to_json

_SEPARATORS = {"comma": ",", "space": " ", "pipe": "|", "tab": "\t"}


def _pairs(values: dict[str, Any]) -> list[tuple[str, str]]:
    """A list repeats its key, null is left out, and other values are spelled as in JSON."""
    return [
        (name, as_text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]


def with_query(url: str, values: dict[str, Any]) -> str:
    encoded = urlencode(_pairs(values), quote_via=quote)
    return f"{url}{'&' if '?' in url else '?'}{encoded}" if encoded else url


def in_style(name: str, value: Any, style: str | None) -> dict[str, Any]:
    """The names and values that stand for one list or object."""
    if style is None or not isinstance(value, list | dict):
        return {name: value}
    if style == "json":
        return {name: to_json(value)}
    if style == "deep":
        return dict(_bracketed(name, value))
    if style == "spread":
        return value if isinstance(value, dict) else {name: value}
    items = value if isinstance(value, list) else [part for pair in value.items() for part in pair]
    return {name: _SEPARATORS[style].join(map(as_text, items))}


def what_is_lost(value: Any, style: str | None) -> Literal["empty", "null", "separator"] | None:
    """What keeps a value from being read back from a query or a form."""
    if value is None:
        return "null"
    if style == "json" or not (isinstance(value, list) or (style and isinstance(value, dict))):
        return None
    if not value:
        return "empty"
    items = value if isinstance(value, list) else list(value.values())
    if style == "deep" or (style == "spread" and isinstance(value, dict)):
        return next(filter(None, (what_is_lost(item, "deep" if style == "deep" else None) for item in items)), None)
    if None in items:
        return "null"
    if style in _SEPARATORS and any(_SEPARATORS[style] in as_text(part) for part in (*value, *items)):
        return "separator"
    return "empty" if style in _SEPARATORS and items == [""] else None


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, list | dict):
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _bracketed(f"{name}[{key}]", item)


def encode_body(value: Any, body_format: str) -> tuple[bytes, str]:
    """With its content type."""
    if body_format == "form":
        return urlencode(_pairs(value)).encode(), "application/x-www-form-urlencoded"
    if body_format == "multipart":
        from urllib3 import encode_multipart_formdata  # It is slow to import, and few skills need it.

        return encode_multipart_formdata(_pairs(value))
    if body_format == "text":
        return as_text(value).encode(), "text/plain; charset=utf-8"
    return to_json(value).encode(), "application/json"
