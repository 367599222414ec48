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
# The language of the person who reads the page that is being rendered.
reader_language: ContextVar[str] = ContextVar("reader_language", default=ENGLISH)


class Message(str):
    """An English string, as records and the API hold it, that a page shows in its reader's language."""

    # The gettext msgid. If it is empty, the message is `params["parts"]` joined by `params["separator"]`.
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
    """Marks a template for translation, so that it can be passed to `msg` later."""
    return template


# Translators: The punctuation marks that end a sentence or a clause.
_PUNCTUATION = phrase(".!?;:")


def joined(parts: Iterable[object], separator: str = " ") -> Message:
    """Joins the parts that are not empty into one message that can still be translated."""
    texts = list(filter(None, map(_text_of, parts)))
    message = Message(separator.join(texts))
    message.template, message.params = "", {"parts": texts, "separator": separator}
    return message


def listed(parts: Iterable[object]) -> Message:
    return joined(parts, msg(", "))


def either(parts: Iterable[object]) -> Message:
    return joined(parts, msg(" or "))


def as_sentence(text: str) -> str:
    if text.endswith((*_PUNCTUATION, *_chinese_punctuation())):
        return text
    return text + (_chinese().gettext(".") if "\u4e00" <= text[-1:] <= "\u9fff" else msg("."))


def _text_of(value: object) -> str:
    """Works like `str`, but keeps a Message. `str` would drop its template, unless a `__str__` method returned it."""
    return value if isinstance(value, Message) else str(value)


def language_of(tag: str) -> str:
    """Returns the supported language for a language tag. Every variety of Chinese gets Simplified Chinese."""
    return CHINESE if re.match("zh($|[-_])", tag, re.IGNORECASE) else ENGLISH


@cache
def _chinese() -> gettext.NullTranslations:
    return gettext.translation("django", CATALOGS, ["zh_Hans"])


def _chinese_punctuation() -> str:
    return _chinese().gettext(_PUNCTUATION)


def translated(text: object, language: str = "") -> str:
    """Translates a Message, by default for the page's reader. Other text, such as a user's own words, is unchanged."""
    message = _text_of(text)
    if not isinstance(message, Message) or (language or reader_language.get()) == ENGLISH:
        return message
    if not message.template:
        parts = [translated(part, CHINESE) for part in message.params["parts"]]
        whole = translated(message.params["separator"], CHINESE).join(parts)
        return re.sub(f"(?<=[{_chinese_punctuation()}]) ", "", whole)  # Chinese puts no space after its punctuation.
    params = {
        name: translated(value, CHINESE) if isinstance(_text_of(value), Message) else value
        for name, value in message.params.items()
    }
    return _chinese().gettext(message.template).format(**params)


def packed(value: Any) -> Any:
    """Returns a JSON value in which each Message is stored as its template and parameters. `unpacked` reverses this."""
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
    """Returns the known words that `word` may be a misspelling of, closest first and ignoring case."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    return [by_folded[match] for match in get_close_matches(word[:100].casefold(), by_folded, n=count)]
