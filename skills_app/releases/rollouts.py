"""Queries for a skill's rollout page: its versions by status, their totals, and which version a user gets."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from policies.models import Account
from skills_app.calls.checks.identity import predicted_audience
from skills_app.calls.checks.routing import ANYONE, outside_toolsets, version_of_user
from skills_app.calls.snapshot.entries import Snapshot, find_caller
from skills_app.messages import joined, msg
from skills_app.metrics.gate_totals import version_totals
from skills_app.models import Ramp, Skill, Status, Version
from skills_app.releases.next_step import next_step
from skills_app.releases.shadow_report import ShadowReport, shadow_report
from skills_app.stats.buckets import BUCKETS, bucket
from skills_app.stats.comparison import Measure, compare
from skills_app.stats.gates import as_percent
from skills_app.stats.shadow_counts import ShadowCounts
from skills_app.stats.totals import Totals


@dataclass(frozen=True)
class VersionColumn:
    version: Version
    # One of "older", "newer", "live" (the only active version) and "staging".
    role: str
    # The part of all users that the version serves, or None for a staging version.
    share: float | None
    totals: Totals


class Release:
    def __init__(self, skill: Skill, now: datetime) -> None:
        self.skill, self.rollout, self._now = skill, skill.rollout, now
        self.versions = list(skill.versions.all())
        self.active = sorted(self._with_status(Status.ACTIVE), key=lambda version: -(version.activation or 0))
        self.newer, self.older = (*self.active, None, None)[:2]
        self.staging = next(iter(self._with_status(Status.STAGING)), None)
        self.drafts = self._with_status(Status.DEV)
        self.retired = sorted(self._with_status(Status.DEPRECATED, Status.INACTIVE), key=lambda v: -v.status_period)
        self.ramp = Ramp.objects.filter(skill=skill).first()

    def _with_status(self, *statuses: Status) -> list[Version]:
        return [version for version in self.versions if version.status in statuses]

    @property
    def focus(self) -> Version:
        """Returns the version whose next step the page shows: one in mid-release, or else the last to change status."""
        if self.newer and (self.ramp or self.newer.traffic_ratio < 1):
            return self.newer
        if self.staging:
            return self.staging
        candidates = [*self.active[:1], *self.drafts, *(v for v in self.retired if v.status == Status.INACTIVE)]
        return max(candidates or self.retired, key=lambda version: version.status_period)

    @property
    def next_step(self) -> str:
        return next_step(self.focus, self._now)

    @cached_property
    def columns(self) -> list[VersionColumn]:
        """Returns a column for each active version, then one for the staging version.

        Active versions count recent routed calls since the newer was activated. Staging counts all, as the gate does.
        """
        columns = []
        if newer := self.newer:
            shares = [(newer, "newer" if self.older else "live", newer.traffic_ratio)]
            if self.older:
                shares.insert(0, (self.older, "older", (1 - newer.traffic_ratio) * self.older.traffic_ratio))
            for version, role, share in shares:
                totals = version_totals(version, newer.status_period, routed_only=True, recent=True)
                columns.append(VersionColumn(version, role, share, totals))
        if self.staging:
            totals = version_totals(self.staging, self.staging.status_period)
            columns.append(VersionColumn(self.staging, "staging", None, totals))
        return columns

    @cached_property
    def shadow(self) -> ShadowReport | None:
        """Returns None if there is no shadow traffic, and none has reached the staging version."""
        report = shadow_report(self.staging) if self.staging else ShadowReport(self.rollout, ShadowCounts())
        return report if self.rollout.shadow_ratio or not report.is_empty else None

    @property
    def shadows_run(self) -> bool:
        return all(each.manifest.execution.read_only for each in (self.newer, self.staging) if each)

    @property
    def comparison(self) -> list[Measure] | None:
        return compare(self.columns[0].totals, self.columns[1].totals) if self.older else None


def explain_route(snapshot: Snapshot, skill: Skill, user_id: str, agent: Account | None) -> str:
    """Says which version the user gets and why, using the same snapshot and routing function as a real call."""
    entry, caller = snapshot.skills[skill.name], find_caller(snapshot, agent.pk) if agent else None
    if not entry.enabled:
        return msg("Nobody gets any version: the skill is switched off.")
    if agent and not (caller and entry.is_open_to(caller)):
        return msg("{agent} may not call this skill, so its users get no version.", agent=agent.name)
    audience = predicted_audience(caller or ANYONE.caller, user_id)
    if user_id and user_id != audience.user_id:
        return msg(
            "{agent} always acts for {user}, so a call for anyone else is refused.", agent=agent, user=audience.user_id
        )
    if snapshot.is_deactivated(audience.user_id):
        return msg("{name} is deactivated.", name=audience.user_id)
    version, who = version_of_user(entry, audience), audience.bucket_key
    if version and entry.withholds(audience.caller, version):
        return outside_toolsets(version, audience.caller).message
    if version and version is entry.staging:
        is_tester = audience.user_id in entry.tester_users or audience.caller.name in entry.tester_agents
        why = msg("as a tester") if is_tester else msg("as one of the internal users whom staging covers")
        return msg("{who} gets {number} from staging, {why}.", who=who, number=version.number, why=why)
    if version:
        sentences = [msg("{who} gets {number}.", who=who, number=version.number)]
    else:
        sentences = [msg("{who} gets no version.", who=who)]
    if entry.active:
        newer = entry.active[0]
        needed = as_percent((bucket(skill.name, newer.number, who) + 1) / BUCKETS)
        facts = {"number": newer.number, "needed": needed, "ratio": as_percent(newer.traffic_ratio)}
        sentences.append(msg("{number} covers them from a share of {needed}, and is at {ratio}.", **facts))
    return joined(sentences)
