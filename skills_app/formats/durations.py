"""Durations as manifests and the API write them: 30s, 10m, 2h, 7d."""

import math
import re

from skills_app.messages import msg, phrase

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_SPOKEN = {
    "d": (phrase("{count} day"), phrase("{count} days")),
    "h": (phrase("{count} hour"), phrase("{count} hours")),
    "m": (phrase("{count} minute"), phrase("{count} minutes")),
    "s": (phrase("{count} second"), phrase("{count} seconds")),
}
DURATION = re.compile(r"([0-9]{1,4})([dhms])")


def parse_duration(text: str) -> int:
    match = DURATION.fullmatch(text)
    if match is None:
        raise ValueError(text)
    return int(match[1]) * _UNITS[match[2]]


def format_duration(seconds: int) -> str:
    unit = next(unit for unit, size in _UNITS.items() if seconds % size == 0)
    return f"{seconds // _UNITS[unit]}{unit}" if seconds else "0s"


def duration_in_words(seconds: float) -> str:
    """Returns a duration in words, in the largest unit that divides it exactly, such as "90 minutes"."""
    whole = max(round(seconds), 0)
    unit = format_duration(whole)[-1]
    count = whole // _UNITS[unit]
    return msg(_SPOKEN[unit][count != 1], count=count)


def rough_duration(seconds: float) -> str:
    """Returns a duration in words, rounded up to the largest unit that fits twice: 150 minutes gives "3 hours"."""
    size = next((size for size in _UNITS.values() if seconds >= 2 * size), 1)
    return duration_in_words(math.ceil(seconds / size) * size)
