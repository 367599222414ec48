"""Each version's circuit breaker: what opens and closes it, and what callers are told while it is open."""

import contextlib
import math
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet

from policies.models import BREAKER
from skills_app.alerts.raising import raise_version_alert
from skills_app.calls.errors import DATABASE_UNAVAILABLE
from skills_app.calls.live import LiveCall, now
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.calls.storage.failure_sources import has_failed_before, repeated_sources, scope_in_words, sources_of
from skills_app.changes.transaction import Change, change
from skills_app.errors import Code, SkillwardError
from skills_app.formats.durations import duration_in_words
from skills_app.infra.batching import Batcher
from skills_app.infra.database import Database
from skills_app.infra.store.base import Store
from skills_app.messages import joined, msg, phrase
from skills_app.models import AlertKind, Breaker, Status, Version

_MAX_SUCCESSES_PER_BATCH = 500


def circuit_open(version: VersionEntry) -> SkillwardError:
    wait, trial_at = version.manifest.execution.breaker.probe_every, version.breaker.trial_at
    if trial_at:
        wait = max(min(wait, math.ceil((trial_at - now()).total_seconds())), 1)
        cause = msg("{version} has been failing, so it is not being called for now.", version=version.manifest)
        cause = joined((cause, scope_in_words(version.breaker.only_for)))
    else:
        cause = msg("An operator has paused calls to {version}.", version=version.manifest)
    suggestion = msg("Nothing was sent. Try again in {seconds} s, or tell the user that it is down.", seconds=wait)
    return SkillwardError(Code.CIRCUIT_OPEN, cause, suggestion, retryable=True, retry_after=wait)


def is_open_for(version: VersionEntry, call: LiveCall, given: Any) -> bool:
    """Returns whether the breaker is open for this call, whose input is `given`."""
    breaker = version.breaker
    return breaker.is_open and (not breaker.only_for or breaker.only_for[0] in sources_of(version, call, given))


def is_stopped(version: VersionEntry, call: LiveCall, given: Any) -> bool:
    """Returns whether the breaker is open for this call, and no trial is due."""
    trial_at = version.breaker.trial_at
    return is_open_for(version, call, given) and (trial_at is None or now() < trial_at)


class Breakers:
    """Reports results to the breakers. All processes share the store's counters and the database's state."""

    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._store = database, store
        self._successes = Batcher(store.count_successes, _MAX_SUCCESSES_PER_BATCH)

    async def take_trial(self, version: VersionEntry) -> bool:
        """Returns True for exactly one call, the trial, once the breaker has been open for long enough."""
        trial_at = version.breaker.trial_at
        return trial_at is not None and trial_at <= now() and await self._database.run(_take_trial, version)

    async def succeeded(self, version: VersionEntry) -> None:
        """Reports a success. If the breaker was open when the call began, the success closes it."""
        if version.breaker.is_open:
            with contextlib.suppress(*DATABASE_UNAVAILABLE):
                await self._database.run(close_if_unchanged, version, msg("A trial call succeeded."))
        else:
            self._successes.add((_counter(version), version.manifest.execution.breaker.window))

    async def failed(self, version: VersionEntry, code: Code, call: LiveCall, sources: list[str]) -> None:
        """Reports a failure. If that opens the breaker, waits until it is open, so that the next call is stopped.

        `sources` comes from `sources_of`. It is empty if the failure is certain to affect every call.
        """
        breaker, counter = version.breaker, _counter(version)
        with contextlib.suppress(*DATABASE_UNAVAILABLE):
            if breaker.only_for and breaker.only_for[0] not in sources:
                await self._database.run(_widen, version, code, sources)
            elif breaker.is_open:
                await self._database.run(_fail_trial, version, code)
            elif not (version.manifest.execution.provider and await has_failed_before(self._store, counter, call)):
                only_for = await repeated_sources(self._store, counter, version, sources)
                if reason := await self._count(version, code):
                    await self._database.run(_trip, version, reason, call.agent_id, only_for)

    async def _count(self, version: VersionEntry, code: Code) -> str | None:
        policy = version.manifest.execution.breaker
        in_a_row, in_window, successes = await self._store.count_failure(_counter(version), policy.window)
        if version.manifest.execution.provider and max(in_a_row, in_window) < 2:
            return None  # Whatever the limits are, one user's own account must not stop the others.
        if in_a_row >= policy.consecutive:
            return msg("Failures in a row reached {count}. The last was {code}.", count=in_a_row, code=code)
        if in_window >= max(policy.failures, policy.min_failure_share * (in_window + successes)):
            facts = {"count": in_window, "span": duration_in_words(policy.window), "code": code}
            return msg("Failures within {span} reached {count}. The last was {code}.", **facts)
        return None

    async def close(self) -> None:
        await self._successes.flush(1)


