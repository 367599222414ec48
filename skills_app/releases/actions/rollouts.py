"""Actions by which an owner sets a skill's shares, testers, shadows, gate and ramp, and a version's overrides."""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise
from typing import Any, NamedTuple

from policies.models import Account, Actor
from policies.roles import RolePermission
from skills_app.changes.lookups import find_skill, find_version
from skills_app.changes.refusals import blocked, invalid, stale
from skills_app.changes.transaction import Change, change
from skills_app.formats.tolerances import MAX_TOLERATED_PATHS, WRITE_A_PATH, Tolerance, tolerance_problem
from skills_app.infra.rows import update_rows
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg, shorten
from skills_app.models import Rollout, ShadowSample, ShadowTotals, Skill, Status, Version
from skills_app.releases.actions.transitions import set_ratio_by_hand, start_ramp, stop_ramp
from skills_app.releases.ramp_decision import DEFAULT_HOLD, DEFAULT_STEPS
from skills_app.releases.shadow_report import shadow_report
from skills_app.rights import require_owner, require_permission
from skills_app.stats.gates import as_percent, gate_fields

_SETTING_COLUMNS = (
    *("skill_id", "staging_ratio", "tester_users", "tester_agents", "pause_on_drift"),
    *("shadow_ratio", "shadow_ignore", "shadow_unordered", "own_gate"),
)


class SettingChange(NamedTuple):
    """What an audit event will record."""

    action: str
    before: dict[str, Any]
    after: dict[str, Any]


def update_rollout(*, actor: Actor, name: str, reason: str = "", **given: Any) -> Skill:
    """Sets whichever of traffic_ratio, staging_ratio, testers, shadow, gate, pause_on_drift and ramp are given.

    `version` and `expected_ratio` say what the person saw. If either has changed since, nothing is set.
    """
    require_permission(actor, RolePermission.RELEASE)
    with change(actor) as current:
        skill = find_skill(name)
        require_owner(actor, skill)
        _check_unchanged(skill, given.get("version"), given.get("expected_ratio"))
        _check_tester_agents(skill.rollout, given.get("testers", {}).get("agents", ()))
        given |= {"shadow": {"ratio": 0}} if given.get("shadow", {}) is None else {}
        store_settings(current, {skill.rollout: changed_settings(skill.rollout, given)}, reason)
        if given.get("shadow", {}).get("restart") and (staging := skill.staging_version()):
            _restart_shadows(current, staging, reason)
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


def _check_tester_agents(rollout: Rollout, names: Collection[str]) -> None:
    """A tester that came with a catalog from another installation may have no account here, and may stay."""
    known = {*Account.objects.filter(name__in=names).values_list("name", flat=True), *rollout.tester_agents}
    if unknown := [name for name in names if name not in known]:
        problem = msg("There is no account named {name!r}.", name=shorten(unknown[0], 150))
        raise invalid("testers/agents", problem, msg("Check the name, or list the person under users."))


def changed_settings(rollout: Rollout, given: dict[str, Any], *, replaces_gate: bool = False) -> list[SettingChange]:
    """Sets the given settings on the instance, for `store_settings` to save."""
    needs_shadows = (given.get("shadow") or {}).get("ratio") or given.get("gate", {}).get("max_differing") is not None
    if needs_shadows and rollout.skill.kind == SkillKind.PACKAGE:
        raise invalid("shadow", msg("A package has no shadow traffic."), msg("Read the diff of its files instead."))
    changes = [
        _set_audience(rollout, given),
        _set_shadow(rollout, given.get("shadow", {})),
        _set_gate(rollout, given.get("gate", {}), replaces_gate),
        _set_pause(rollout, given.get("pause_on_drift")),
    ]
    return [each for each in changes if each.before != each.after]


def store_settings(current: Change, changes: dict[Rollout, list[SettingChange]], reason: str) -> None:
    update_rows(Rollout, [{name: getattr(rollout, name) for name in _SETTING_COLUMNS} for rollout in changes])
    by_action = defaultdict(list)
    for rollout, own in changes.items():
        for action, before, after in own:
            by_action[action].append((rollout.skill, before, after))
    for action, events in by_action.items():
        current.record_each(action, events, reason)
    if changed := [rollout.skill for rollout, own in changes.items() if own]:
        current.touch_skill(*changed)


