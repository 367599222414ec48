"""Explains why an account's call would reach no version. It reveals more than a 404, so it is for catalog readers."""

from collections.abc import Iterator
from dataclasses import dataclass

from policies.roles import Right
from skills_app.calls.checks.identity import predicted_audience
from skills_app.calls.checks.routing import (
    Audience,
    outside_toolsets,
    reaches_staging,
    resolve_version,
    version_of_user,
)
from skills_app.calls.checks.workflow_steps import check_steps
from skills_app.calls.snapshot.entries import Caller, SkillEntry, Snapshot, VersionEntry
from skills_app.errors import SkillwardError
from skills_app.manifests.lookup_problems import LookupProblem, misspelt_name, misspelt_version, not_registered
from skills_app.messages import msg, nearest
from skills_app.models import Status
from skills_app.stats.buckets import BUCKETS, bucket
from skills_app.stats.gates import as_percent


@dataclass(frozen=True)
class Diagnosis:
    # The version that the call reaches, when nothing is wrong.
    reaches: str | None
    problems: list[LookupProblem]


def diagnose(snapshot: Snapshot, caller: Caller, user_id: str, name: str, number: str | None) -> Diagnosis:
    audience = predicted_audience(caller, user_id)
    try:
        version = resolve_version(snapshot, audience, name, number)
    except SkillwardError as error:
        problems = list(_problems(snapshot, audience, name, number))
        return Diagnosis(None, problems or [LookupProblem("status", error.message, error.suggestion)])
    try:
        check_steps(snapshot, audience, version)
    except SkillwardError as error:
        return Diagnosis(None, [LookupProblem("step", error.message, error.suggestion)])
    return Diagnosis(version.number, [])


def _problems(snapshot: Snapshot, audience: Audience, name: str, number: str | None) -> Iterator[LookupProblem]:
    if name not in snapshot.skills:
        if not (close := nearest(name, snapshot.skills)):
            yield not_registered(name)
            return
        yield misspelt_name(name, close[0])
        name = close[0]
    skill = snapshot.skills[name]
    if not skill.is_open_to(audience.caller):
        facts = {"name": name, "account": audience.caller.name}
        cause = msg("{account} has no grant on {name}.", **facts)
        yield LookupProblem("grant", cause, msg("Have security run: skillward grant {name} {account}", **facts))
    if not skill.enabled:
        yield LookupProblem(
            "switched_off", msg("{name} is switched off.", name=name), msg("An owner can switch it on.")
        )
    if (wanted := skill.versions.get(number) if number else version_of_user(skill, audience)) and (
        wanted.status != Status.DEV and skill.withholds(audience.caller, wanted)
    ):
        error = outside_toolsets(wanted, audience.caller)
        yield LookupProblem("grant", error.message, error.suggestion)
    if number is None:
        yield from _routing_problems(skill, audience)
        return
    if number not in skill.versions:
        problems, number = misspelt_version(number, list(skill.versions))
        yield from problems
    if number:
        yield from _pinning_problems(skill, skill.versions[number], audience)


def _pinning_problems(skill: SkillEntry, version: VersionEntry, audience: Audience) -> Iterator[LookupProblem]:
    facts = {"version": version.manifest, "account": audience.caller.name}
    if version.status == Status.INACTIVE:
        yield LookupProblem(
            "status", msg("{version} is inactive.", **facts), msg("Call it with no version in the URL.")
        )
    elif version.status in (Status.DEV, Status.STAGING) and not skill.grants(audience.caller, Right.DEVELOP):
        if version.status == Status.DEV:
            cause = msg("{version} is in dev, which only its developers reach, and {account} is not one.", **facts)
        elif reaches_staging(skill, version, audience):
            return
        else:
            cause = msg("{version} is in staging, and neither {account} nor this user is a tester of it.", **facts)
        yield LookupProblem("status", cause, msg("Move it on with: skillward release {version}", **facts))


def _routing_problems(skill: SkillEntry, audience: Audience) -> Iterator[LookupProblem]:
    if version_of_user(skill, audience):
        return
    for version in skill.active:
        cause = msg(
            "{version} is active for a traffic ratio of {ratio}, and {who} is at {place} of users, outside it.",
            version=version.manifest,
            ratio=as_percent(version.traffic_ratio),
            who=audience.bucket_key,
            place=as_percent(bucket(skill.name, version.number, audience.bucket_key) / BUCKETS),
        )
        yield LookupProblem(
            "ratio", cause, msg("Have an owner run: skillward release {it} --ratio 1", it=version.manifest)
        )
    if not skill.active:
        versions = list(skill.versions.values())
        statuses = ", ".join(f"{version.number} is {version.status}" for version in versions[:10])
        cause = msg(
            "{name} has no active version, and the URL pins none: {statuses}.", name=skill.name, statuses=statuses
        )
        newest = max(versions, key=lambda version: version.id)
        fix = msg("Add /{number} to the URL, or run: skillward release {it}", number=newest.number, it=newest.manifest)
        yield LookupProblem("status", cause, fix)
