"""The context that a Python skill is given: its end user's profile, and the earlier calls of the task."""

from functools import cache, partial
from typing import Any

from skills_app.calls.errors import with_retry
from skills_app.calls.live import LiveCall, Outcome, now
from skills_app.calls.ownership import calls_in_task, consents_valid
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.cache import cached_read, read_profile
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import from_json, to_json
from skills_app.manifests.steps import Step
from skills_app.messages import msg, shorten

_MAX_CALLS = 20
_MAX_INPUT_LENGTH = 10_000
_MAX_SUMMARY_LENGTH = 200


class ReadOnlySkillServices:
    """The `Platform` for an estimate or a probe, which may not call other skills."""

    level = 0

    def __init__(self, runtime: Runtime, snapshot: Snapshot, call: LiveCall) -> None:
        self._read = partial(read_skill_context, runtime, snapshot, call)

    async def skill_context(self) -> dict[str, Any]:
        return await with_retry(self._read)

    async def call_dependency(self, name: str, given: Any) -> tuple[Step, Outcome]:
        cause, fix = msg("An estimate cannot call other skills."), msg("Its author must take that call out.")
        return Step(1, "a dependency"), SkillwardError(Code.EXECUTION_FAILED, cause, fix).as_body()


async def read_skill_context(runtime: Runtime, snapshot: Snapshot, call: LiveCall) -> dict[str, Any]:
    return {
        "user_profile": await cached_read(runtime.database, snapshot, read_profile, call.user_id),
        "task_history": await runtime.database.run(_history, call),
    }


def _history(call: LiveCall) -> list[dict[str, Any]]:
    """Returns the most recent ended calls of the task, oldest first."""
    ended, are_valid = calls_in_task(call).filter(ended_at__isnull=False).order_by("-id"), cache(consents_valid)
    columns = ("skill_name", "state", "consent_ids", "payload__input", "payload__outcome", "payload__erase_at")
    history = []
    for name, state, consent_ids, given, outcome, erase_at in reversed(ended.values_list(*columns)[:_MAX_CALLS]):
        is_kept = bool(erase_at and erase_at > now() and outcome) and are_valid(tuple(consent_ids))
        stored = from_json(outcome) if is_kept else None
        history.append(
            {
                "skill_name": name,
                "input": from_json(given) if is_kept and 0 < len(given) <= _MAX_INPUT_LENGTH else None,
                "output": stored and shorten(stored["error_message"] or to_json(stored["data"]), _MAX_SUMMARY_LENGTH),
                "status": state,
            }
        )
    return history
