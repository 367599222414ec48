"""Finds a text inside a URL. Each program that writes or repeats a URL percent-encodes other characters."""

import re
from collections.abc import Callable
from itertools import accumulate
from urllib.parse import unquote

Spans = list[tuple[int, int]]

# One character of a URL: its percent-encoded UTF-8, or itself.
_CHARACTER = re.compile(r"%[C-F][0-9A-F](?:%[89AB][0-9A-F]){1,3}|%[0-9A-F]{2}|.", re.IGNORECASE | re.DOTALL)


def spans_once_decoded(text: str, find: Callable[[str], Spans]) -> Spans:
    """Returns what `find` finds in the decoded text, as positions in `text`. It is empty if nothing is encoded."""
    if "%" not in text or (decoded := unquote(text)) == text or not find(decoded):
        return []
    pieces = _CHARACTER.findall(text)
    starts, decoded = [0, *accumulate(map(len, pieces))], "".join(unquote(piece)[0] for piece in pieces)
    return [(starts[start], starts[end]) for start, end in find(decoded)]
