"""Masks the other places in which a masked value stands, such as a salary that a sentence repeats."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from skills_app.detection.walking import TextMapper
from skills_app.formats.percent_encoding import Spans, spans_once_decoded
from skills_app.schemas.redaction import MASK, MIN_DISTINCTIVE_LENGTH, Secrets, with_masks
from skills_app.schemas.screening import encodable

_INSIDE_A_WORD = re.compile("[A-Za-z][A-Za-z]|[0-9][0-9]")
# A shorter value is more likely to be another field's own value than a repeat. This counts bytes, so that a Chinese
# name of two characters is long enough.
MIN_REPEAT_BYTES = 5


class Repeats:
    """Unlike `Secrets`, it masks only whole words and numbers. A masked value may be as ordinary as 50000."""

    def __init__(self, texts: Iterable[str]) -> None:
        from ahocorasick_rs import AhoCorasick, MatchKind

        wanted = [encodable(text) for text in texts if text not in MASK]
        wanted += [text.replace(" ", "+") for text in wanted if " " in text]  # As a URL's query spells it.
        self._find = wanted and AhoCorasick(wanted, matchkind=MatchKind.LeftmostLongest).find_matches_as_indexes

    def masked(self, value: Any) -> Any:
        return TextMapper(self._in_text, self._in_key).copy(value) if self._find else value

    def _in_text(self, text: str, _label: str, min_length: int = 0) -> str:
        spans = self._spans(text, min_length)
        if "%" in text:
            spans = sorted(spans + spans_once_decoded(text, partial(self._spans, min_length=min_length)))
        return with_masks(text, spans)

    def _spans(self, text: str, min_length: int) -> Spans:
        assert self._find
        if not (found := self._find(encodable(text))):
            return []
        whole = [(start, end) for _, start, end in found if _is_edge(text, start) and _is_edge(text, end)]
        return [(start, end) for start, end in whole if end - start >= min_length]

    def _in_key(self, key: str, label: str) -> str:
        """A short value, such as "email", must not rename the fields that happen to be called that."""
        return key if len(key) < MIN_DISTINCTIVE_LENGTH else self._in_text(key, label, MIN_DISTINCTIVE_LENGTH)


def without_repeats(value: Any, hidden: Secrets) -> Any:
    """Masks the secrets anywhere. A Chinese name is too short for `Secrets`, but long enough in bytes."""
    short = (text for text in hidden.values if len(text) < MIN_REPEAT_BYTES <= len(text.encode(errors="replace")))
    return Repeats(short).masked(hidden.scrub(value))


def _is_edge(text: str, position: int) -> bool:
    return position == 0 or not _INSIDE_A_WORD.match(text, position - 1)
