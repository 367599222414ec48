"""Searches one text with every detector: those that are built in, and security's patterns."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from skills_app.detection.kinds import BUILT_IN_KINDS
from skills_app.formats.pauses import give_way

# The start and the end of a match, in characters, and its kind.
Detection = tuple[int, int, str]
_Finder = Callable[[bytes], Iterable[tuple[int, int]]]

# Each character becomes exactly one, so a position in the plain text is also a position in the original.
_PLAIN_FORMS = {
    **{chr(ord(plain) + 0xFEE0): plain for plain in map(chr, range(33, 127)) if plain.isalnum() or plain in "@.-+()_"},
    **dict.fromkeys("\u00a0\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
}
_TO_PLAIN, _NOT_PLAIN = str.maketrans(_PLAIN_FORMS), re.compile(f"[{''.join(_PLAIN_FORMS)}]+")
_PERCENT_ENCODED_GAP = re.compile(rb"(?i)%(?:[2A-F89][0-9A-F]|3[A-F]|0[9AD]|[57][B-D])")


class Detectors:
    """The libraries are imported on first use, so a process whose rules need no detector does not hold them."""

    def __init__(self, patterns: Mapping[str, str] = {}) -> None:
        self.patterns = patterns
        self.kinds = (*BUILT_IN_KINDS, *sorted(patterns))

    @cached_property
    def _number_finders(self) -> dict[str, _Finder]:
        from skills_app.detection import numbers

        return {
            "phone": numbers.phone_numbers,
            "payment_card": numbers.payment_cards,
            "iban": numbers.ibans,
            "cn_resident_id": numbers.resident_ids,
            "us_ssn": numbers.social_security_numbers,
        }

    @cached_property
    def _text_finders(self) -> dict[str, _Finder]:
        from skills_app.detection import texts

        return {"email": texts.email_addresses, "credential": texts.credentials, "hidden_text": texts.hidden_texts}

    @cached_property
    def _custom_finders(self) -> dict[str, _Finder]:
        from skills_app.detection.patterns import CustomPattern

        return {kind: CustomPattern(pattern) for kind, pattern in self.patterns.items()}

    def search(self, text: str, too_slow: set[str]) -> list[Detection]:
        """Returns the matches in order. A pattern that is too slow is added to `too_slow`, and those are skipped."""
        plain = text if text.isascii() else _NOT_PLAIN.sub(lambda run: run[0].translate(_TO_PLAIN), text)
        encoded = _encoded(plain)
        found = _matches(self._number_finders, _with_gaps(encoded)) + _matches(self._text_finders, encoded)
        found = _in_characters(found + self._custom_matches(encoded, too_slow), encoded)
        if self.patterns and plain != text:  # A pattern may itself have full-width characters.
            original = _encoded(text)
            found = sorted({*found, *_in_characters(self._custom_matches(original, too_slow), original)})
        return found

    def _custom_matches(self, text: bytes, too_slow: set[str]) -> list[Detection]:
        from skills_app.detection.patterns import TooSlowError

        found = []
        for kind in self._custom_finders.keys() - too_slow:
            try:
                found += _matches({kind: self._custom_finders[kind]}, text)
            except TooSlowError:
                too_slow.add(kind)
        return found


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")  # An escape in JSON text can give half of a surrogate pair.


def _with_gaps(text: bytes) -> bytes:
    """Puts as many colons in place of what would join a number to the word before it, as in card_4111 or %204111."""
    text = text.replace(b"_", b":")
    for escape in (rb"\n", rb"\r", rb"\t") if b"\\" in text else ():
        text = text.replace(escape, b"::")
    if b"%" in text:
        text = _PERCENT_ENCODED_GAP.sub(b":::", text.replace(b"%2B", b"::+").replace(b"%2b", b"::+"))
    return text


def _matches(finders: Mapping[str, _Finder], text: bytes) -> list[Detection]:
    found = []
    for kind, find in finders.items():
        found += [(start, end, kind) for start, end in find(text)]
        give_way()
    return found


def _in_characters(found: list[Detection], text: bytes) -> list[Detection]:
    """Sorts the matches, and converts their positions from bytes."""
    found.sort()
    if text.isascii():
        return found
    converted, position, characters = [], 0, 0
    for start, end, kind in found:
        characters, position = characters + len(text[position:start].decode(errors="ignore")), start
        converted.append((characters, characters + len(text[start:end].decode(errors="ignore")), kind))
    return converted
