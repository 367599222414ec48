"""Reads the totals and recent calls that a ramp is judged on, and passes them to `decide_step`."""

from datetime import datetime

from skills_app.metrics.gate_totals import RECENT_WINDOW, version_totals
from skills_app.models import Call, CallKind, Ramp, Version
from skills_app.releases.ramp_decision import RampDecision, RampStep, decide_step, next_ratio
from skills_app.stats.buckets import bucket_name, is_covered
from skills_app.stats.totals import Totals

_MAX_CALLS_READ = 1000


def decide_ramp(ramp: Ramp, now: datetime) -> RampDecision:
    version, gate = ramp.version, ramp.skill.rollout.gate
    step = RampStep(
        ratio=version.traffic_ratio,
        next_ratio=next_ratio(ramp.steps, version.traffic_ratio),
        hold_seconds=ramp.hold_seconds,
        seconds_held=max((now - ramp.step_since).total_seconds(), 0),
        totals=version_totals(version, ramp.step_period, routed_only=True),
        baseline=_baseline(ramp, max(gate.min_calls, 1)),
    )
    return decide_step(step, gate, lambda: _may_be_skipped(ramp) and _misses_recent_callers(version, now))


def _baseline(ramp: Ramp, min_calls: int) -> Totals:
    """Returns the older version's totals during this step or, if those have too few calls, during the last week."""
    older = next((version for version in ramp.skill.active_versions() if version != ramp.version), None)
    if older is None:
        return Totals()
    alongside = version_totals(older, ramp.step_period, routed_only=True)
    return alongside if alongside.attempted >= min_calls else version_totals(older, 0, routed_only=True, recent=True)


def _may_be_skipped(ramp: Ramp) -> bool:
    """Returns whether the step may be skipped. The last never may, and the one before it only after a success."""
    version = ramp.version
    if len(later := [step for step in ramp.steps if step > version.traffic_ratio]) != 1:
        return bool(later)
    return version_totals(version, version.status_period).successes > 0


def _misses_recent_callers(version: Version, now: datetime) -> bool:
    """Returns whether the skill has recent callers, all outside the share. With none, the ramp must keep waiting."""
    name = version.skill.name
    columns = ("kind", "pinned", "created_at", "agent_name", "user_id", "context_id")
    callers = {
        bucket_name(*who)
        for kind, pinned, at, *who in Call.objects.filter(skill_name=name).values_list(*columns)[:_MAX_CALLS_READ]
        if kind == CallKind.CALL and not pinned and now - at < RECENT_WINDOW
    }
    return bool(callers) and not any(is_covered(name, version.number, c, version.traffic_ratio) for c in callers)
