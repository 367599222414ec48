"""Parses and inspects long JSON texts in compiled code, with no step in Python for each value.

Compiled code holds the GIL until it returns. So a long text is parsed in pieces, between which other threads can run.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder, encode

from skills_app.formats.pauses import give_way

_PIECE_BYTES, _MAX_WHOLE_BYTES = 64 * 1024, 1200 * 1024
# Each level that is split costs one more pass over its text.
_MAX_SPLIT_LEVELS = 8
_members = Decoder(dict[str, Raw]).decode
_items = Decoder(list[Raw]).decode
_OBJECT = re.compile(rb"\s*+\{")
# Splitting a list of numbers would take longer than parsing it.
_LIST_TO_SPLIT = re.compile(rb'\s*+\[\s*+["\[{]')
_SAME_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)).difference(b'"[]{}'))
_EXPONENT, _SMALL_FRACTION = re.compile(rb"e-?[0-9]{1,3}+(?![^,\]}])"), re.compile(rb"0\.0000[0-9]++")
_NUMBER_BYTES = frozenset(b"0123456789.")


def parse_in_pieces(text: bytes | Raw, parse: Callable[[bytes | Raw], Any], level: int = 0) -> Any:
    """Returns the same as `parse(text)`."""
    if len(text) <= _MAX_WHOLE_BYTES or level == _MAX_SPLIT_LEVELS:
        return parse(text)
    if _OBJECT.match(text):
        members = _members(text)
        return dict(zip(members, _values(list(members.values()), parse, level), strict=True))
    return _values(_items(text), parse, level) if _LIST_TO_SPLIT.match(text) else parse(text)


def _values(texts: list[Raw], parse: Callable[[bytes | Raw], Any], level: int) -> list[Any]:
    values = []
    for piece in _pieces(texts):
        give_way()
        if len(piece) == 1:
            values.append(parse_in_pieces(piece[0], parse, level + 1))
        else:
            values += parse(b"[%b]" % b",".join(piece))
    return values


def _pieces(texts: list[Raw]) -> Iterator[list[Raw]]:
    """Yields runs of texts that are short together, and each long text alone."""
    start, count = 0, 64
    while piece := texts[start : start + count]:
        if (size := sum(map(len, piece))) > _PIECE_BYTES and len(piece) > 1:
            count = len(piece) // 2
        else:
            yield piece
            start, count = start + len(piece), count * 2 if size < _PIECE_BYTES // 2 else count


def _without_escaped_quotes(text: bytes) -> bytes:
    """Returns a text of the same length, in which every quote begins or ends a string."""
    return text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ") if b"\\" in text else text


def is_deeper(text: bytes, max_depth: int) -> bool:
    """Returns whether a valid JSON text nests more than `max_depth` objects and lists."""
    text, rest, in_string = _without_escaped_quotes(text), list[bytes](), 0
    for start in range(0, len(text), _PIECE_BYTES):
        give_way()
        marks = text[start : start + _PIECE_BYTES].translate(_SAME_BRACKETS, _NOT_STRUCTURE)
        parts = marks.replace(b'""', b"").split(b'"')
        rest += parts[in_string::2]
        in_string = (in_string + len(parts) - 1) % 2
    brackets = b"".join(rest)
    for _ in range(max_depth):
        brackets = brackets.replace(b"[]", b"")  # This removes the innermost level.
    return bool(brackets)


def with_python_floats(text: bytes) -> bytes:
    """Rewrites the floats that msgspec and Python spell differently, such as 1e16 and 1e+16."""
    give_way()
    if b"0.0000" not in text and not _EXPONENT.search(text):
        return text
    found = [*_EXPONENT.finditer(text), *(_SMALL_FRACTION.finditer(text) if b"0.0000" in text else ())]
    give_way()
    plain, pieces = _without_escaped_quotes(text), list[bytes]()
    copied = counted = quotes = 0
    for start, end in sorted(match.span() for match in found):
        quotes, counted = quotes + plain.count(b'"', counted, start), start
        if quotes % 2:
            continue
        while start and text[start - 1] in _NUMBER_BYTES:
            start -= 1
        if _is_from_a_float(number := text[start:end]) and text[end : end + 1] != b"E":
            pieces += text[copied:start], repr(float(number)).encode()
            copied = end
    return b"".join([*pieces, text[copied:]])


def _is_from_a_float(number: bytes) -> bool:
    """A Decimal has digits that a float does not, and so is written in another way than the float nearest to it."""
    return encode(float(number)) == number
