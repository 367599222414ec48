"""Rules out, in compiled code, that a long value holds anything that redaction looks for.

A value is written as JSON, and that text is searched. A search may find too much, which only costs a slower look at
the value, but it must never find too little.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import jsonschema_rs

from skills_app.formats.jsontext import checked_to_json
from skills_app.formats.pauses import give_way
from skills_app.schemas.sensitive_names import NAME_ENDINGS, PRIVATE_WORDS
from skills_app.schemas.sensitive_values import SECRET_IN_TEXT

# With fewer members than this, looking at each is quicker.
MIN_MEMBERS = 8
_BATCH_SIZE = 128
_MIN_LENGTH, _WINDOW = 64, 16 * 1024
# This many characters are enough to tell that a match of SECRET_IN_TEXT begins somewhere.
_OVERLAP = 512

_ESCAPE = re.compile(rb"\\(?:u....|.)")
_NOT_IN_WORDS = bytes(byte for byte in range(128) if not chr(byte).isalpha() and chr(byte) != '"')
_LOWER_CASE = bytes(range(256)).lower()
_KELVIN_SIGN = "\u212a".encode()  # Its lower case is k.
_SPACE = r"(\\[a-z]|\\u....|[^!-~])*"
# These are the ways in which `embedded_json.py` finds the start of JSON, as they look inside a JSON string.
_JSON_IN_TEXT = rf'\\"{_SPACE}:|"{_SPACE}(\[|\{{|\\")|\{{{_SPACE}(\\"|//)'
_NO_LETTER = r"[ !#-@\[-`{-\x7f]"
# Only the last 64 characters of a name are read, so any word may begin 60 or more before its end.
_LAST_WORD = "|".join(
    f'([^a-z]{word}|{word.title()}|{word.upper()}){_NO_LETTER}*"|{word}{_NO_LETTER}{{60}}' for word in PRIVATE_WORDS
)
# This matches the start of whatever SECRET_IN_TEXT matches. Python counts both Turkish letters as cases of i.
_IN_TEXT = (
    "://[^{ends_url}/]*@|Bearer |PRIVATE KEY-----"
    "|(?i:pass(w(or)?d|code|phrase)|pwd|secret|(access|refresh)_?token|(ap[iıİ]|account)_?key|[?&]token|密码)"
    "['{quote}]?(=|：| ?:)"
)
_IN_PLAIN_TEXT = _IN_TEXT.format(ends_url=" ", quote='"')
# This is for JSON in which each escape has been replaced by a space, so that every quote ends a string.
_IN_JSON = _IN_TEXT.format(ends_url='"', quote=" ") + "|" + _LAST_WORD
_NAME_IN_LETTERS = NAME_ENDINGS.replace("$", '"') + '|cards?("|"[^/]*")(number|no)"|"(number|no)"[^/]*cards?"'
_START_OF_SECRET = re.compile(f"{SECRET_IN_TEXT.pattern}|PRIVATE KEY-----")


@cache
def _finder(pattern: str) -> Callable[[str], bool]:
    """Uses the validator's regex engine, which reads each character once and is many times faster than `re`."""
    return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=jsonschema_rs.RegexOptions()).is_valid


def batches(value: Any) -> Iterator[Any]:
    """Cuts a list into shorter lists, or an object into smaller objects."""
    members = iter(value.items() if isinstance(value, dict) else value)
    while batch := (dict if isinstance(value, dict) else list)(islice(members, _BATCH_SIZE)):
        give_way()
        yield batch


def as_json(value: Any) -> bytes | None:
    """Returns None if the value cannot be written, as with half of a surrogate pair."""
    try:
        return checked_to_json(value)
    except (TypeError, ValueError):
        return None


def may_be_sensitive(text: bytes) -> bool:
    """Returns whether a JSON text may have a sensitive name, a secret within a string, or JSON within a string."""
    if b"\\" in text:
        if b'\\"' in text and _finder(_JSON_IN_TEXT)(text.decode()):
            return True
        text = _without_escapes(text)
    letters = text.replace(_KELVIN_SIGN, b"k").translate(_LOWER_CASE, _NOT_IN_WORDS)
    return _finder(_IN_JSON)(text.decode()) or _finder(_NAME_IN_LETTERS)(letters.decode())


def _without_escapes(text: bytes) -> bytes:
    for common in (b"\\\\", b'\\"', b"\\n"):
        text = text.replace(common, b" ")
    return _ESCAPE.sub(b" ", text)


def secrets_in(text: str) -> Iterator[re.Match[str]]:
    """Yields the same as `SECRET_IN_TEXT.finditer`, which is slow and would hold the GIL for all of a long text."""
    if len(text) < _MIN_LENGTH:
        yield from SECRET_IN_TEXT.finditer(text)
        return
    position, may_have_one = 0, _finder(_IN_PLAIN_TEXT)
    for start in range(0, len(text), _WINDOW):
        give_way()
        end, position = start + _WINDOW, max(position, start)
        if position >= end or not may_have_one(encodable(text[position : end + _OVERLAP])):
            continue
        while (found := _START_OF_SECRET.search(text, position, end + _OVERLAP)) and found.start() < end:
            position = found.start() + 1
            if match := SECRET_IN_TEXT.match(text, found.start()):
                position = match.end()
                yield match


def encodable(text: str) -> str:
    """Replaces half of a surrogate pair, which an escape in JSON text can give, and which could not be stored."""
    return text if text.isascii() else text.encode(errors="replace").decode()
