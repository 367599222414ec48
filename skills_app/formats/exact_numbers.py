"""Reads and writes JSON numbers that a float would round, such as 99999999999999.99.

This module imports only the standard library, because the client and the processes of Python skills use it too.
"""

import json
import os
import re
from decimal import Decimal
from typing import Any

# A float can hold any number of this many digits without rounding.
_SAFE_LENGTH = 15


def is_rounded(text: str, number: float) -> bool:
    """Returns whether `number`, written out again, would differ in value from the `text` that it was read from."""
    if len(text) <= _SAFE_LENGTH and "e" not in text and "E" not in text:
        return False
    return repr(number) != text and Decimal(repr(number)) != Decimal(text)


class ExactFloat(float):
    """A float that remembers its exact digits, for users' code that expects floats. Arithmetic loses the digits."""

    # Until an ExactFloat has been created, `dumps` can skip searching values for them.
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
    """Works like `json.dumps`, but writes a Decimal or an ExactFloat as a number with all its digits."""
    # The standard encoder cannot write raw text, so each number is written as a prefixed string and then unquoted.
    prefix = os.urandom(16).hex()

    def with_prefix(number: Any) -> str:
        if not (isinstance(number, Decimal) and number.is_finite()):
            raise TypeError(f"Object of type {type(number).__name__} is not JSON serializable")
        return f"{prefix}{number}"

    text = json.dumps(_with_decimals(value) if ExactFloat.is_in_use else value, default=with_prefix, **options)
    return re.sub(f'"{prefix}([^"]+)"', r"\1", text) if prefix in text else text


def _with_decimals(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_decimals(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_decimals, value))
    return Decimal(value.text) if isinstance(value, ExactFloat) else value
