"""What a Python skill is told of its end user, and of the task so far."""

import json
from typing import Any

from skills_app.calls.facts import calls_in_context
from skills_app.calls.live import LiveCall, now
from skills_app.calls.recall import read_profile, recall
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot import Snapshot
from skills_app.contracts.jsontext import to_json
from skills_app.messages import shorten

_MOST_CALLS = 20
_LONGEST_INPUT = 10_000
_LONGEST_SUMMARY = 200


async def surroundings_of(runtime: Runtime, snapshot: Snapshot, call: LiveCall) -> dict[str, Any]:
    return {
        "user_profile": await recall(runtime.database, snapshot, read_profile, call.user_id),
        "task_history": await runtime.database.run(_history, call),
    }


def _history(call: LiveCall) -> list[dict[str, Any]]:
    """Oldest first. Only this user's, since an agent may use one context for several."""
    ended = calls_in_context(call.agent_id, call.context_id).filter(user_id=call.user_id, ended_at__isnull=False)
    columns = ("skill_name", "state", "payload__input", "payload__outcome", "payload__erase_at")
    history = []
    for name, state, given, outcome, erase_at in reversed(ended.order_by("-id").values_list(*columns)[:_MOST_CALLS]):
        is_kept = bool(erase_at and erase_at > now() and outcome)
        ending = json.loads(outcome) if is_kept else None
        history.append(
            {
                "skill_name": name,
                "input": json.loads(given) if is_kept and 0 < len(given) <= _LONGEST_INPUT else None,
                "output": ending and shorten(ending["error_message"] or to_json(ending["data"]), _LONGEST_SUMMARY),
                "status": state,
            }
        )
    return history
