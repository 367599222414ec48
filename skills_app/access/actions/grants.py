from collections.abc import Collection, Iterable

from policies.models import Account, Actor
from policies.roles import Right, RolePermission
from skills_app.changes.chunks import for_each_chunk
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import Change, change
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import Skill
from skills_app.rights import Grant, Holder, require_permission, save_grants


def add_grants(current: Change, skills: Collection[Skill], holder: Holder, right: str, reason: str = "") -> int:
    """Returns how many of the grants are new."""
    if new := save_grants(skills, holder, right):
        granted = Grant(new[0], holder, right).as_dict()
        current.record_each("grant.added", [(skill, None, granted) for skill in new], reason)
        current.touch_skill(*new)
    return len(new)


def grant_right(
    *, actor: Actor, skills: Iterable[Skill], holder: Holder, right: str, steps: Collection[Skill] = ()
) -> int:
    """Grants the right on each skill, and `call` on each of `steps`. Returns how many of the grants are new."""
    check_grant(actor, holder, right)
    added: list[int] = []

    def grant(chunk: list[Skill]) -> None:
        with change(actor) as current:
            added.append(add_grants(current, chunk, holder, right))
            if steps and len(added) == 1:
                added.append(add_grants(current, steps, holder, Right.CALL))

    for_each_chunk(skills, grant)
    return sum(added)


def check_grant(actor: Actor, holder: Holder, right: str) -> None:
    require_permission(actor, RolePermission.EDIT_GRANTS)
    if isinstance(holder, Account):
        is_own = holder.pk == actor.pk
        if right == Right.RELEASE and not holder.may(RolePermission.RELEASE):
            problem = msg("{name} is not an owner, so cannot hold release.", name=holder.name)
            raise invalid("right", problem, msg("Have an admin give them the role owner first."))
    else:
        is_own = Account.objects.filter(name=actor.name, groups=holder).exists()
    if is_own and not actor.is_admin:
        cause = msg("Only an admin grants rights to themselves, or to a group that they are in.")
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask an admin, or someone else in security."))


def revoke_right(*, actor: Actor, skill: Skill, holder: Holder, right: str, reason: str = "") -> None:
    require_permission(actor, RolePermission.EDIT_GRANTS)
    grant = Grant(skill, holder, right)
    with change(actor) as current:
        if not remove_grant(current, grant, reason):
            cause = msg("{name} does not hold {right} on {skill}.", name=holder.name, right=right, skill=skill.name)
            raise SkillwardError(Code.NOT_FOUND, cause, msg("Check the skill's grants: a group may hold the right."))


def remove_grant(current: Change, grant: Grant, reason: str = "") -> bool:
    """Returns False if there is no such grant."""
    if not grant.delete():
        return False
    current.record("grant.removed", grant.skill, before=grant.as_dict(), reason=reason)
    current.touch_skill(grant.skill)
    return True
