"""The fallbacks that run nothing: an empty result, or a cached result of an earlier call."""

from datetime import datetime, timedelta

from skills_app.calls.checks.pipeline import CheckedCall
from skills_app.calls.live import LiveCall, Outcome, now, success, timestamp
from skills_app.calls.ownership import consents_valid, context_sent_upstream
from skills_app.calls.results.masking import masked_again
from skills_app.calls.storage.records import StoredCall, read_calls
from skills_app.errors import SkillwardError
from skills_app.formats.jsontext import parsed
from skills_app.infra import large_payloads
from skills_app.infra.database import Database
from skills_app.infra.encryption import sign
from skills_app.models import Call
from skills_app.runners.targets import DestinationAccess, resolve_execution
from skills_app.schemas.redaction import Secrets

MAX_CACHE_AGE = timedelta(days=1)


def cache_key(call: LiveCall, checked: CheckedCall) -> str | None:
    """Returns a key that two calls share only if the same agent sends the same request for the same user."""
    execution = checked.version.manifest.execution
    if execution.fallback_strategy != "return_cached" or not execution.read_only:
        return None
    access = DestinationAccess(checked.identity.snapshot.destinations)
    try:
        variables = resolve_execution(execution, access)[0].values if execution.has_destination else {}
    except SkillwardError:
        return None  # A variable was removed while the call ran.
    context = context_sent_upstream(checked.identity.snapshot, call, execution, checked.job.context)
    account = [checked.job.connection.identity] if checked.job.connection else []
    request = checked.job.input, context, variables, *account
    return sign("cache", call.digest, call.agent_id, call.user_id, *request)


async def static_fallback(database: Database, call: LiveCall, checked: CheckedCall) -> Outcome | None:
    """Returns an empty or a cached result, or None. A write gets neither, since a success would say that it ran."""
    manifest = checked.version.manifest
    if manifest.execution.fallback_strategy == "return_empty" and manifest.execution.read_only:
        call.fallback = {"strategy": "return_empty"}
        return success(None)
    if key := cache_key(call, checked):
        oldest = now() - min(MAX_CACHE_AGE, timedelta(seconds=manifest.retention_seconds))
        cached = await database.run(_last_success, key, oldest)
        if cached and cached.call.ended_at and cached.outcome and not cached.outcome["error"]:
            call.fallback = {"strategy": "return_cached", "cached_at": timestamp(cached.call.ended_at)}
            return cached.outcome | {"data": await large_payloads.process(data := cached.outcome["data"], parsed, data)}
    return None


def recorded_copy(outcome: Outcome, checked: CheckedCall) -> Outcome:
    """Masks a result again for this call's record, since a cached result is the copy that its first caller got."""
    return masked_again(outcome, checked.version.manifest.output_schema, Secrets(checked.job.sensitive.values))


def _last_success(key: str, oldest: datetime) -> StoredCall | None:
    """Finds the latest cached result. The call records are the cache, so it never outlives their retention."""
    latest = Call.objects.filter(cache_key=key).order_by("-id").values_list("id", "ended_at", "consent_ids").first()
    if latest and latest[1] and latest[1] > oldest and consents_valid(latest[2]):
        return read_calls([latest[0]])[latest[0]]
    return None
