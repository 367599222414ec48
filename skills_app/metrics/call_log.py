"""Logs one line for each ended call, without its input or output."""

import logging

from skills_app.infra.rows import Row
from skills_app.stats.detailed_totals import outcome_code

logger = logging.getLogger("skillward.calls")


def log_calls(calls: list[Row]) -> None:
    if logger.isEnabledFor(logging.INFO):
        for call in calls:
            extra = {"facts": _log_fields(call)}
            # logger.info() would look up the calling line of code, which doubles the cost.
            record = logger.makeRecord(logger.name, logging.INFO, "", 0, "call", (), None, extra=extra)
            record.created = call["ended_at"].timestamp()
            logger.handle(record)


def _log_fields(call: Row) -> Row:
    return {
        "skill_id": call["skill_name"],
        "version": call["skill_version"] or None,
        "context_id": call["context_id"] or None,
        "call_id": str(call["id"]),
        "kind": call["kind"],
        "agent": call["agent_name"],
        "input_hash": call["input_hash"] or None,
        "status_code": call["status_code"],
        "duration_ms": call["duration_ms"],
        "retry_count": call["retry_count"],
        "error_type": outcome_code(call) or None,
        "trace_id": call["trace"][:32] or None,
    }
