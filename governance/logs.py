"""Formats each log record as one line of JSON, even if its message has line breaks."""

import logging
from datetime import UTC, datetime

from skills_app.formats.jsontext import to_json


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if getattr(record, "is_json", False):
            return record.getMessage()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return to_json(line)
