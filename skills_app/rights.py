"""Who may do what to one skill: a role, narrowed by the skill's grants."""

from policies.models import Account, Actor
from policies.roles import Right, RolePermission
from skills_app.errors import Code, SkillwardError
from skills_app.messages import either, msg
from skills_app.models import AccountGrant, GroupGrant, Skill


def holds(actor: Actor, right: Right, skill: Skill) -> bool:
    if not isinstance(actor, Account):
        return False
    grant = {"content_object": skill, "permission__codename": right}
    return (
        AccountGrant.objects.filter(user=actor, **grant).exists()
        or GroupGrant.objects.filter(group__in=actor.groups.all(), **grant).exists()
    )


def is_granted(right: Right, skill: Skill) -> bool:
    """To anyone."""
    grant = {"content_object": skill, "permission__codename": right}
    return any(grants.objects.filter(**grant).exists() for grants in (AccountGrant, GroupGrant))


def may_develop(actor: Actor, skill: Skill) -> bool:
    return actor.is_admin or (actor.may(RolePermission.REGISTER) and holds(actor, Right.DEVELOP, skill))


def may_release(actor: Actor, skill: Skill) -> bool:
    if actor.is_admin or not actor.may(RolePermission.RELEASE):
        return actor.is_admin
    return not is_granted(Right.RELEASE, skill) or holds(actor, Right.RELEASE, skill)


def may_stop(actor: Actor, skill: Skill) -> bool:
    return actor.may(RolePermission.STOP_ANY_SKILL) or may_release(actor, skill)


def require_developer(actor: Actor, skill: Skill) -> None:
    if not may_develop(actor, skill):
        raise SkillwardError(
            Code.FORBIDDEN,
            msg("{account} is not a developer of {skill}.", account=actor.name, skill=skill.name),
            msg(
                "Choose another name, or have security run: skillward grant {skill} {account} --right develop",
                skill=skill.name,
                account=actor.name,
            ),
        )


def require_owner(actor: Actor, skill: Skill) -> None:
    if not may_release(actor, skill):
        raise SkillwardError(
            Code.FORBIDDEN,
            msg("{account} is not an owner of {skill}.", account=actor.name, skill=skill.name),
            msg("This needs the role owner and, if the skill has named owners, the release right on it."),
        )


def require_owner_or_security(actor: Actor, skill: Skill) -> None:
    if not may_stop(actor, skill):
        cause = msg("{account} may not stop or restart {skill}.", account=actor.name, skill=skill.name)
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask security, or one of the skill's owners."))


def _skills_granted(right: Right, account: Account | None = None) -> set[int]:
    """Those on which the account holds the right or, with no account, on which anyone does."""
    own = AccountGrant.objects.filter(permission__codename=right)
    shared = GroupGrant.objects.filter(permission__codename=right)
    if account:
        own, shared = own.filter(user=account), shared.filter(group__in=account.groups.all())
    return {*own.values_list("content_object", flat=True), *shared.values_list("content_object", flat=True)}


def owned_skills(account: Account) -> set[int]:
    """The ids of all the skills for which `may_release` is true."""
    if not account.may(RolePermission.RELEASE):
        return set()
    every = set(Skill.objects.values_list("pk", flat=True))
    return (
        every
        if account.is_admin
        else (every - _skills_granted(Right.RELEASE)) | _skills_granted(Right.RELEASE, account)
    )


def developed_skills(account: Account) -> set[int]:
    return _skills_granted(Right.DEVELOP, account) if account.may(RolePermission.REGISTER) else set()


def require_developer_or_owner(actor: Actor, skill: Skill) -> None:
    if not may_develop(actor, skill) and not may_release(actor, skill):
        cause = msg("{account} neither develops nor owns {skill}.", account=actor.name, skill=skill.name)
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask one of the skill's developers or owners."))


def require_permission(actor: Actor, permission: RolePermission) -> None:
    if not actor.may(permission):
        raise SkillwardError(
            Code.FORBIDDEN,
            msg("{name} may not {do}.", name=actor.name, do=msg(permission.label)),
            msg("Use an account with the role {roles}.", roles=either(permission.roles)),
        )
