"""The writes that change a version's status, share or ramp. The calling action checks rights and readiness first."""

from collections.abc import Sequence
from typing import Any

from skills_app.changes.refusals import blocked
from skills_app.changes.transaction import Change
from skills_app.formats.durations import parse_duration
from skills_app.infra import clock
from skills_app.infra.rows import update_rows
from skills_app.messages import msg
from skills_app.models import Ramp, Skill, Status, Version
from skills_app.registry.actions.inheritance import refresh_callers
from skills_app.registry.fallbacks import fallback_footprint
from skills_app.stats.gates import as_percent

FORCED = "version.forced"
# The columns that differ between versions that move together.
_OWN_COLUMNS = ("id", "activation", "traffic_ratio", "reviewed_footprint")


def _facts(version: Version) -> dict[str, Any]:
    ratio = {"traffic_ratio": version.traffic_ratio} if version.status == Status.ACTIVE else {}
    return {"status": str(version.status), **ratio}


def move(current: Change, version: Version, status: str, reason: str, action: str) -> None:
    move_each(current, [version], status, reason, action)


def move_each(
    current: Change, versions: list[Version], status: str, reason: str, action: str, *, as_older: bool = False
) -> None:
    """Changes the status of versions of different skills, and saves the share that each has been given.

    A version that becomes active is the newer one, unless `as_older` is set.
    """
    skills, becomes_newer = [version.skill for version in versions], status == Status.ACTIVE and not as_older
    ramped = dict(Ramp.objects.filter(skill__in=skills).values_list("skill", "version"))
    moved: dict[str, Any] = {"status": status, "status_since": clock.now(), "left_dev": True}
    moved |= {"status_by": current.actor.name, "status_reason": reason, "status_period": current.begin_period(*skills)}
    moved |= {"forced_reason": reason} if action == FORCED else {}
    rows, events = [], []
    for version in versions:
        before = _facts(version)
        if as_older:
            version.activation = min(version.activation or 0, (version.skill.active_versions()[0].activation or 0) - 1)
        if version.skill_id in ramped and (becomes_newer or ramped[version.skill_id] == version.pk):
            stop_ramp(current, version.skill, msg("{version} became {status}.", version=version, status=msg(status)))
        for name, value in moved.items():
            setattr(version, name, value)
        if becomes_newer:
            version.activation = current.revision
        version.reviewed_footprint = version.reviewed_footprint or fallback_footprint(version)
        rows.append({name: getattr(version, name) for name in _OWN_COLUMNS})
        events.append((version, before, _facts(version)))
    Version.objects.filter(pk__in=[version.pk for version in versions]).update(**moved)
    update_rows(Version, rows)
    refresh_callers(current, *skills)
    current.record_each(action, events, reason)


def set_ratio(current: Change, version: Version, ratio: float, reason: str) -> None:
    if ratio != version.traffic_ratio:
        before = _facts(version)
        version.traffic_ratio = ratio
        version.save(update_fields=["traffic_ratio"])
        current.record("version.ratio_set", version, before, _facts(version), reason)
        current.begin_period(version.skill)
        refresh_callers(current, version.skill)


def set_ratio_by_hand(current: Change, version: Version, ratio: float, reason: str) -> None:
    if Ramp.objects.filter(version=version).exists():
        stop_ramp(current, version.skill, msg("Its share was set by hand."))
    set_ratio(current, version, ratio, reason)


def check_room_for_ramp(version: Version, steps: Sequence[float]) -> None:
    if version.traffic_ratio >= steps[-1]:
        raise blocked(
            msg("{version} already has {ratio} of users.", version=version, ratio=as_percent(version.traffic_ratio)),
            msg("A ramp raises the newer active version's share. Activate the new version first, or lower this one."),
        )


def start_ramp(current: Change, version: Version, steps: Sequence[float], hold: str, reason: str) -> None:
    """Starts a ramp. If the version already has a share, the ramp begins there, so that no user loses the version."""
    check_room_for_ramp(version, steps)
    stop_ramp(current, version.skill, msg("Another ramp replaced it."))
    ramp = Ramp(skill=version.skill, version=version, steps=list(steps), hold_seconds=parse_duration(hold))
    current.record("ramp.started", version, after={"steps": ramp.steps, "hold": hold}, reason=reason)
    begin_step(current, ramp, version.traffic_ratio or steps[0], reason)


def begin_step(current: Change, ramp: Ramp, ratio: float, reason: str) -> None:
    set_ratio(current, ramp.version, ratio, reason)
    ramp.step_since, ramp.step_period, ramp.asks_owner = clock.now(), current.begin_period(ramp.skill), False
    ramp.save()


def stop_ramp(current: Change, skill: Skill, reason: str, action: str = "ramp.stopped") -> None:
    if ramp := Ramp.objects.filter(skill=skill).first():
        before = {"steps": ramp.steps, "hold": ramp.hold}
        current.record(action, ramp.version, before, reason=reason)
        ramp.delete()
