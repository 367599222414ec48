"""Adds the demo's skills through the normal release steps, on the first start only, so that later edits are kept."""

from pathlib import Path

from django.db.models import Q

from governance.demo.accounts import DemoAccount
from policies.models import HOST, Account
from policies.roles import Right, Role
from skills_app.access.actions.accounts import create_account
from skills_app.access.actions.grants import grant_right
from skills_app.manifests.documents import SourceFile
from skills_app.models import ReviewDecision, ReviewRole, Skill, Status, Version
from skills_app.registry.actions.registration import register_version
from skills_app.releases.actions.reviews import request_review, review_version
from skills_app.releases.actions.rollouts import update_rollout
from skills_app.releases.actions.statuses import set_status

_MANIFESTS = Path(__file__).with_name("skills")
TRAFFIC_AGENT = "demo-traffic"


def ensure_skills(accounts: dict[Role, DemoAccount]) -> tuple[int, bool]:
    """Returns the id of the agent that sends the demo's traffic, and whether the skills it calls were just added."""
    if caller := Account.objects.filter(name=TRAFFIC_AGENT).first():
        return caller.pk, False
    caller = create_account(actor=HOST, name=TRAFFIC_AGENT, roles=[Role.AGENT], password=None)
    people = {role: demo.account for role, demo in accounts.items()}
    added: set[str] = set()
    callers = (caller, people[Role.AGENT], people[Role.OWNER], people[Role.ADMIN])
    for path in [*sorted(_MANIFESTS.glob("*.skill.yaml")), *_MANIFESTS.glob("workflows/*.skill.yaml")]:
        if path.parent.name == "workflows" and not added >= {"send_email", "track_parcel"}:
            continue  # The workflow's steps would call a user's own skills that have the same names.
        if not Skill.objects.filter(name=path.name.partition(".")[0]).exists():
            added.add(_release(people, _submit_for_review(people, path)).skill.name)
    # Grants also cover the foundation skills, which are the ones that HOST released.
    skills = list(Skill.objects.filter(Q(name__in=added) | Q(versions__status_by=HOST.name)).distinct())
    for holder in callers:
        grant_right(actor=people[Role.ADMIN], skills=skills, holder=holder, right=Right.CALL)
    if "send_email" in added:
        _submit_for_review(people, _MANIFESTS / "next/send_email.skill.yaml")
    if "track_parcel" in added:
        _release(people, _submit_for_review(people, _MANIFESTS / "next/track_parcel.skill.yaml"))
        update_rollout(actor=people[Role.OWNER], name="track_parcel", ramp={"steps": [0.2, 0.5, 1.0]})
    if "quote_shipping" in added:
        _stage(people, _submit_for_review(people, _MANIFESTS / "next/quote_shipping.skill.yaml"))
        update_rollout(actor=people[Role.OWNER], name="quote_shipping", shadow={"ratio": 1}, gate={"max_differing": 0})
    return caller.pk, added >= {"send_email", "track_parcel", "quote_shipping"}


def _submit_for_review(people: dict[Role, Account], path: Path) -> Version:
    author = people[Role.AUTHOR]
    version = register_version(actor=author, file=SourceFile(path.name, path.read_bytes()), schemas={}).version
    return request_review(actor=author, name=version.skill.name, number=version.number)


def _approve(reviewer: Account, role: ReviewRole, version: Version) -> None:
    named = {"name": version.skill.name, "number": version.number, "digest": version.digest}
    review_version(actor=reviewer, role=role, decision=ReviewDecision.APPROVE, **named)


def _stage(people: dict[Role, Account], version: Version) -> Version:
    _approve(people[Role.SECURITY], ReviewRole.SECURITY, version)
    return set_status(actor=people[Role.OWNER], name=version.skill.name, number=version.number, status=Status.STAGING)


def _release(people: dict[Role, Account], version: Version) -> Version:
    name, number, owner = version.skill.name, version.number, people[Role.OWNER]
    _approve(owner, ReviewRole.OWNER, version)
    _stage(people, version)
    reason = "The demo has no testers."
    return set_status(actor=owner, name=name, number=number, status=Status.ACTIVE, waive_traffic=True, reason=reason)
