"""Moving versions between statuses, rolling back, and the kill switch."""

from policies.models import Actor
from policies.roles import RolePermission
from skills_app.alerts.raising import raise_version_alert
from skills_app.calls.breakers import set_breaker
from skills_app.changes.lookups import find_skill, find_version
from skills_app.changes.refusals import blocked, invalid, stale
from skills_app.changes.transaction import Change, change, is_preview
from skills_app.infra import clock
from skills_app.messages import joined, msg
from skills_app.metrics.ended_calls import process_ended_calls
from skills_app.models import AlertKind, Ramp, Skill, Status, Version
from skills_app.registry.readiness import blockers_of
from skills_app.releases.actions.reviews import refuse_if_rejected
from skills_app.releases.actions.transitions import move, set_ratio_by_hand, start_ramp
from skills_app.releases.actions.upstream_checks import probe_upstream
from skills_app.releases.ramp_decision import DEFAULT_HOLD, DEFAULT_STEPS
from skills_app.releases.review_state import gate_state, reviews_of
from skills_app.rights import require_developer_or_owner, require_owner, require_owner_or_security, require_permission


def set_status(
    *,
    actor: Actor,
    name: str,
    number: str,
    status: str,
    traffic_ratio: float | None = None,
    ramp: bool = False,
    waive_traffic: bool = False,
    force: bool = False,
    as_older: bool = False,
    close_breaker: bool = False,
    reason: str = "",
) -> Version:
    """Moves a version. With `ramp`, the default ramp starts in the same transaction, so the share never overshoots.

    With `as_older`, a version is restored beneath the active one, and serves the users whom that one does not.
    """
    unforced_permission = RolePermission.RELEASE if waive_traffic else RolePermission.READ_CATALOG
    require_permission(actor, RolePermission.FORCE if force else unforced_permission)
    if (force or waive_traffic) and not reason.strip():
        problem = msg("Forcing needs a reason.") if force else msg("A waiver needs a reason.")
        raise invalid("reason", problem, msg("Say why the usual steps are being skipped."))
    options = {"waive_traffic": waive_traffic, "as_older": as_older, "traffic_ratio": traffic_ratio is not None}
    if status != Status.ACTIVE and (field := next(filter(options.get, options), None)):
        problem = msg("{field} applies only to becoming active.", field=field)
        raise invalid(field, problem, msg("Leave it out, or set the status to active."))
    if not force:
        _prepare_checks(actor, find_version(name, number), status)
    with change(actor) as current:
        version = find_version(name, number)
        _require_right(actor, version, status)
        if version.status == status and not force:
            raise stale(msg("{version} is already {status}.", version=version, status=msg(status)))
        if version.status == status:
            if traffic_ratio is not None:
                set_ratio_by_hand(current, version, traffic_ratio, reason)
            return version
        if force:
            version.forced_reason = reason
        else:
            _check_transition(current, version, status, reason if waive_traffic else None)
        if as_older and not may_return_as_older(version):
            problem = msg(
                "Only a version that was active can return as the older one, and only beside one active version."
            )
            raise invalid("as_older", problem, msg("Make it the newer active version instead."))
        _retire_displaced(current, version, status)
        if status == Status.ACTIVE:
            alone = not version.skill.active_versions()
            version.traffic_ratio = float(as_older or (alone and not ramp)) if traffic_ratio is None else traffic_ratio
        move(current, version, status, reason, "version.forced" if force else "version.moved", as_older=as_older)
        if close_breaker and version.health == "degraded":
            set_breaker(current, version, False, reason)
        if force:
            title = msg("{name} forced {version} to {status}", name=actor.name, version=version, status=msg(status))
            raise_version_alert(version, AlertKind.FORCED, title, reason)
        elif status == Status.STAGING and not reviews_of(version).owner:
            title = msg("{version} waits for an owner's review", version=version)
            raise_version_alert(version, AlertKind.REVIEW, title)
        if ramp and status == Status.ACTIVE:
            start_ramp(current, version, DEFAULT_STEPS, DEFAULT_HOLD, reason)
    return version


def may_return_as_older(version: Version) -> bool:
    was_active = version.activation is not None and version.status in (Status.DEPRECATED, Status.INACTIVE)
    return was_active and len(version.skill.active_versions()) == 1


def _require_right(actor: Actor, version: Version, status: str) -> None:
    required = {Status.INACTIVE: require_owner_or_security, Status.STAGING: require_developer_or_owner}
    required.get(Status(status), require_owner)(actor, version.skill)


def _prepare_checks(actor: Actor, version: Version, status: str) -> None:
    """Does the slow part of the checks before the transaction, whose lock makes every other action wait."""
    _require_right(actor, version, status)
    if (version.status, status) == (Status.DEV, Status.STAGING):
        probe_upstream(actor, version)
    elif (version.status, status) == (Status.STAGING, Status.ACTIVE):
        process_ended_calls()


