"""Prints values in aligned columns. A Chinese character takes two columns of a terminal."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from governance.cli.output import printable, show

# These make a terminal show text in another order than it has, which could mislead a reviewer.
_DIRECTION_CONTROL = re.compile(r"[\u202a-\u202e\u2066-\u2069]")


def _escaped(text: str) -> str:
    return _DIRECTION_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", printable(text))


def one_line(text: str) -> str:
    """Joins the lines of a user's text, which could otherwise pass for the command's own output."""
    return _escaped(" ".join(text.split()))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in visible)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints nothing if there are no rows. An empty cell is shown as a dash."""
    if not rows:
        return
    cells = [[heading.upper() for heading in headings]]
    cells += [[one_line("" if value is None else str(value)) or "-" for value in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_fields(fields: Mapping[str, object]) -> None:
    """Prints each label and its value, with further lines and a list's items indented. Empty values are left out."""
    rows = []
    for label, value in fields.items():
        items = [str(item) for item in (value if isinstance(value, list) else [value]) if item is not None]
        # Line breaks are kept, because they can change what a statement means, as they do after an SQL comment.
        lines = [f"  {line}" if index else line for item in items for index, line in enumerate(item.splitlines())]
        rows += [("" if index else f"{label}:", line) for index, line in enumerate(lines)]
    width = max((len(label) for label, _ in rows), default=0)
    for label, line in rows:
        show(f"{label:<{width}}  {_escaped(line)}".rstrip())
