"""Builds the values of a rule's variables. `rules.py` gathers them all."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from policies.models.end_users import PROFILE_FIELDS
from skills_app.calls.live import LiveCall
from skills_app.calls.snapshot.entries import Caller, Snapshot, VersionEntry
from skills_app.detection.kinds import FoundKinds
from skills_app.models import Call, CallState

# The fields of each variable, used to catch misspellings when a rule is saved.
VARIABLE_FIELDS = {
    "skill": (
        *("name", "kind", "version", "status", "title", "tier", "category", "tags"),
        *("side_effects", "read_only", "consents", "requirements"),
    ),
    "agent": ("name", "groups", "user_source", "client"),
    "user": ("id", "proven", "groups", *PROFILE_FIELDS),
    "consent": ("id", "scopes", "constraints", "expires_at"),
    "found": ("input", "output"),
}


def skill_facts(version: VersionEntry) -> dict[str, Any]:
    manifest = version.manifest
    requirements: dict[str, list[Any]] = {}
    for requirement in manifest.security_requirements:
        for key, value in requirement.items():
            requirements.setdefault(key, []).append(value)
    return {
        **{name: getattr(manifest, name) for name in ("name", "version", "title", "tier", "category", "tags")},
        "kind": manifest.kind.value,
        "status": version.status,
        "side_effects": manifest.execution.side_effects,
        "read_only": manifest.execution.read_only,
        "consents": manifest.consents,
        "requirements": requirements,
    }


def agent_facts(caller: Caller) -> dict[str, Any]:
    groups = list(caller.group_names)
    return {"name": caller.name, "groups": groups, "user_source": caller.user_source, "client": caller.client}


def user_facts(profile: dict[str, Any], groups: Sequence[str], call: LiveCall | Call) -> dict[str, Any]:
    """`groups` are those of the user's accounts."""
    in_all = sorted({*groups, *call.token_groups}) if call.token_groups else groups
    return {**profile, "proven": bool(call.user_proof), "groups": in_all}


class History:
    """The `history` variable: one summary for each skill that was called in a context, without any payloads."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_skill: dict[str, dict[str, Any]] = {}
        self._found = defaultdict[str, FoundKinds](FoundKinds)

    def add(self, name: str, number: str, state: str, found: str | None, at: datetime, calls: int = 1) -> None:
        counts = dict.fromkeys(("calls", "succeeded", "failed", "unfinished"), 0)
        blank = {"skill_name": name, "tags": [], "side_effects": [], "read_only": True, "last_at": at, **counts}
        summary = self._by_skill.setdefault(name, blank)
        summary["calls"] += calls
        summary[state if state in (CallState.SUCCEEDED, CallState.FAILED) else "unfinished"] += calls
        summary["last_at"] = max(summary["last_at"], at)
        if found:
            self._found[name] = self._found[name].union(FoundKinds.from_stored(found))
        version = self._snapshot.version(name, number)
        summary["read_only"] &= version is not None and version.manifest.execution.read_only
        if version:
            summary["tags"] = sorted({*summary["tags"], *version.manifest.tags})
            summary["side_effects"] = sorted({*summary["side_effects"], *version.manifest.execution.side_effects})

    def summaries(self) -> list[dict[str, Any]]:
        in_order = sorted(self._by_skill.values(), key=lambda summary: summary["last_at"])
        return [
            each | {"last_at": each["last_at"].isoformat(), "found": self._found[each["skill_name"]].as_facts()}
            for each in in_order
        ]
