"""Moving versions between statuses, rolling back, and the kill switch."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from policies.models import Account, Actor
from policies.roles import RolePermission
from skills_app.alerts.raising import raise_version_alerts
from skills_app.calls.breakers import set_breaker
from skills_app.calls.snapshot.toolsets import read_toolsets
from skills_app.calls.storage.pending_shadows import wait_for_shadows
from skills_app.changes.lookups import find_skill, find_version
from skills_app.changes.refusals import blocked, invalid, stale
from skills_app.changes.transaction import Change, change, is_preview
from skills_app.errors import Code, SkillwardError
from skills_app.infra import clock
from skills_app.messages import joined, listed, msg
from skills_app.metrics.ended_calls import count_calls_ended_so_far
from skills_app.models import AlertKind, Ramp, Skill, Status, Version
from skills_app.registry.readiness import blockers_of
from skills_app.releases.actions.reviews import refuse_if_rejected
from skills_app.releases.actions.transitions import (
    FORCED,
    check_room_for_ramp,
    move,
    move_each,
    set_ratio_by_hand,
    start_ramp,
)
from skills_app.releases.actions.upstream_checks import probe_upstreams
from skills_app.releases.ramp_decision import DEFAULT_HOLD, DEFAULT_STEPS
from skills_app.releases.review_state import GateState, ReviewState, gate_states, reviews_of_each
from skills_app.rights import (
    developed_skills,
    owned_skills,
    require_developer_or_owner,
    require_owner,
    require_owner_or_security,
    require_permission,
)


@dataclass(frozen=True)
class Move:
    status: str
    traffic_ratio: float | None = None
    # The default ramp starts in the same transaction, so the share never overshoots.
    ramp: bool = False
    waive_traffic: bool = False
    force: bool = False
    # The version is restored beneath the active one, and serves the users whom that one does not.
    as_older: bool = False
    close_breaker: bool = False
    reason: str = ""

    def check(self, actor: Actor) -> None:
        """Makes the checks that depend on no version."""
        unforced_permission = RolePermission.RELEASE if self.waive_traffic else RolePermission.READ_CATALOG
        require_permission(actor, RolePermission.FORCE if self.force else unforced_permission)
        if (self.force or self.waive_traffic) and not self.reason.strip():
            problem = msg("Forcing needs a reason.") if self.force else msg("A waiver needs a reason.")
            raise invalid("reason", problem, msg("Say why the usual steps are being skipped."))
        has_share = self.traffic_ratio is not None
        options = {"waive_traffic": self.waive_traffic, "as_older": self.as_older, "traffic_ratio": has_share}
        if self.status != Status.ACTIVE and (field := next(filter(options.get, options), None)):
            problem = msg("{field} applies only to becoming active.", field=field)
            raise invalid(field, problem, msg("Leave it out, or set the status to active."))


def set_status(*, actor: Actor, name: str, number: str, **options: Any) -> Version:
    """Moves a version. `options` has the fields of Move."""
    (wanted := Move(**options)).check(actor)
    if not wanted.force:
        prepare_checks(actor, [find_version(name, number)], wanted.status)
    with change(actor) as current:
        version = find_version(name, number)
        if refusal := set_statuses(current, [version], wanted).get(version):
            raise refusal
    return version


def set_statuses(current: Change, versions: list[Version], wanted: Move) -> dict[Version, SkillwardError]:
    """Moves versions of different skills, and returns why each of the others was refused. Call `wanted.check` first."""
    facts, refused, accepted = _VersionFacts(current.actor, versions, wanted.status), {}, []
    for version in versions:
        try:
            _check(version, wanted, facts)
        except SkillwardError as error:
            refused[version] = error
            continue
        if version.status != wanted.status:
            accepted.append(version)
        elif wanted.traffic_ratio is not None:
            set_ratio_by_hand(current, version, wanted.traffic_ratio, wanted.reason)
    if accepted:
        _write(current, accepted, wanted, facts)
    return refused


class _VersionFacts:
    """What the checks need to know. Each kind of fact is read for all the versions at once, when it is first needed."""

    def __init__(self, actor: Actor, versions: list[Version], status: str) -> None:
        self.actor, self._versions, self._status = actor, versions, status
        self._skills = [version.skill for version in versions]

    @cached_property
    def reviews(self) -> dict[Version, ReviewState]:
        return reviews_of_each(self._versions)

    @cached_property
    def gates(self) -> dict[Version, GateState]:
        return gate_states([version for version in self._versions if version.status == Status.STAGING], clock.now())

    @cached_property
    def in_status(self) -> defaultdict[int, list[Version]]:
        """Returns, by skill id, the versions that have the wanted status already, the most recently activated first."""
        found, skills = defaultdict(list), {skill.pk: skill for skill in self._skills}
        # The status is not in the query, because SQLite would then read the index of all the versions that have it.
        statuses = Version.objects.filter(skill__in=skills).values_list("pk", "status")
        others = Version.objects.filter(pk__in=[pk for pk, status in statuses if status == self._status])
        for other in others.defer("findings").order_by("-activation"):
            other.skill = skills[other.skill_id]
            found[other.skill_id].append(other)
        return found

    @cached_property
    def _permitted(self) -> set[int]:
        if not isinstance(self.actor, Account) or self.actor.is_admin:
            return {skill.pk for skill in self._skills}
        developed = developed_skills(self.actor, self._skills) if self._status == Status.STAGING else set()
        return owned_skills(self.actor, self._skills) | developed

    def require_right(self, version: Version) -> None:
        if version.skill_id not in self._permitted:
            required = {Status.INACTIVE: require_owner_or_security, Status.STAGING: require_developer_or_owner}
            required.get(Status(self._status), require_owner)(self.actor, version.skill)


def _check(version: Version, wanted: Move, facts: _VersionFacts) -> None:
    """Raises if the move is refused. Otherwise it gives the version its new share, which is saved with the move."""
    facts.require_right(version)
    if version.status == wanted.status:
        if not wanted.force:
            raise stale(msg("{version} is already {status}.", version=version, status=msg(wanted.status)))
        return
    if not wanted.force:
        _check_transition(version, wanted, facts)
    if wanted.as_older and not may_return_as_older(version):
        problem = msg("Only a version that was active can return as the older one, and only beside one active version.")
        raise invalid("as_older", problem, msg("Make it the newer active version instead."))
    if wanted.status == Status.ACTIVE:
        has_everyone = wanted.as_older or not (facts.in_status[version.skill_id] or wanted.ramp)
        version.traffic_ratio = float(has_everyone) if wanted.traffic_ratio is None else wanted.traffic_ratio
        if wanted.ramp:
            check_room_for_ramp(version, DEFAULT_STEPS)


def _write(current: Change, versions: list[Version], wanted: Move, facts: _VersionFacts) -> None:
    status, reason = wanted.status, wanted.reason
    if wanted.waive_traffic and not wanted.force:
        gates = ((version, facts.gates.get(version)) for version in versions)
        waived = [(version, None, {"waived": gate.shortfalls}) for version, gate in gates if gate and gate.shortfalls]
        current.record_each("gate.waived", waived, reason)
    for version in versions:
        if status in (Status.STAGING, Status.ACTIVE):
            _retire_displaced(current, version, status, facts.in_status[version.skill_id])
    action = FORCED if wanted.force else "version.moved"
    move_each(current, versions, status, reason, action, as_older=wanted.as_older)
    for version in versions:
        if wanted.close_breaker and version.health == "degraded":
            set_breaker(current, version, False, reason)
        if wanted.ramp and status == Status.ACTIVE:
            start_ramp(current, version, DEFAULT_STEPS, DEFAULT_HOLD, reason)
    if wanted.force:
        words = {"name": current.actor.name, "status": msg(status)}
        titles = {each: msg("{name} forced {version} to {status}", version=each, **words) for each in versions}
        raise_version_alerts(AlertKind.FORCED, titles, joined((reason, *_joins_without_review(versions, facts))))
    elif status == Status.STAGING:
        waiting = (version for version in versions if not facts.reviews[version].owner)
        titles = {version: msg("{version} waits for an owner's review", version=version) for version in waiting}
        raise_version_alerts(AlertKind.REVIEW, titles)


def _joins_without_review(versions: list[Version], facts: _VersionFacts) -> Iterator[str]:
    """Names the granted toolsets that forced versions are in, since security has seen no diff that says so."""
    unreviewed = [version for version in versions if not facts.reviews[version].security]
    for toolset in read_toolsets().values():
        if toolset.holders and any(toolset.has(version.manifest, is_released=True) for version in unreviewed):
            names = listed(sorted(toolset.holders.values()))
            yield msg(
                "It joins the toolset {toolset}, and so can be called by {names}.", toolset=toolset.name, names=names
            )


def may_return_as_older(version: Version) -> bool:
    was_active = version.activation is not None and version.status in (Status.DEPRECATED, Status.INACTIVE)
    return was_active and len(version.skill.active_versions()) == 1


def prepare_checks(actor: Actor, versions: list[Version], status: str) -> None:
    """Does the slow part of the checks before the transaction, whose lock makes every other action wait."""
    facts, permitted = _VersionFacts(actor, versions, status), []
    for version in versions:
        with contextlib.suppress(SkillwardError):  # The move itself refuses it.
            facts.require_right(version)
            permitted.append(version)
    if status == Status.STAGING:
        probe_upstreams(actor, [version for version in permitted if version.status == Status.DEV])
    elif status == Status.ACTIVE and (staged := [version for version in permitted if version.status == Status.STAGING]):
        _wait_until_counted(staged)


def _wait_until_counted(versions: list[Version]) -> None:
    """Otherwise a gate would pass a version whose latest calls or shadows have failed, but are not counted yet."""
    shadowed = [version.pk for version in versions if version.skill.rollout.gate.max_differing is not None]
    if shadowed and not wait_for_shadows(shadowed):
        cause = msg("The shadows of the latest calls are still running, so the gate cannot be judged yet.")
        fix = msg("Try again in a few seconds. If its shadows are always slow, stop the shadow traffic first.")
    elif not count_calls_ended_so_far():
        cause = msg("The latest calls are still being counted, so the gate cannot be judged yet.")
        fix = msg("Try again in a few seconds.")
    else:
        return
    raise SkillwardError(Code.UNAVAILABLE, cause, fix, retryable=True, retry_after=2)


def _check_transition(version: Version, wanted: Move, facts: _VersionFacts) -> None:
    old, status = version.status, wanted.status
    if (old, status) == (Status.DEV, Status.STAGING):
        _check_staging(version, facts.reviews[version])
    elif (old, status) == (Status.STAGING, Status.ACTIVE):
        _check_activation(version, facts.reviews[version], facts.gates[version], wanted.waive_traffic)
    elif status == Status.ACTIVE and old != Status.DEV and version.activation is not None:
        refuse_if_rejected(facts.reviews[version])
    elif (old, status) != (Status.ACTIVE, Status.DEPRECATED) and (status != Status.INACTIVE or old == Status.DEV):
        raise blocked(
            msg("{version} cannot go from {old} to {new}.", version=version, old=msg(old), new=msg(status)),
            msg("A version goes from dev to staging to active. One that has left dev never goes back."),
        )


def _check_staging(version: Version, reviews: ReviewState) -> None:
    blockers = blockers_of(version)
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


def _check_activation(version: Version, reviews: ReviewState, state: GateState, is_waived: bool) -> None:
    refuse_if_rejected(reviews)
    wait_or_waive = msg("Wait for it, or have an owner waive the hold and the count, with a reason.")
    unmet = (
        ("no_approval", [] if reviews.owner else [msg("No owner has approved it.")], msg("An owner must review it.")),
        ("gate_failed", state.failures, msg("That cannot be waived: correct the version, or change the gate.")),
        ("gate_not_met", [] if is_waived else state.shortfalls, wait_or_waive),
    )
    if reasons := [{"code": code, "message": text, "fix": fix} for code, texts, fix in unmet for text in texts]:
        cause, fix = joined(reason["message"] for reason in reasons), reasons[0]["fix"]
        raise blocked(msg("{version} cannot become active. {cause}", version=version, cause=cause), fix, reasons)


def _displaced_by(status: str, others: list[Version]) -> Version | None:
    """Returns the version that must give way, as a skill has at most one staging version and two active ones."""
    if status == Status.STAGING:
        return next(iter(others), None)
    if len(others) == 2:
        newer, older = others
        return older if newer.traffic_ratio == 1 else newer
    return None


def _retire_displaced(current: Change, version: Version, status: str, others: list[Version]) -> None:
    if other := _displaced_by(status, others):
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
