"""Actions by which an owner sets a skill's shares, testers, shadows, gate and ramp, and a version's overrides."""

from itertools import pairwise
from typing import Any

from policies.models import Account, Actor
from policies.roles import RolePermission
from skills_app.changes.lookups import find_skill, find_version
from skills_app.changes.refusals import blocked, invalid, stale
from skills_app.changes.transaction import Change, change
from skills_app.formats.durations import parse_duration
from skills_app.formats.tolerances import MAX_TOLERATED_PATHS, WRITE_A_PATH, Tolerance, tolerance_problem
from skills_app.messages import msg, shorten
from skills_app.models import Rollout, ShadowSample, ShadowTotals, Skill, Status, Version
from skills_app.releases.actions.transitions import set_ratio_by_hand, start_ramp, stop_ramp
from skills_app.releases.ramp_decision import DEFAULT_HOLD, DEFAULT_STEPS
from skills_app.releases.shadow_report import shadow_report
from skills_app.rights import require_owner, require_permission
from skills_app.stats.gates import as_percent


def update_rollout(*, actor: Actor, name: str, reason: str = "", **given: Any) -> Skill:
    """Sets whichever of traffic_ratio, staging_ratio, testers, shadow, gate, pause_on_drift and ramp are given.

    `version` and `expected_ratio` say what the person saw. If either has changed since, nothing is set.
    """
    require_permission(actor, RolePermission.RELEASE)
    with change(actor) as current:
        skill = find_skill(name)
        require_owner(actor, skill)
        _check_unchanged(skill, given.get("version"), given.get("expected_ratio"))
        _set_audience(current, skill.rollout, given, reason)
        if "shadow" in given:
            _set_shadow(current, skill.rollout, {"ratio": 0} if given["shadow"] is None else given["shadow"], reason)
        _set_gate(current, skill.rollout, given.get("gate", {}), reason)
        if (pause := given.get("pause_on_drift")) not in (None, skill.rollout.pause_on_drift):
            Rollout.objects.filter(skill=skill).update(pause_on_drift=pause)
            current.record("rollout.drift_set", skill, {"pause_on_drift": not pause}, {"pause_on_drift": pause}, reason)
        if "traffic_ratio" in given:
            set_ratio_by_hand(current, _newer_active_version(skill), given["traffic_ratio"], reason)
        if (ramp := given.get("ramp")) is not None:
            steps = _checked_steps(ramp.get("steps", DEFAULT_STEPS))
            start_ramp(current, _newer_active_version(skill), steps, ramp.get("hold", DEFAULT_HOLD), reason)
        elif "ramp" in given:
            stop_ramp(current, skill, reason)
    return find_skill(name)


def _newer_active_version(skill: Skill) -> Version:
    if active := skill.active_versions():
        return active[0]
    raise blocked(msg("{name} has no active version.", name=skill.name), msg("Activate a version first."))


def _check_unchanged(skill: Skill, number: str | None, ratio: float | None) -> None:
    newer = next(iter(skill.active_versions()), None)
    if number is not None and number != getattr(newer, "number", None):
        raise stale(msg("{number} is no longer the newer active version.", number=number))
    if ratio is not None and newer and ratio != newer.traffic_ratio:
        facts = {"version": newer, "now": as_percent(newer.traffic_ratio), "seen": as_percent(ratio)}
        raise stale(msg("The share of {version} was moved from {seen} to {now} meanwhile.", **facts))


def _checked_steps(steps: list[float]) -> list[float]:
    if not steps or any(earlier >= later for earlier, later in pairwise([0, *steps])) or steps[-1] > 1:
        problem = msg("A ramp's steps must rise, from above 0 to at most 100% of users.")
        raise invalid("ramp/steps", problem, msg("Put them in order, each larger than the last."))
    return steps


def _audience(rollout: Rollout) -> dict[str, Any]:
    return {"staging_ratio": rollout.staging_ratio, **rollout.testers}


def _set_audience(current: Change, rollout: Rollout, given: dict[str, Any], reason: str) -> None:
    before, testers = _audience(rollout), given.get("testers", {})
    rollout.staging_ratio = given.get("staging_ratio", rollout.staging_ratio)
    rollout.tester_users = list(dict.fromkeys(testers.get("users", rollout.tester_users)))
    rollout.tester_agents = list(dict.fromkeys(testers.get("agents", rollout.tester_agents)))
    known = set(Account.objects.filter(name__in=rollout.tester_agents).values_list("name", flat=True))
    if unknown := [name for name in rollout.tester_agents if name not in known]:
        problem = msg("There is no account named {name!r}.", name=shorten(unknown[0], 150))
        raise invalid("testers/agents", problem, msg("Check the name, or list the person under users."))
    if _audience(rollout) != before:
        rollout.save(update_fields=["staging_ratio", "tester_users", "tester_agents"])
        current.record("rollout.testers_set", rollout.skill, before, _audience(rollout), reason)
        current.touch_skill(rollout.skill)