def _check_transition(current: Change, version: Version, status: str, waiver: str | None) -> None:
    old = version.status
    if (old, status) == (Status.DEV, Status.STAGING):
        _check_staging(version)
    elif (old, status) == (Status.STAGING, Status.ACTIVE):
        _check_activation(current, version, waiver)
    elif status == Status.ACTIVE and old != Status.DEV and version.activation is not None:
        refuse_if_rejected(reviews_of(version))
    elif (old, status) != (Status.ACTIVE, Status.DEPRECATED) and (status != Status.INACTIVE or old == Status.DEV):
        raise blocked(
            msg("{version} cannot go from {old} to {new}.", version=version, old=msg(old), new=msg(status)),
            msg("A version goes from dev to staging to active. One that has left dev never goes back."),
        )


def _check_staging(version: Version) -> None:
    reviews, blockers = reviews_of(version), blockers_of(version)
    refuse_if_rejected(reviews)
    # The real move probes the upstream again, and a preview does not, so it cannot know what the probe will find.
    blockers = [each for each in blockers if each.code != "unreachable"] if is_preview() else blockers
    reasons = [finding.as_dict() for finding in blockers]
    if not reviews.security:
        fix = msg("Ask for review on its page in the admin.")
        reasons.insert(0, {"code": "no_approval", "message": msg("Security has not approved it."), "fix": fix})
    elif not blockers and version.manifest.execution.is_probed and version.probed_at is None and not is_preview():
        raise stale(msg("{version} changed while its upstream was being checked.", version=version))
    if reasons:
        cause, fix = joined(reason["message"] for reason in reasons[:5]), reasons[0]["fix"]
        raise blocked(msg("{version} cannot enter staging. {cause}", version=version, cause=cause), fix, reasons)


def _check_activation(current: Change, version: Version, waiver: str | None) -> None:
    reviews, state = reviews_of(version), gate_state(version, clock.now())
    refuse_if_rejected(reviews)
    wait_or_waive = msg("Wait for it, or have an owner waive the hold and the count, with a reason.")
    unmet = (
        ("no_approval", [] if reviews.owner else [msg("No owner has approved it.")], msg("An owner must review it.")),
        ("gate_failed", state.failures, msg("That cannot be waived: correct the version, or change the gate.")),
        ("gate_not_met", [] if waiver else state.shortfalls, wait_or_waive),
    )
    if reasons := [{"code": code, "message": text, "fix": fix} for code, texts, fix in unmet for text in texts]:
        cause, fix = joined(reason["message"] for reason in reasons), reasons[0]["fix"]
        raise blocked(msg("{version} cannot become active. {cause}", version=version, cause=cause), fix, reasons)
    if waiver and state.shortfalls:
        current.record("gate.waived", version, after={"waived": state.shortfalls}, reason=waiver)


def _displaced_by(version: Version, status: str) -> Version | None:
    """Returns the version that must give way, as a skill has at most one staging version and two active ones."""
    if status == Status.STAGING:
        return version.skill.staging_version()
    if status == Status.ACTIVE and len(active := version.skill.active_versions()) == 2:
        newer, older = active
        return older if newer.traffic_ratio == 1 else newer
    return None


def _retire_displaced(current: Change, version: Version, status: str) -> None:
    if other := _displaced_by(version, status):
        other_status = Status.INACTIVE if status == Status.STAGING else Status.DEPRECATED
        move(current, other, other_status, msg("Replaced by {number}.", number=version.number), "version.replaced")


def roll_back(*, actor: Actor, name: str, number: str, reason: str = "") -> Version:
    require_permission(actor, RolePermission.RELEASE)
    with change(actor) as current:
        skill = find_skill(name)
        require_owner(actor, skill)
        newer = next(iter(skill.active_versions()), None)
        if newer is None or newer.number != number:
            raise stale(msg("{number} is not the newer active version of {name}.", number=number, name=name))
        move(current, newer, Status.INACTIVE, reason, "version.rolled_back")
    return newer


def set_enabled(*, actor: Actor, name: str, enabled: bool, reason: str = "") -> Skill:
    require_permission(actor, RolePermission.READ_CATALOG)
    with change(actor) as current:
        skill = find_skill(name)
        require_owner_or_security(actor, skill)
        if skill.enabled != enabled:
            if enabled:
                _resume_ramp(skill)
            else:
                skill.switched_off_at, skill.switched_off_by = clock.now(), actor.name
                skill.switched_off_reason = reason
            skill.enabled = enabled
            skill.save()
            action = "skill.enabled" if enabled else "skill.killed"
            current.record(action, skill, {"enabled": not enabled}, {"enabled": enabled}, reason)
            current.touch_skill(skill)
    return skill


def _resume_ramp(skill: Skill) -> None:
    """Leaves the time for which the skill was switched off out of the hold, since no call was judged then."""
    now = clock.now()
    for ramp in Ramp.objects.filter(skill=skill):
        ramp.step_since += now - max(skill.switched_off_at or now, ramp.step_since)
        ramp.save()
