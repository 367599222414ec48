"""What rules can read of a call."""

from datetime import datetime
from typing import Any

from django.db.models import Count, Max, Q, QuerySet

from policies.models.end_users import PROFILE_FIELDS
from skills_app.calls.snapshot import Caller, Snapshot, VersionEntry
from skills_app.models import Call, CallKind, CallState

# For telling a slip of the pen, when a rule is saved.
FIELDS = {
    "skill": (
        *("name", "version", "status", "title", "tier", "category", "tags"),
        *("side_effects", "read_only", "consents", "requirements"),
    ),
    "agent": ("name", "groups", "user_source"),
    "user": ("id", *PROFILE_FIELDS),
    "consent": ("id", "scopes", "constraints", "expires_at"),
}


def skill_facts(version: VersionEntry) -> dict[str, Any]:
    manifest = version.manifest
    requirements: dict[str, list[Any]] = {}
    for requirement in manifest.security_requirements:
        for key, value in requirement.items():
            requirements.setdefault(key, []).append(value)
    return {
        **{name: getattr(manifest, name) for name in ("name", "version", "title", "tier", "category", "tags")},
        "status": version.status,
        "side_effects": manifest.execution.side_effects,
        "read_only": manifest.execution.read_only,
        "consents": manifest.consents,
        "requirements": requirements,
    }


def agent_facts(caller: Caller) -> dict[str, Any]:
    return {"name": caller.name, "groups": list(caller.group_names), "user_source": caller.user_source}


class History:
    """One summary for each skill called in a context, with nothing of its payloads."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_skill: dict[str, dict[str, Any]] = {}

    def add(self, name: str, number: str, state: str, at: datetime, calls: int = 1) -> None:
        counts = dict.fromkeys(("calls", "succeeded", "failed", "unfinished"), 0)
        blank = {"skill_name": name, "tags": [], "side_effects": [], "read_only": True, "last_at": at, **counts}
        summary = self._by_skill.setdefault(name, blank)
        summary["calls"] += calls
        summary[state if state in (CallState.SUCCEEDED, CallState.FAILED) else "unfinished"] += calls
        summary["last_at"] = max(summary["last_at"], at)
        version = self._snapshot.version(name, number)
        summary["read_only"] &= version is not None and version.manifest.execution.read_only
        if version:
            summary["tags"] = sorted({*summary["tags"], *version.manifest.tags})
            summary["side_effects"] = sorted({*summary["side_effects"], *version.manifest.execution.side_effects})

    def summaries(self) -> list[dict[str, Any]]:
        in_order = sorted(self._by_skill.values(), key=lambda summary: summary["last_at"])
        return [summary | {"last_at": summary["last_at"].isoformat()} for summary in in_order]


def calls_in_context(agent_id: int | None, context_id: str) -> QuerySet[Call]:
    """Those that ran, gave a result, or still may. A refusal or a dry run told the agent nothing."""
    counted = Q(ran=True) | ~Q(state=CallState.FAILED)
    return Call.objects.filter(counted, context_id=context_id, agent_id=agent_id, kind=CallKind.CALL)


def read_history(snapshot: Snapshot, agent_id: int | None, context_id: str) -> list[dict[str, Any]]:
    history = History(snapshot)
    groups = calls_in_context(agent_id, context_id).order_by().values_list("skill_name", "skill_version", "state")
    for row in groups.annotate(last=Max("created_at"), calls=Count("*")):
        history.add(*row)
    return history.summaries()
