"""Writes the CEL of the ready-made rules. Whatever a person typed is quoted, so that it cannot become code."""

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


def field(name: str, root: str = "input", *, optional: bool = False) -> str:
    """Returns the CEL that reads a field. Dots in `name` lead into nested objects."""
    safe = "?" if optional else ""
    steps = (f".{safe}{s}" if _IDENTIFIER.fullmatch(s) else f"[{safe}{_quoted(s)}]" for s in name.split("."))
    return root + "".join(steps)


def _any_value(name: str, test: str) -> str:
    """Returns CEL that is true if `test` holds for x, the field's value or any of its items. Null never matches."""
    values = f"{field(name, optional=True)}.orValue([])"
    return f"cel.bind(v, {values}, (type(v) == list ? v : [v]).exists(x, x != null && ({test})))"


def outside_hours(zone: str, days: Sequence[int], start: time, end: time) -> str:
    """Returns CEL that is true outside these hours, in `zone` or else the user's time zone.

    Sunday is day 0. Hours that pass midnight belong to the day on which they begin.
    """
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
    folded = [value.encode().lower().decode() for value in values]  # Like lowerAscii(), this changes only ASCII.
    test = f"string(x).trim().lowerAscii() in {_quoted(folded)}"
    if numbers := [float(value) for value in values if _NUMBER.fullmatch(value)]:
        test += f" || x in {_quoted(numbers)}"
    return _any_value(name, test)


def outside_consent(names: Sequence[str], constraint: str) -> str:
    allowed = field(constraint, "consent.constraints", optional=True) + ".orValue([])"
    test = "!allowed.exists(a, string(a).lowerAscii() == string(x).lowerAscii())"
    any_not_allowed = " || ".join(_any_value(name, test) for name in names)
    return f"consent == null || cel.bind(allowed, {allowed}, {any_not_allowed})"


def not_at_level(levels: Sequence[str], only_with: str) -> str:
    condition = f"!(user.access_level in {_quoted(list(levels))})"
    return f"{condition} && {_any_value(only_with, 'x != false')}" if only_with else condition


def above(name: str, amount: Decimal) -> str:
    # The comparison is negated so that the text "NaN" counts as above any amount.
    return f"!(double({field(name)}) <= {float(amount)!r})"


def write_after_reading(skills: Sequence[str], tags: Sequence[str]) -> str:
    tests = [f"h.skill_name in {_quoted(list(skills))}"] if skills else []
    tests += [f"h.tags.exists(t, t in {_quoted(list(tags))})"] if tags else []
    return f"!skill.read_only && history.exists(h, {' || '.join(tests)})"


def write_after_finding(kinds: Sequence[str]) -> str:
    return f"!skill.read_only && history.exists(h, h.found.output.exists(kind, kind in {_quoted(list(kinds))}))"


def outside_groups(groups: Sequence[str]) -> str:
    """An agent could name any user, so only a proven one counts as a member."""
    return f"!(user.proven && user.groups.exists(name, name in {_quoted(list(groups))}))" if groups else "true"


def masked_path(written: str) -> str:
    """Returns the path for a field's name, which is masked at any depth. A path stays as it is."""
    return written if "." in written or "[" in written else f"**.{written}"
