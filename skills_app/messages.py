"""Text for people and models that keeps its template and parameters, so that it can be translated."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class Message(str):
    """Reads as its English text. The template is the message's code in a gettext catalog."""

    template: str
    params: dict[str, Any]


def msg(template: str, /, **params: Any) -> Message:
    message = Message(template.format(**params))
    message.template, message.params = template, params
    return message


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def nearest(word: str, known: Iterable[str], count: int = 1) -> list[str]:
    """The known words that `word` may be a slip for, best first, whatever their case."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    return [by_folded[match] for match in get_close_matches(word[:100].casefold(), by_folded, n=count)]


def as_sentence(text: str) -> str:
    return text if text.endswith((*".!?。！？",)) else text + "."
