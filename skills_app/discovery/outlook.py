"""What happens next to a version, and why, in words for someone with no terminal."""

from datetime import datetime

from policies.models import RAMP
from skills_app.contracts.gates import as_percent
from skills_app.discovery.readiness import blockers_of
from skills_app.insights.ramps import ramp_verdict
from skills_app.insights.standing import gate_standing, rejection_sentence, reviews_of
from skills_app.messages import msg
from skills_app.models import Ramp, Status, Version


def outlook(version: Version, now: datetime) -> str:
    if not version.skill.enabled:
        return msg(
            "{name} is switched off, so nothing moves until an owner or security switches it on.", name=version.skill
        )
    if version.status == Status.ACTIVE:
        return _of_active(version, now)
    if rejection := reviews_of(version).rejection:
        return msg("{rejection} Its author must register corrected content.", rejection=rejection_sentence(rejection))
    if version.status == Status.DEV:
        return _of_dev(version)
    return _of_staging(version, now) if version.status == Status.STAGING else _of_retired(version)


def _of_dev(version: Version) -> str:
    number, blockers = version.number, blockers_of(version)
    if reviews_of(version).security:
        text = (
            "Security has approved {number}."
            if blockers
            else "{number} is ready: a developer or an owner can move it to staging."
        )
    elif version.review_requested_at:
        text = "{number} waits for security's review."
    else:
        text = "{number} needs security's approval, which its author can ask for."
    if blockers:
        text += (
            " A blocker keeps it in dev: {first}"
            if len(blockers) == 1
            else " {count} blockers keep it in dev. The first: {first}"
        )
    return msg(text, number=number, count=len(blockers), first=blockers[0].message if blockers else "")


def _of_staging(version: Version, now: datetime) -> str:
    standing, approved = gate_standing(version, now), reviews_of(version).owner
    if standing.failures:
        text = "{number} is failing its gate, so it cannot become active. {unmet}"
    elif not approved:
        text = "{number} waits for an owner's review" + (
            " and for its gate. {unmet}" if standing.unmet else ", and has met its gate."
        )
    elif standing.shortfalls:
        text = "{number} is approved and waits for its gate, unless an owner waives the wait. {unmet}"
    else:
        text = "{number} is approved and has met its gate, so an owner can activate it."
    return msg(text, number=version.number, unmet=" ".join(standing.failures or standing.shortfalls))


def _of_active(version: Version, now: datetime) -> str:
    newer = version.skill.active_versions()[0]
    if version != newer:
        text = (
            "{number} is kept for rolling back {newer}."
            if newer.traffic_ratio == 1
            else "{number} serves the users whom {newer} does not."
        )
        return msg(text, number=version.number, newer=newer.number)
    if ramp := Ramp.objects.filter(version=version).first():
        return ramp_verdict(ramp, now).reason
    if version.traffic_ratio == 1:
        return msg("{number} serves every user, so its release is complete.", number=version.number)
    text = "{number} stays at {ratio} of users until an owner changes its share or starts a ramp."
    return msg(text, number=version.number, ratio=as_percent(version.traffic_ratio))


def _of_retired(version: Version) -> str:
    text = "{name} made {number} {status}."
    text += " {reason}" if version.status_reason else ""
    text += " An owner can restore it." if version.activation is not None else ""
    reason = version.status_reason + ("" if version.status_reason.endswith((*".!?。！？",)) else ".")
    name = msg("Its ramp") if version.status_by == RAMP.name else version.status_by
    return msg(text, name=name, number=version.number, status=version.status, reason=reason)
