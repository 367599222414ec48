"""JSON numbers that a float would round, such as 99999999999999.99.

It imports only the standard library, because the client and Python skills' processes use it too.
"""

import json
import os
import re
from decimal import Decimal
from typing import Any

# A float holds any number of this many digits.
_SAFE_LENGTH = 15


def is_rounded(text: str, number: float) -> bool:
    """Whether writing `number` again would give another value than the text that it was read from."""
    if len(text) <= _SAFE_LENGTH and "e" not in text and "E" not in text:
        return False
    return repr(number) != text and Decimal(repr(number)) != Decimal(text)


class ExactFloat(float):
    """For users' code, which expects a float. It keeps its digits until it is used in arithmetic."""

    # Until there is one, `dumps` need not look for any.
    is_in_use = False

    def __init__(self, text: str) -> None:
        self.text, ExactFloat.is_in_use = str(text), True

    def __repr__(self) -> str:
        return self.text


def _read_float(text: str) -> float:
    return ExactFloat(text) if is_rounded(text, number := float(text)) else number


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=_read_float)


def dumps(value: Any, **options: Any) -> str:
    """As `json.dumps`, but a Decimal or an ExactFloat is written as a number with all its digits."""
    # The standard encoder cannot be given a number's text, so each is written as a marked string first.
    mark = os.urandom(16).hex()

    def marked(number: Any) -> str:
        if not (isinstance(number, Decimal) and number.is_finite()):
            raise TypeError(f"Object of type {type(number).__name__} is not JSON serializable")
        return f"{mark}{number}"

    text = json.dumps(_with_decimals(value) if ExactFloat.is_in_use else value, default=marked, **options)
    return re.sub(f'"{mark}([^"]+)"', r"\1", text) if mark in text else text


def _with_decimals(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_decimals(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_decimals, value))
    return Decimal(value.text) if isinstance(value, ExactFloat) else value
