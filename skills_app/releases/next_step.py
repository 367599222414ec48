"""Describes what happens next to a version, and why. The text is for the admin, so it names no commands."""

from datetime import datetime

from policies.models import RAMP
from skills_app.calls.runtime import current_snapshot
from skills_app.manifests.findings import Finding
from skills_app.messages import as_sentence, joined, msg, phrase
from skills_app.models import Ramp, Status, Version
from skills_app.registry.breakage import broken_versions
from skills_app.registry.readiness import blockers_of
from skills_app.releases.ramp_totals import decide_ramp
from skills_app.releases.review_state import (
    ReviewState,
    gate_state,
    rejection_text,
    reviews_of,
    was_forced_without_connections,
)
from skills_app.stats.gates import as_percent


def next_step(version: Version, now: datetime, findings: list[Finding] | None = None) -> str:
    if not version.skill.enabled:
        text = phrase("{name} is switched off, so nothing moves until an owner or security switches it on.")
        return msg(text, name=version.skill)
    if was_forced_without_connections(version):
        text = phrase("Security has not approved {version}, so it may use only its own developers' connections.")
        return joined((msg(text, version=version), msg("Security can still approve it, on its page in the admin.")))
    if version.status == Status.ACTIVE:
        return _next_for_active(version, now)
    reviews = reviews_of(version)
    if rejection := reviews.rejection:
        return msg("{rejection} Its author must register corrected content.", rejection=rejection_text(rejection))
    if version.status == Status.DEV:
        return _next_for_dev(version, reviews, blockers_of(version, findings))
    return _next_for_staging(version, now) if version.status == Status.STAGING else _next_for_retired(version)


def _next_for_dev(version: Version, reviews: ReviewState, blockers: list[Finding]) -> str:
    if not reviews.security:
        unasked = phrase("{number} needs security's approval, which its author can ask for.")
        text = phrase("{number} waits for security's review.") if version.review_requested_at else unasked
    elif blockers:
        text = phrase("Security has approved {number}.")
    else:
        text = phrase("{number} is ready: a developer or an owner can move it to staging.")
    sentences = [msg(text, number=version.number)]
    if len(blockers) == 1:
        sentences.append(msg("A blocker keeps it in dev: {first}", first=blockers[0].message))
    elif blockers:
        facts = {"count": len(blockers), "first": blockers[0].message}
        sentences.append(msg("{count} blockers keep it in dev. The first: {first}", **facts))
    return joined(sentences)


def _next_for_staging(version: Version, now: datetime) -> str:
    state, approved = gate_state(version, now), reviews_of(version).owner
    if state.failures:
        text = phrase("{number} is failing its gate, so it cannot become active.")
    elif not approved and state.unmet:
        text = phrase("{number} waits for an owner's review and for its gate.")
    elif not approved:
        text = phrase("{number} waits for an owner's review, and has met its gate.")
    elif state.shortfalls:
        text = phrase("{number} is approved and waits for its gate, unless an owner waives the wait.")
    else:
        text = phrase("{number} is approved and has met its gate, so an owner can activate it.")
    return joined([msg(text, number=version.number), *(state.failures or state.shortfalls)])


def _next_for_active(version: Version, now: datetime) -> str:
    newer = version.skill.active_versions()[0]
    if version != newer:
        if newer.traffic_ratio == 1:
            return msg("{number} is kept for rolling back {newer}.", number=version.number, newer=newer.number)
        return msg("{number} serves the users whom {newer} does not.", number=version.number, newer=newer.number)
    if ramp := Ramp.objects.filter(version=version).first():
        return decide_ramp(ramp, now).reason
    if version.number in dict(broken_versions(current_snapshot(), version.skill.name)):
        return msg("{number} is broken, so its users' calls fail until that is put right.", number=version.number)
    if version.traffic_ratio == 1:
        return msg("{number} serves every user, so its release is complete.", number=version.number)
    text = phrase("{number} stays at {ratio} of users until an owner changes its share or starts a ramp.")
    return msg(text, number=version.number, ratio=as_percent(version.traffic_ratio))


def _next_for_retired(version: Version) -> str:
    name = msg("Its ramp") if version.status_by == RAMP.name else version.status_by
    made = msg("{name} made {number} {status}.", name=name, number=version.number, status=msg(version.status))
    way_back = "" if version.activation is None else msg("An owner can restore it.")
    return joined((made, version.status_reason and as_sentence(version.status_reason), way_back))
