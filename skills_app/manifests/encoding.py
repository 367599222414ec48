"""Encodes values for the query, headers or body of a request."""

from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import quote, urlencode

from skills_app.formats.jsontext import as_text, to_json

_SEPARATORS = {"comma": ",", "space": " ", "pipe": "|", "tab": "\t"}


def _pairs(values: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns name and text pairs. A list repeats its name, null is left out, and other values are written as JSON."""
    return [
        (name, as_text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]


def with_query(url: str, values: dict[str, Any]) -> str:
    encoded = urlencode(_pairs(values), quote_via=quote)
    return f"{url}{'&' if '?' in url else '?'}{encoded}" if encoded else url


def apply_style(name: str, value: Any, style: str | None) -> dict[str, Any]:
    """Returns the parameters that carry a value in a style. In the style "comma", ids=[1, 2] gives {"ids": "1,2"}."""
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


def encoding_loss(value: Any, style: str | None) -> Literal["empty", "null", "separator"] | None:
    """Returns the reason why a value would not arrive intact in a query or a form, or None if it would."""
    if value is None:
        return "null"
    if style == "json" or not (isinstance(value, list) or (style and isinstance(value, dict))):
        return None
    if not value:
        return "empty"
    items = value if isinstance(value, list) else list(value.values())
    if style == "deep" or (style == "spread" and isinstance(value, dict)):
        return next(filter(None, (encoding_loss(item, "deep" if style == "deep" else None) for item in items)), None)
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
    """Returns the encoded body and its content type."""
    if body_format == "form":
        return urlencode(_pairs(value)).encode(), "application/x-www-form-urlencoded"
    if body_format == "multipart":
        from urllib3 import encode_multipart_formdata  # It is slow to import, and few skills need it.

        return encode_multipart_formdata(_pairs(value))
    if body_format == "text":
        return as_text(value).encode(), "text/plain; charset=utf-8"
    return to_json(value).encode(), "application/json"
