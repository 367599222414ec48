"""The CEL of the ready-made rules. Whatever a person typed is quoted, so that it stays text."""

import json
import re
from collections.abc import Sequence
from datetime import time
from decimal import Decimal
from typing import Any

_IDENTIFIER = re.compile(r"(?!(in|true|false|null)$)[A-Za-z_][A-Za-z0-9_]*")
_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,15})?")


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _folded(values: Sequence[str]) -> str:
    """As lowerAscii() folds them."""
    return _quoted([value.encode().lower().decode() for value in values])


def field(name: str, root: str = "input", *, optional: bool = False) -> str:
    """Dots in `name` lead into objects."""
    mark = "?" if optional else ""
    steps = (f".{mark}{s}" if _IDENTIFIER.fullmatch(s) else f"[{mark}{_quoted(s)}]" for s in name.split("."))
    return root + "".join(steps)


def _any_value(name: str, test: str) -> str:
    """Whether `test` holds of x: the field's value, or one of its items. An absent field has none."""
    values = f"{field(name, optional=True)}.orValue([])"
    return f"cel.bind(v, {values}, (type(v) == list ? v : [v]).exists(x, x != null && ({test})))"


def outside_hours(zone: str, days: Sequence[int], start: time, end: time) -> str:
    """Sunday is day 0. With no zone, the user's own. Hours that pass midnight belong to the day they begin on."""
    where = _quoted(zone) if zone else "user.timezone"
    minute, day = f"now.getHours({where}) * 60 + now.getMinutes({where})", f"now.getDayOfWeek({where})"
    first, last = (moment.hour * 60 + moment.minute for moment in (start, end))
    inside = f"{day} in {list(days)} && minute >= {first}"
    if first < last:
        inside += f" && minute < {last}"
    else:
        inside += f" || {day} in {[(each + 1) % 7 for each in days]} && minute < {last}"
    return f"!cel.bind(minute, {minute}, {inside})"


def has_value(name: str, values: Sequence[str]) -> str:
    test = f"string(x).trim().lowerAscii() in {_folded(values)}"
    if numbers := [float(value) for value in values if _NUMBER.fullmatch(value)]:
        test += f" || x in {_quoted(numbers)}"
    return _any_value(name, test)


def outside_consent(names: Sequence[str], constraint: str) -> str:
    allowed = field(constraint, "consent.constraints", optional=True) + ".orValue([])"
    test = "!allowed.exists(a, string(a).lowerAscii() == string(x).lowerAscii())"
    strangers = " || ".join(_any_value(name, test) for name in names)
    return f"consent == null || cel.bind(allowed, {allowed}, {strangers})"


def not_at_level(levels: Sequence[str], only_with: str) -> str:
    condition = f"!(user.access_level in {_quoted(list(levels))})"
    return f"{condition} && {_any_value(only_with, 'x != false')}" if only_with else condition


def above(name: str, amount: Decimal) -> str:
    # Negated, so that the text "NaN" is above any amount.
    return f"!(double({field(name)}) <= {float(amount)!r})"


def write_after_reading(skills: Sequence[str], tags: Sequence[str]) -> str:
    tests = [f"h.skill_name in {_quoted(list(skills))}"] if skills else []
    tests += [f"h.tags.exists(t, t in {_quoted(list(tags))})"] if tags else []
    return f"!skill.read_only && history.exists(h, {' || '.join(tests)})"