def _counter(version: VersionEntry) -> str:
    return f"{version.digest}:{version.breaker.epoch}"


def set_breaker(current: Change, version: Version, is_open: bool, reason: str, **fields: Any) -> None:
    state = {
        **{"is_open": is_open, "held": False, "epoch": current.revision, "since": now()},
        **{"changed_by": current.actor.name, "reason": reason, "caller_id": None, "only_for": []},
        **{"trial_at": None, "probe_at": None, "probed_at": None, "probe_problem": ""},
    }
    before = {"state": "open" if version.health == "degraded" else "closed"}
    version.breaker, _ = Breaker.objects.update_or_create(version=version, defaults=state | fields)
    action = "breaker.opened" if is_open else "breaker.closed"
    current.record(action, version, before, {"state": "open" if is_open else "closed"}, reason)
    if version.status != Status.DEV and is_open != (before["state"] == "open"):
        title = phrase("The breaker of {version} is open") if is_open else phrase("The breaker of {version} is closed")
        raise_version_alert(version, AlertKind.BREAKER, msg(title, version=version), reason)
    current.touch_skill(version.skill)


def _unchanged(seen: VersionEntry) -> QuerySet[Version]:
    """Selects the version, unless its content or its breaker's state has changed since a call or a probe saw it."""
    same_epoch = {"breaker__epoch": seen.breaker.epoch} if seen.breaker.epoch else {"breaker__isnull": True}
    return Version.objects.filter(pk=seen.id, digest=seen.digest, **same_epoch).select_related("skill", "breaker")


def _trip(seen: VersionEntry, reason: str, caller_id: int | None, only_for: list[str]) -> None:
    policy = seen.manifest.execution.breaker
    if _unchanged(seen).exists():
        with change(BREAKER) as current:
            for version in _unchanged(seen):
                due = {"trial_at": _from_now(policy.open_for), "probe_at": _from_now(policy.probe_every)}
                why = joined((reason, scope_in_words(only_for)))
                set_breaker(current, version, True, why, caller_id=caller_id, only_for=only_for, **due)


def _widen(seen: VersionEntry, code: Code, sources: list[str]) -> None:
    """Makes the breaker stop the calls that have whatever the earlier failures share with this one."""
    with change(BREAKER) as current:
        for version in _unchanged(seen):
            only_for = [source for source in version.breaker.only_for if source in sources]
            if only_for != version.breaker.only_for:
                reason = joined(
                    (
                        msg("Another call ended with {code}.", code=code),
                        scope_in_words(only_for) or msg("The breaker now stops all calls."),
                    )
                )
                Breaker.objects.filter(version=version).update(only_for=only_for, reason=reason)
                current.record("breaker.widened", version, {"state": "open"}, {"state": "open"}, reason)
                current.touch_skill(version.skill)


def close_if_unchanged(seen: VersionEntry, reason: str) -> None:
    with change(BREAKER) as current:
        for version in _unchanged(seen):
            set_breaker(current, version, False, reason)


def _take_trial(seen: VersionEntry) -> bool:
    execution, due = seen.manifest.execution, _unchanged(seen).filter(breaker__trial_at__lte=now())
    if not due.exists():
        return False
    with change(BREAKER) as current:
        if version := due.first():
            # If this trial never reports a result, another call may try after this call's timeout has passed.
            seconds = execution.breaker.open_for + execution.longest_attempt_ms / 1000
            _postpone_trial(current, version, seconds)
            current.record("breaker.trial_started", version, {"state": "open"}, {"state": "half_open"})
    return version is not None


def _fail_trial(seen: VersionEntry, code: Code) -> None:
    with change(BREAKER) as current:
        for version in _unchanged(seen):
            _postpone_trial(current, version, seen.manifest.execution.breaker.open_for)
            reason = msg("The trial call ended with {code}.", code=code)
            current.record("breaker.trial_failed", version, {"state": "half_open"}, {"state": "open"}, reason)


def _postpone_trial(current: Change, version: Version, seconds: float) -> None:
    Breaker.objects.filter(version=version).update(trial_at=_from_now(seconds))
    current.touch_skill(version.skill)


def _from_now(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)
