"""The differences that a comparison of two results allows: any at some paths, and another order of some lists."""

from collections.abc import Sequence
from typing import NamedTuple

from skills_app.formats.json_differences import ChangeKind
from skills_app.formats.path_syntax import WHOLE, FieldPath, Wildcard, read_path
from skills_app.messages import msg, shorten

MAX_TOLERATED_PATHS = 200
WRITE_A_PATH = msg("Write a path such as generated_at, items[*].id or **.updated_at.")


class Tolerance(NamedTuple):
    ignore: Sequence[str] = ()
    unordered: Sequence[str] = ()

    def allows(self, kind: str, path: str) -> bool:
        """An ignored path covers everything inside it. An unordered one covers only its own list."""
        steps = _steps(path)
        if kind == ChangeKind.ORDER and any(_matches(_steps(text), steps) for text in self.unordered):
            return True
        beginnings = [steps[:length] for length in range(1, len(steps) + 1)]
        return any(_matches(_steps(text), beginning) for text in self.ignore for beginning in beginnings)


def tolerance_problem(key: str, text: str) -> str:
    """Returns why the text cannot be in the field of `Tolerance` that `key` names, or ""."""
    try:
        steps = _steps(text)
    except ValueError:
        return msg("{path!r} is not a path.", path=shorten(text, 80))
    if any(isinstance(step, int) for step in steps):
        return msg("{path!r} names one item, but the items of a list are compared alike.", path=shorten(text, 80))
    if key == "ignore" and not any(isinstance(step, str) for step in steps):
        return msg("{path!r} names no field, so nothing would be left to compare.", path=shorten(text, 80))
    return ""


def is_same_path(pattern: str, path: str) -> bool:
    return _matches(_steps(pattern), _steps(path))


def _steps(text: str) -> FieldPath:
    return () if text == WHOLE else read_path(text)


def _matches(pattern: FieldPath, steps: FieldPath) -> bool:
    if pattern[:1] == (Wildcard.ANY_DEPTH,):
        pattern = pattern[1:]
        steps = steps[len(steps) - len(pattern) :] if len(steps) >= len(pattern) else steps
    pairs = zip(pattern, steps, strict=False)
    return len(pattern) == len(steps) and all(wanted in (step, Wildcard.ANY_FIELD) for wanted, step in pairs)
