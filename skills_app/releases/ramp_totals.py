"""Gathers what a ramp is judged on."""

from datetime import datetime

from skills_app.metrics.gate_totals import RECENT, totals_of
from skills_app.models import Call, CallKind, Ramp, Version
from skills_app.releases.ramp_decision import RampDecision, RampStep, decide_step, next_ratio
from skills_app.stats.buckets import bucket_name, is_covered
from skills_app.stats.totals import Totals

_CALLS_LOOKED_AT = 1000


def decide_ramp(ramp: Ramp, now: datetime) -> RampDecision:
    version, gate = ramp.version, ramp.skill.rollout.gate
    step = RampStep(
        ratio=version.traffic_ratio,
        next_ratio=next_ratio(ramp.steps, version.traffic_ratio),
        hold_seconds=ramp.hold_seconds,
        seconds_held=max((now - ramp.step_since).total_seconds(), 0),
        totals=totals_of(version, ramp.step_period, routed_only=True),
        baseline=_baseline(ramp, max(gate.min_calls, 1)),
    )
    return decide_step(step, gate, lambda: _may_be_skipped(ramp) and _misses_recent_callers(version, now))


def _baseline(ramp: Ramp, fewest: int) -> Totals:
    """The older version over the same time or, where the step leaves it too few calls, over the last week."""
    older = next((version for version in ramp.skill.active_versions() if version != ramp.version), None)
    if older is None:
        return Totals()
    alongside = totals_of(older, ramp.step_period, routed_only=True)
    return alongside if alongside.attempted >= fewest else totals_of(older, 0, routed_only=True, recent=True)


def _may_be_skipped(ramp: Ramp) -> bool:
    """False for the last step, and for the one before it until the version has had a success."""
    version = ramp.version
    if len(later := [step for step in ramp.steps if step > version.traffic_ratio]) != 1:
        return bool(later)
    return totals_of(version, version.status_period).successes > 0


def _misses_recent_callers(version: Version, now: datetime) -> bool:
    """False when nobody has called lately: silence is no reason to move on."""
    name = version.skill.name
    columns = ("kind", "pinned", "created_at", "agent_name", "user_id", "context_id")
    callers = {
        bucket_name(*who)
        for kind, pinned, at, *who in Call.objects.filter(skill_name=name).values_list(*columns)[:_CALLS_LOOKED_AT]
        if kind == CallKind.CALL and not pinned and now - at < RECENT
    }
    return bool(callers) and not any(is_covered(name, version.number, c, version.traffic_ratio) for c in callers)
