"""Text for people and models that keeps its template and parameters, so that it can be translated."""

import gettext
import html
import re
from collections.abc import Iterable
from contextvars import ContextVar
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

ENGLISH, CHINESE = "en", "zh-hans"
CATALOGS = Path(__file__).with_name("locale")
# Of whoever reads the page that is being rendered.
reader_language: ContextVar[str] = ContextVar("reader_language", default=ENGLISH)


class Message(str):
    """Reads as its English text, which is what records and the API hold. A page shows it in its reader's language."""

    # Its code in the gettext catalog. With none, it is `params["parts"]` between `params["separator"]`.
    template: str
    params: dict[str, Any]

    def __add__(self, other: str) -> "Message":
        return joined((self, other), "")

    def __radd__(self, other: str) -> "Message":
        return joined((other, self), "")

    def __html__(self) -> str:
        return html.escape(translated(self))


def msg(template: str, /, **params: Any) -> Message:
    message = Message(template.format(**params))
    message.template, message.params = template, params
    return message


def phrase(template: str) -> str:
    """Puts a template in the catalog, for `msg` to be given later."""
    return template


# Translators: The punctuation marks that end a sentence or a clause.
_STOPS = phrase(".!?;:")


def joined(parts: Iterable[object], separator: str = " ") -> Message:
    """Those that are empty are left out."""
    texts = list(filter(None, map(_text_of, parts)))
    message = Message(separator.join(texts))
    message.template, message.params = "", {"parts": texts, "separator": separator}
    return message


def listed(parts: Iterable[object]) -> Message:
    return joined(parts, msg(", "))


def either(parts: Iterable[object]) -> Message:
    return joined(parts, msg(" or "))


def as_sentence(text: str) -> str:
    return text if text.endswith((*_STOPS, *_chinese_stops())) else text + msg(".")


def _text_of(value: object) -> str:
    """`str` would make a plain copy of a Message, though it keeps one that `__str__` returns."""
    return value if isinstance(value, Message) else str(value)


def language_of(tag: str) -> str:
    """Simplified Chinese is nearer than English for any Chinese."""
    return CHINESE if re.match("zh($|[-_])", tag, re.IGNORECASE) else ENGLISH


@cache
def _chinese() -> gettext.NullTranslations:
    return gettext.translation("django", CATALOGS, ["zh_Hans"])


def _chinese_stops() -> str:
    return _chinese().gettext(_STOPS)


def translated(text: object, language: str = "") -> str:
    """By default for the page's reader. What is no Message, such as a user's own words, stays as it is."""
    message = _text_of(text)
    if not isinstance(message, Message) or (language or reader_language.get()) == ENGLISH:
        return message
    if not message.template:
        parts = [translated(part, CHINESE) for part in message.params["parts"]]
        # Chinese puts no space after its punctuation.
        return re.sub(f"(?<=[{_chinese_stops()}]) ", "", translated(message.params["separator"], CHINESE).join(parts))
    params = {
        name: translated(value, CHINESE) if isinstance(_text_of(value), Message) else value
        for name, value in message.params.items()
    }
    return _chinese().gettext(message.template).format(**params)


def packed(value: Any) -> Any:
    """A JSON value in which each Message keeps its template."""
    if isinstance(value, Message):
        params = {
            name: packed(each if isinstance(each, int | float | list) else _text_of(each))
            for name, each in value.params.items()
        }
        return {"$template": value.template, "params": params}
    if isinstance(value, dict):
        return {key: packed(item) for key, item in value.items()}
    return list(map(packed, value)) if isinstance(value, list) else value


def unpacked(value: Any) -> Any:
    if isinstance(value, dict):
        parts = {key: unpacked(item) for key, item in value.items()}
        if "$template" not in parts:
            return parts
        return msg(parts["$template"], **parts["params"]) if parts["$template"] else joined(**parts["params"])
    return list(map(unpacked, value)) if isinstance(value, list) else value


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def nearest(word: str, known: Iterable[str], count: int = 1) -> list[str]:
    """The known words that `word` may be a slip for, best first, whatever their case."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    return [by_folded[match] for match in get_close_matches(word[:100].casefold(), by_folded, n=count)]
