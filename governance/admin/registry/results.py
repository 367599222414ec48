"""Lays a call's result out for people who do not read JSON."""

from dataclasses import dataclass
from typing import Any

from skills_app.formats.jsontext import as_text
from skills_app.schemas.fields import MAX_FIELDS, labelled_values

_MAX_ROWS, _MAX_COLUMNS = 1000, 50


@dataclass(frozen=True)
class ResultTable:
    name: str
    columns: list[str]
    rows: list[list[str]]
    all_rows: int
    all_columns: int

    @property
    def is_cut(self) -> bool:
        return len(self.rows) < self.all_rows or len(self.columns) < self.all_columns


def _is_table(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(isinstance(row, dict) for row in value)


def _table(name: str, rows: list[dict[str, Any]]) -> ResultTable:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    shown = columns[:_MAX_COLUMNS]
    cells = [[as_text(row[key]) if key in row else "" for key in shown] for row in rows[:_MAX_ROWS]]
    return ResultTable(name, shown, cells, len(rows), len(columns))


def shown_result(data: Any) -> dict[str, Any]:
    """Returns the result's lists of objects as tables, and the rest of it as labelled values."""
    parts = data if isinstance(data, dict) else {"": data}
    tables = [_table(name, value) for name, value in parts.items() if _is_table(value)]
    rest = {name: value for name, value in parts.items() if not _is_table(value)}
    values = labelled_values(rest if isinstance(data, dict) else data) if rest or not tables else []
    return {"tables": tables, "values": values, "values_are_cut": len(values) == MAX_FIELDS}
