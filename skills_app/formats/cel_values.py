"""Prepares a call's input and output for CEL, in which rules and guarantees are written."""

import math
import re
from decimal import Decimal
from typing import Any

from skills_app.formats.jsontext import as_floats, checked_to_json, from_json, has_decimals

_ESCAPED_NUL = re.compile(rb"(?<!\\)((?:\\\\)*)\\u0000")


def input_facts(given: Any) -> Any:
    """Converts numbers to CEL's doubles. A number just over 100 is not rounded to 100, so `> 100` stays true."""

    def nudged(exact: Decimal) -> float:
        return math.nextafter(nearest := float(exact), math.inf if exact > Decimal(repr(nearest)) else -math.inf)

    return as_floats(given, nudged) if has_decimals(given) else given


def output_facts(data: Any) -> Any:
    """Also replaces NUL with a space. CEL would end the string there, and a rule would not see the rest."""
    if b"\\u0000" in (text := checked_to_json(data)):
        data = from_json(_ESCAPED_NUL.sub(rb"\1 ", text))
    return input_facts(data)


def lenient_facts(value: Any) -> Any:
    """Replaces what CEL cannot hold. One such number would fail the whole expression, and NUL would cut a string."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    if isinstance(value, dict):
        return {lenient_facts(key): lenient_facts(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(lenient_facts, value))
    if isinstance(value, Decimal) or (isinstance(value, int) and not -(2**63) <= value < 2**64):
        return float(Decimal(value))
    return value
