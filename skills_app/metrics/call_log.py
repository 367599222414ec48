"""Logs one line for each ended call, without its input or output."""

import logging
from datetime import UTC

from skills_app.formats.jsontext import checked_to_json
from skills_app.infra.rows import Row
from skills_app.stats.detailed_totals import outcome_code

logger = logging.getLogger("skillward.calls")
# Linux writes this much to a pipe in one piece, so the lines of processes that share a pipe are never mixed.
_MAX_RECORD_BYTES = 4096
# The names of agents whose calls get no line.
unlogged_agents: set[str] = set()


def log_calls(calls: list[Row]) -> None:
    """Logs several lines as one record, because making and writing a record costs far more than a line."""
    calls = [call for call in calls if call["agent_name"] not in unlogged_agents]
    if not calls or not logger.isEnabledFor(logging.INFO):
        return
    lines: list[bytes] = []
    size = 0
    for call in calls:
        line = checked_to_json(_log_fields(call))
        if lines and size + len(line) >= _MAX_RECORD_BYTES:
            _log_lines(lines)
            lines, size = [], 0
        lines.append(line)
        size += len(line) + 1
    _log_lines(lines)


def _log_lines(lines: list[bytes]) -> None:
    # logger.info() would look up the calling line of code, which doubles the cost.
    text = b"\n".join(lines).decode()
    logger.handle(logger.makeRecord(logger.name, logging.INFO, "", 0, text, (), None, extra={"is_json": True}))


def _log_fields(call: Row) -> Row:
    return {
        "time": call["ended_at"].astimezone(UTC).isoformat(timespec="milliseconds"),
        "level": "INFO",
        "logger": logger.name,
        "message": "call",
        "skill_id": call["skill_name"],
        "version": call["skill_version"] or None,
        "context_id": call["context_id"] or None,
        "call_id": call["id"],
        "kind": call["kind"],
        "agent": call["agent_name"],
        "input_hash": call["input_hash"] or None,
        "status_code": call["status_code"],
        "duration_ms": call["duration_ms"],
        "retry_count": call["retry_count"],
        "error_type": outcome_code(call) or None,
        "trace_id": call["trace"][:32] or None,
    }
