"""Finds the input, user or agent behind a version's failures, so that its circuit breaker need not stop other calls."""

import secrets
from collections.abc import Sequence

from skills_app.calls.live import LiveCall
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.infra.encryption import sign
from skills_app.infra.store.base import Rate, Store
from skills_app.messages import msg

_REMEMBERED_SECONDS, _USER_REMEMBERED_SECONDS = 3600, 86_400
_SCOPES = {
    "input": msg("Only calls with the input that kept failing are stopped."),
    "user": msg("Only calls for the user whose calls kept failing are stopped."),
    "agent": msg("Only calls by the agent whose calls kept failing are stopped."),
}


def sources_of(version: VersionEntry, call: LiveCall, given: object) -> list[str]:
    """Returns keyed hashes of the call's input, its user and its agent, in that order, which is narrowest first."""
    execution, user = version.manifest.execution, [call.agent_id, call.user_id]
    # Where the upstream learns who the user is, or keeps a session for them, the same input can mean another record.
    knows_user = execution.context_sent or execution.provider or execution.method in ("mcp", "python")
    parts = {"input": [given, user if knows_user else None], "user": user, "agent": call.agent_id}
    return [f"{kind}:{sign('breaker', part)}" for kind, part in parts.items() if kind != "user" or call.user_id]


async def repeated_sources(store: Store, counter: str, version: VersionEntry, sources: list[str]) -> list[str]:
    """Counts a failure against each source. Returns those with over half of the failures that open the breaker."""
    if not sources:
        return []
    half, seconds = (
        max(version.manifest.execution.breaker.consecutive // 2, 1),
        version.manifest.execution.breaker.window,
    )
    rates = [
        Rate(f"breaker:{counter}:{each}", half, max(seconds, _REMEMBERED_SECONDS), binding=False) for each in sources
    ]
    waits = await store.count_call(secrets.token_hex(8), rates)
    return [source for source, wait in zip(sources, waits, strict=True) if wait] if waits else []


async def has_failed_before(store: Store, counter: str, call: LiveCall) -> bool:
    """Notes a failure of the call's user. With users' own accounts, a breaker counts each user once."""
    once = Rate(f"breaker:{counter}:once:{sign('breaker', call.user_id)}", 1, _USER_REMEMBERED_SECONDS, binding=False)
    return any(await store.count_call(secrets.token_hex(8), [once]) or ())


def scope_in_words(only_for: Sequence[str]) -> str:
    return _SCOPES[only_for[0].partition(":")[0]] if only_for else ""
