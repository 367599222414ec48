"""Encodes values for the path, query, headers or cookies of a request, and for a form."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from skills_app.formats.jsontext import as_text, to_json

# For each style that joins the items of a list or an object: the character between them.
_SEPARATORS = {"comma": ",", "space": " ", "pipe": "|", "tab": "\t", "pairs": ","}
_SEPARATORS |= {"label": ",", "label_spread": ".", "matrix": ",", "matrix_spread": ";"}
PATH_STYLES = ("label", "label_spread", "matrix", "matrix_spread", "file_path")
_JSON_STYLES = ("json", "strict_json")
# These leave out &, ;, #, + and %, with which a value could add a parameter or arrive changed.
_RESERVED_IN_QUERY = ":/?@!$'()*,=[]"
_RESERVED_IN_PATH = ":/@!$&'()*+,="
_KEPT_IN_COOKIES = "!#$&'()*+,/:<=>?@[]^`{|}"


class ReservedText(str):
    """A query parameter's text whose reserved characters, such as / and :, are not percent-encoded."""


def text_pairs(values: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns name and text pairs. A list repeats its name, null is left out, and other values are written as JSON."""
    return [
        (name, as_text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]


def as_reserved(values: dict[str, Any]) -> dict[str, Any]:
    return {name: [ReservedText(text) for _, text in text_pairs({name: value})] for name, value in values.items()}


def with_query(url: str, values: dict[str, Any]) -> str:
    encoded = "&".join(
        f"{quote(name, safe='')}={quote(text, safe=_RESERVED_IN_QUERY if isinstance(text, ReservedText) else '')}"
        for name, text in text_pairs(values)
    )
    return f"{url}{'&' if '?' in url else '?'}{encoded}" if encoded else url


def cookie_header(values: dict[str, Any]) -> str:
    pairs = text_pairs(values)
    return "; ".join(f"{quote(name, safe='$[]')}={quote(text, safe=_KEPT_IN_COOKIES)}" for name, text in pairs)


def apply_style(name: str, value: Any, style: str | None) -> dict[str, Any]:
    """Returns the parameters that carry a value in a style. In the style "comma", ids=[1, 2] gives {"ids": "1,2"}."""
    if style == "strict_json":
        return {name: to_json(value)}
    if style is None or style in PATH_STYLES or not isinstance(value, list | dict):
        return {name: value}
    if style == "json":
        return {name: to_json(value)}
    if style == "deep":
        return dict(_bracketed(name, value))
    if style == "spread":
        return value if isinstance(value, dict) else {name: value}
    return {name: _SEPARATORS[style].join(_items(value, style == "pairs", as_text))}


def _items(value: Any, as_pairs: bool, write: Callable[[Any], str]) -> list[str]:
    if not isinstance(value, dict):
        return list(map(write, value if isinstance(value, list) else [value]))
    if as_pairs:
        return [f"{write(key)}={write(item)}" for key, item in value.items()]
    return [write(part) for pair in value.items() for part in pair]


def encode_segment(name: str, value: Any, style: str | None, *, allow_reserved: bool) -> str:
    """Returns the percent-encoded text that takes the place of `{name}` in a URL."""
    escape = partial(quote, safe=_RESERVED_IN_PATH if allow_reserved else "")
    if value is None:
        return ""
    if style not in _SEPARATORS:
        return escape(as_text(apply_style(name, value, style if style in _JSON_STYLES else None)[name]))
    items = _items(value, style in ("pairs", "label_spread", "matrix_spread"), lambda part: escape(as_text(part)))
    if style == "matrix_spread" and isinstance(value, dict):
        return "".join(f";{item}" for item in items)
    if style.startswith("matrix"):
        texts = items if style == "matrix_spread" else [",".join(items)]
        return "".join(f";{escape(name)}={text}".removesuffix("=" * (not text)) for text in texts)
    return "." * style.startswith("label") + quote(_SEPARATORS[style], safe=",").join(items)


def encoding_loss(value: Any, style: str | None) -> Literal["empty", "null", "separator"] | None:
    """Returns the reason why a value would not arrive intact in a query or a form, or None if it would."""
    if value is None and style != "strict_json":
        return "null"
    if style in _JSON_STYLES or not (isinstance(value, list) or (style and isinstance(value, dict))):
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
