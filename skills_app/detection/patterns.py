"""The patterns that security adds.

RE2 takes linear time for one match. But a large pattern can be slow for each byte, and finding all matches can take
quadratic time. So a pattern's size is limited, a text is searched in pieces, and a search that falls behind is stopped.
"""

import re
import time
from collections.abc import Iterator

import re2

from skills_app.formats.pauses import give_way
from skills_app.messages import msg

_MAX_PROGRAM_SIZE = 5000
_PIECE_BYTES, _MAX_MATCH_BYTES = 8192, 2048
_FIRST_SECONDS, _SECONDS_A_BYTE = 0.1, 0.5e-6
_ESCAPE_OR_FLAGS = re.compile(r"\\.|\(\?[a-zA-Z]*-[a-zA-Z]*m")


class PatternError(ValueError):
    pass


class TooSlowError(Exception):
    pass


class CustomPattern:
    """Its matches never span lines. Many values can then be searched as one text, with a line for each."""

    def __init__(self, pattern: str) -> None:
        for part in _ESCAPE_OR_FLAGS.findall(pattern):
            if part in (r"\A", r"\z", r"\n", r"\C") or part.startswith("("):
                raise PatternError(msg("it has {part}, but a pattern is matched within one line", part=part))
        options = re2.Options()
        options.log_errors, options.never_nl, options.never_capture, options.max_mem = False, True, True, 2**21
        try:
            self._compiled = re2.compile(f"(?m){pattern}".encode(), options)
        except re2.error as error:
            raise PatternError(error.args[0].decode(errors="replace").replace("(?m)", "")) from None
        if self._compiled.programsize > _MAX_PROGRAM_SIZE:
            raise PatternError(msg("it is too large, as with a long repetition of a wide class"))
        if self._compiled.search(b""):
            raise PatternError(msg("it matches an empty text"))

    def __call__(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Yields the span of each match. Raises TooSlowError."""
        began, position = time.thread_time(), 0
        while position < len(text):
            give_way()
            if time.thread_time() - began > _FIRST_SECONDS + position * _SECONDS_A_BYTE:
                raise TooSlowError
            piece_end = position + _PIECE_BYTES
            match = self._compiled.search(text, position, limit := piece_end + _MAX_MATCH_BYTES)
            if match is None or match.start() >= piece_end:
                position = piece_end
                continue
            start, end = match.span()
            if end >= limit - 3:  # The piece may have cut the match short, so the rest of its line is included.
                end = line_end if (line_end := text.find(b"\n", end)) >= 0 else len(text)
            if end > start:
                yield start, end
            position = max(end, start + 1)
