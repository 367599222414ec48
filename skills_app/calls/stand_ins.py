"""The fallbacks that run nothing: an empty result, or an earlier one."""

from datetime import datetime, timedelta
from typing import Any

from skills_app.calls.live import LiveCall, Outcome, now, success, timestamp
from skills_app.calls.records import Stored, read_calls
from skills_app.contracts.manifest import Manifest
from skills_app.infra.database import Database
from skills_app.infra.encryption import sign
from skills_app.models import Call

LONGEST_CACHED = timedelta(days=1)


def cache_key(call: LiveCall, manifest: Manifest, given: dict[str, Any]) -> str | None:
    if manifest.execution.fallback_strategy != "return_cached" or not manifest.execution.read_only:
        return None
    return sign("cache", call.digest, call.agent_id, call.user_id, given)


async def stand_in(database: Database, call: LiveCall, manifest: Manifest, given: dict[str, Any]) -> Outcome | None:
    """A write gets none, since a success would say that it was done."""
    if manifest.execution.fallback_strategy == "return_empty" and manifest.execution.read_only:
        call.fallback = {"strategy": "return_empty"}
        return success(None)
    if key := cache_key(call, manifest, given):
        oldest = now() - min(LONGEST_CACHED, timedelta(seconds=manifest.retention_seconds))
        cached = await database.run(_last_success, key, oldest)
        if cached and cached.call.ended_at and cached.outcome and not cached.outcome["error"]:
            call.fallback = {"strategy": "return_cached", "cached_at": timestamp(cached.call.ended_at)}
            return cached.outcome
    return None


def _last_success(key: str, oldest: datetime) -> Stored | None:
    """The records are the cache, so it keeps nothing that retention has erased."""
    latest = Call.objects.filter(cache_key=key).order_by("-id").values_list("id", "ended_at").first()
    return read_calls([latest[0]])[latest[0]] if latest and latest[1] and latest[1] > oldest else None
