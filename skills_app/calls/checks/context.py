"""The stored parts of a call's context: its end user's profile, and the earlier calls of the task."""

from collections.abc import Collection
from functools import cache
from typing import Any

from skills_app.calls.live import LiveCall, now
from skills_app.calls.ownership import consents_valid, ended_in_task
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.cache import PROFILES
from skills_app.calls.storage.samples import SAMPLE_PREFIX
from skills_app.formats.jsontext import from_json, to_json
from skills_app.manifests.manifest import Execution
from skills_app.messages import shorten

_MAX_CALLS = 20
_MAX_INPUT_LENGTH = 10_000
_MAX_SUMMARY_LENGTH = 200


async def job_context(runtime: Runtime, call: LiveCall, execution: Execution) -> dict[str, Any]:
    """Returns the call's context, with the stored parts only if the manifest binds them."""
    if not execution.stored_context_sent:
        return call.context()
    return call.context() | await read_stored_context(runtime, call, execution.stored_context_sent)


async def read_stored_context(
    runtime: Runtime, call: LiveCall, parts: Collection[str] = ("user_profile", "task_history")
) -> dict[str, Any]:
    context: dict[str, Any] = {}
    if "user_profile" in parts:
        context["user_profile"] = await runtime.rows.get(PROFILES, call.user_id)
    if "task_history" in parts:
        context["task_history"] = await runtime.database.run(_history, call)
    return context


def _history(call: LiveCall) -> list[dict[str, Any]]:
    """Returns the most recent ended calls of the task, oldest first. A shadow has the id of its ended original."""
    ended, are_valid = ended_in_task(call).exclude(pk=call.id).order_by("-ended_at"), cache(consents_valid)
    columns = ("skill_name", "state", "consent_ids", "payload__input", "payload__outcome", "payload__erase_at")
    history = []
    for _, name, state, consent_ids, given, outcome, erase_at in sorted(ended.values_list("pk", *columns)[:_MAX_CALLS]):
        is_kept = bool(erase_at and erase_at > now() and outcome) and are_valid(tuple(consent_ids))
        stored = from_json(outcome) if is_kept else None
        has_input = is_kept and 0 < len(given) <= _MAX_INPUT_LENGTH and not given.startswith(SAMPLE_PREFIX)
        history.append(
            {
                "skill_name": name,
                "input": from_json(given) if has_input else None,
                "output": stored and shorten(stored["error_message"] or to_json(stored["data"]), _MAX_SUMMARY_LENGTH),
                "status": state,
            }
        )
    return history
