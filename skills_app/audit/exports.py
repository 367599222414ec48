"""Exports audit events or call records as JSON Lines or CSV, oldest first. No call's input or output is included."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from skills_app.audit.chain import HASHED_COLUMNS
from skills_app.models import Call

MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}
_PAGE_SIZE = 1000
_INTERNAL_COLUMNS = ("mark", "lease_until", "cache_key")
# Matches a cell that a spreadsheet could run as a formula. Chinese and Japanese editions accept full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")
# json.dumps does not escape these characters, and some readers treat them as line breaks.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def _json_value(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else str(value) if isinstance(value, UUID) else value


def _cell(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if _FORMULA.match(text) else text


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def export(rows: QuerySet[Any], file_format: str) -> Iterator[bytes]:
    """Yields the export a page at a time. No query stays open between pages, so any thread may ask for the next."""
    columns = ["sequence", *(name for name in HASHED_COLUMNS[rows.model] if name not in _INTERNAL_COLUMNS)]
    columns += ["settlement"] if rows.model is Call else []
    if file_format == "csv":
        yield _csv([columns]).encode("utf-8-sig")  # Without a byte order mark, Excel garbles Chinese.
    in_order = rows.order_by("pk").values(*columns)
    page = list(in_order[:_PAGE_SIZE])
    while page:
        plain = [{name: _json_value(row[name]) for name in columns} for row in page]
        if file_format == "csv":
            yield _csv(row.values() for row in plain).encode()
        else:
            yield "".join(json.dumps(row, ensure_ascii=False).translate(_LINE_BREAKS) + "\n" for row in plain).encode()
        page = list(in_order.filter(pk__gt=page[-1]["id"])[:_PAGE_SIZE])