def _audience(rollout: Rollout) -> dict[str, Any]:
    return {"staging_ratio": rollout.staging_ratio, **rollout.testers}


def _set_audience(rollout: Rollout, given: dict[str, Any]) -> SettingChange:
    before, testers = _audience(rollout), given.get("testers", {})
    rollout.staging_ratio = given.get("staging_ratio", rollout.staging_ratio)
    rollout.tester_users = list(dict.fromkeys(testers.get("users", rollout.tester_users)))
    rollout.tester_agents = list(dict.fromkeys(testers.get("agents", rollout.tester_agents)))
    return SettingChange("rollout.testers_set", before, _audience(rollout))


def _set_shadow(rollout: Rollout, given: dict[str, Any]) -> SettingChange:
    before = rollout.shadow
    rollout.shadow_ratio = given.get("ratio", rollout.shadow_ratio)
    rollout.shadow_ignore, rollout.shadow_unordered = (
        _checked_paths(key, given[key]) if key in given else before[key] for key in Tolerance._fields
    )
    ignores_more = any(set(rollout.shadow[key]) - set(before[key]) for key in Tolerance._fields)
    action = "shadow.path_ignored" if ignores_more and rollout.shadow_ratio == before["ratio"] else "shadow.set"
    return SettingChange(action, before, rollout.shadow)


def _set_pause(rollout: Rollout, pause: bool | None) -> SettingChange:
    before = rollout.pause_on_drift
    rollout.pause_on_drift = before if pause is None else pause
    return SettingChange("rollout.drift_set", {"pause_on_drift": before}, {"pause_on_drift": rollout.pause_on_drift})


def _restart_shadows(current: Change, staging: Version, reason: str) -> None:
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


def _set_gate(rollout: Rollout, given: dict[str, Any], replaces: bool) -> SettingChange:
    before, limits = rollout.gate, gate_fields(given)
    rollout.own_gate = limits if replaces else rollout.own_gate | limits
    action = "gate.loosened" if rollout.gate.is_looser_than(before) else "gate.tightened"
    return SettingChange(action, before.as_dict(), rollout.gate.as_dict())


def overridable_settings(version: Version) -> tuple[str, ...]:
    per_attempt = () if version.manifest.steps else ("timeout_ms", "max_retries", "backoff_factor")
    return (*per_attempt, "max_concurrency")


def set_overrides(*, actor: Actor, name: str, number: str, reason: str = "", **given: float | None) -> Version:
    """Overrides settings of the manifest's execution. A value of None removes that override."""
    require_permission(actor, RolePermission.RELEASE)
    with change(actor) as current:
        version = find_version(name, number)
        require_owner(actor, version.skill)
        overrides = {key: value for key, value in (version.overrides | given).items() if value is not None}
        # A dev version has only those that came with it in a catalog, which an owner may remove.
        if version.status == Status.DEV and any(value is not None for value in given.values()):
            cause = msg("{version} is in dev.", version=version)
            raise blocked(cause, msg("Change its manifest, and register it again."))
        replace_overrides(current, version, overrides, reason)
    return version


def replace_overrides(current: Change, version: Version, overrides: dict[str, float], reason: str) -> None:
    require_permission(current.actor, RolePermission.RELEASE)
    require_owner(current.actor, version.skill)
    if overrides and version.manifest.is_package:
        raise invalid(next(iter(overrides)), msg("A package has no settings to override."), msg("Leave it out."))
    for key in overrides.keys() - version.overrides.keys() - {*overridable_settings(version)}:
        problem = msg("{key} has no effect on a workflow: each step has its own.", key=key)
        raise invalid(key, problem, msg("Override it on the step's skill."))
    if overrides != (before := version.overrides):
        version.overrides = overrides
        version.save(update_fields=["overrides"])
        current.record("version.overridden", version, before, overrides, reason)
        current.touch_skill(version.skill)