def _set_shadow(current: Change, rollout: Rollout, given: dict[str, Any], reason: str) -> None:
    before = rollout.shadow
    rollout.shadow_ratio = given.get("ratio", rollout.shadow_ratio)
    rollout.shadow_ignore, rollout.shadow_unordered = (
        _checked_paths(key, given.get(key, before[key])) for key in Tolerance._fields
    )
    if rollout.shadow != before:
        rollout.save(update_fields=["shadow_ratio", "shadow_ignore", "shadow_unordered"])
        ignores_more = any(set(rollout.shadow[key]) - set(before[key]) for key in Tolerance._fields)
        action = "shadow.path_ignored" if ignores_more and rollout.shadow_ratio == before["ratio"] else "shadow.set"
        current.record(action, rollout.skill, before, rollout.shadow, reason)
        current.touch_skill(rollout.skill)
    if given.get("restart") and (staging := rollout.skill.staging_version()):
        report = shadow_report(staging)
        forgotten = {name: getattr(report, name) for name in ("same", "differing", "failed", "skipped")}
        for model in (ShadowTotals, ShadowSample):
            model.objects.filter(version=staging).delete()
        current.record("shadow.restarted", staging, forgotten, reason=reason)


def _checked_paths(key: str, paths: list[str]) -> list[str]:
    if len(paths := list(dict.fromkeys(paths))) > MAX_TOLERATED_PATHS:
        problem = msg("There can be at most {limit} paths.", limit=MAX_TOLERATED_PATHS)
        raise invalid(f"shadow/{key}", problem, msg("Name a parent in place of its fields."))
    if cause := next(filter(None, (tolerance_problem(key, path) for path in paths)), None):
        raise invalid(f"shadow/{key}", cause, WRITE_A_PATH)
    return paths


def tolerate_path(*, actor: Actor, name: str, key: str, path: str) -> None:
    """Adds one path to the shadow's `ignore` or `unordered`, whatever else has been added meanwhile."""
    with change(actor):
        update_rollout(actor=actor, name=name, shadow={key: [*find_skill(name).rollout.shadow[key], path]})


def _set_gate(current: Change, rollout: Rollout, given: dict[str, Any], reason: str) -> None:
    if not given:
        return
    before, limits = rollout.gate, dict(given)
    if "hold" in limits:
        limits["hold_seconds"] = parse_duration(limits.pop("hold"))
    rollout.own_gate |= limits
    rollout.save(update_fields=["own_gate"])
    if rollout.gate != before:
        action = "gate.loosened" if rollout.gate.is_looser_than(before) else "gate.tightened"
        current.record(action, rollout.skill, before.as_dict(), rollout.gate.as_dict(), reason)
        current.touch_skill(rollout.skill)


def overridable_settings(version: Version) -> tuple[str, ...]:
    per_attempt = () if version.manifest.steps else ("timeout_ms", "max_retries", "backoff_factor")
    return (*per_attempt, "max_concurrency")


def set_overrides(*, actor: Actor, name: str, number: str, reason: str = "", **given: float | None) -> Version:
    """Overrides settings of the manifest's execution. A value of None removes that override."""
    require_permission(actor, RolePermission.RELEASE)
    with change(actor) as current:
        version = find_version(name, number)
        require_owner(actor, version.skill)
        if version.status == Status.DEV:
            cause = msg("{version} is in dev.", version=version)
            raise blocked(cause, msg("Change its manifest, and register it again."))
        for key in given.keys() - overridable_settings(version):
            if given[key] is not None:
                problem = msg("{key} has no effect on a workflow: each step has its own.", key=key)
                raise invalid(key, problem, msg("Override it on the step's skill."))
        before = version.overrides
        version.overrides = {key: value for key, value in (before | given).items() if value is not None}
        if version.overrides != before:
            version.save(update_fields=["overrides"])
            current.record("version.overridden", version, before, version.overrides, reason)
            current.touch_skill(version.skill)
    return version
