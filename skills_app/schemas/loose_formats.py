"""Looser checks of the formats for which servers commonly take, and give, more than their RFC allows."""

import re
from collections.abc import Callable
from datetime import datetime, time


def _is_iso(read: Callable[[str], object], text: str) -> bool:
    try:
        # RFC 3339 also has lower case and leap seconds.
        read(text.upper().replace(":59:60", ":59:59"))
    except ValueError:
        return False
    return True


LOOSE_FORMATS: dict[str, Callable[[str], bool]] = {
    # Django, pydantic and Spring take a time with no offset, and most of them a date alone.
    "date-time": lambda text: _is_iso(datetime.fromisoformat, text),
    "time": lambda text: _is_iso(time.fromisoformat, text),
    # Frameworks write a duration in many ways, such as 09:30:00 and 5m.
    "duration": lambda text: bool(re.search("[0-9]", text)),
    # A URL may have characters that are not percent-encoded, such as Chinese ones.
    "uri": lambda text: bool(re.match("[A-Za-z][A-Za-z0-9+.-]*:", text)),
    "uri-reference": lambda text: True,
}
