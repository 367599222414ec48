"""One line for each call, with no payload."""

import logging

from skills_app.infra.rows import Row
from skills_app.stats.detailed_totals import outcome_code

logger = logging.getLogger("skillward.calls")


def log_calls(calls: list[Row]) -> None:
    if logger.isEnabledFor(logging.INFO):
        for call in calls:
            extra = {"facts": _facts(call)}
            # Made by hand, because looking for the line of code that logs would double the cost.
            record = logger.makeRecord(logger.name, logging.INFO, "", 0, "call", (), None, extra=extra)
            record.created = call["ended_at"].timestamp()
            logger.handle(record)


def _facts(call: Row) -> Row:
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
