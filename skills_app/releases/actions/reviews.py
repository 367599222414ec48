"""Asking for reviews, and giving them."""

from policies.models import Account
from policies.roles import RolePermission
from skills_app.alerts.raising import raise_version_alerts
from skills_app.changes.lookups import find_version
from skills_app.changes.refusals import blocked, invalid
from skills_app.changes.transaction import Change, change
from skills_app.errors import Code, SkillwardError
from skills_app.infra import clock
from skills_app.infra.rows import update_rows
from skills_app.messages import msg
from skills_app.models import AlertKind, Review, ReviewDecision, ReviewRole, Status, Version
from skills_app.registry.fallbacks import fallback_footprint
from skills_app.registry.package_files import files_digest
from skills_app.releases.actions.upstream_checks import probe_upstream
from skills_app.releases.review_state import (
    REVIEWABLE,
    ReviewState,
    conflict_of_interest,
    rejection_text,
    reviews_of,
    was_forced_without_connections,
)
from skills_app.rights import require_draft_editor, require_owner, require_permission


def refuse_if_rejected(reviews: ReviewState) -> None:
    if reviews.rejection:
        raise blocked(rejection_text(reviews.rejection), msg("Its author must register corrected content."))


def request_review(*, actor: Account, name: str, number: str) -> Version:
    """Asks for security's review, even with blockers: security may be who clears them, by allowing a destination."""
    require_permission(actor, RolePermission.READ_CATALOG)
    probe_upstream(actor, record_review_request(actor=actor, name=name, number=number))
    return find_version(name, number)


def record_review_request(*, actor: Account, name: str, number: str) -> Version:
    """The caller probes the upstream afterwards, outside any transaction."""
    with change(actor) as current:
        version = find_version(name, number)
        require_draft_editor(actor, version)
        if version.status != Status.DEV:
            cause = msg("{version} has left dev.", version=version)
            raise blocked(cause, msg("A staging version is in its owners' inbox without asking."))
        refuse_if_rejected(reviews_of(version))
        if version.review_requested_at is None:
            ask_for_reviews(current, [version])
    return version


def ask_for_reviews(current: Change, versions: list[Version]) -> None:
    """Puts dev versions in security's inbox. The caller has checked that the actor may, and that none is rejected."""
    now = clock.now()
    for version in versions:
        version.review_requested_at = now
    update_rows(Version, [{"id": version.pk, "review_requested_at": now} for version in versions])
    current.touch_skill(*(version.skill for version in versions))
    current.record_each("review.requested", [(version, None, {"digest": version.digest}) for version in versions])
    titles = {version: msg("{version} waits for security's review", version=version) for version in versions}
    raise_version_alerts(AlertKind.REVIEW, titles)


def check_review(actor: Account, role: str, decision: str, comment: str = "") -> None:
    require_permission(actor, RolePermission.REVIEW_SECURITY if role == ReviewRole.SECURITY else RolePermission.RELEASE)
    if decision == ReviewDecision.REJECT and not comment.strip():
        raise invalid("comment", msg("A rejection needs a reason."), msg("Say what the author must change."))


def review_version(
    *, actor: Account, name: str, number: str, role: str, decision: str, digest: str, comment: str = ""
) -> tuple[Review, bool]:
    """Returns the review, and whether it was created. Repeating a review returns the existing one."""
    check_review(actor, role, decision, comment)
    with change(actor) as current:
        version = find_version(name, number)
        if role == ReviewRole.OWNER:
            require_owner(actor, version.skill)
        reviews = reviews_of(version)
        # Having approved in one role never stops a person from rejecting in another.
        counted = reviews if decision == ReviewDecision.APPROVE else ReviewState([])
        if conflict := conflict_of_interest(actor, version, role, counted):
            raise SkillwardError(Code.FORBIDDEN, conflict, msg("Ask another person with the role {role}.", role=role))
        if digest != version.digest:
            cause = msg("{version} is no longer the content that you read.", version=version)
            raise SkillwardError(Code.STALE, cause, msg("Read it again, and review it with its present digest."))
        is_security_approval = (role, decision) == (ReviewRole.SECURITY, ReviewDecision.APPROVE)
        if version.status not in REVIEWABLE and not (is_security_approval and was_forced_without_connections(version)):
            cause = msg("{version} is {status}, so it is past review.", version=version, status=msg(version.status))
            raise blocked(cause, msg("To stop it, roll it back or make it inactive."))
        if decision == ReviewDecision.APPROVE:
            refuse_if_rejected(reviews)
        if same := [r for r in reviews.all if (r.reviewer_id, r.role, r.decision) == (actor.pk, role, decision)]:
            return same[0], False
        facts = {"role": str(role), "decision": str(decision), "digest": digest}
        rejects_files = decision == ReviewDecision.REJECT and version.manifest.is_package
        files = files_digest(version.manifest) if rejects_files else ""
        review = Review.objects.create(version=version, reviewer=actor, comment=comment, files_digest=files, **facts)
        if is_security_approval:
            version.reviewed_footprint = fallback_footprint(version)
            version.save(update_fields=["reviewed_footprint"])
        current.touch_skill(version.skill)
        action = "review.approved" if decision == ReviewDecision.APPROVE else "review.rejected"
        current.record(action, version, after=facts, reason=comment)
    return review, True
