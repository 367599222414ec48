"""Finds rows by the name that a person typed. If there is none, the error suggests what they may have meant."""

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from django.contrib.auth.models import Group
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import Model, Prefetch, QuerySet

from policies.models import Account, Detector, Rule
from skills_app.changes.refusals import invalid
from skills_app.errors import Code, SkillwardError
from skills_app.messages import either, msg, nearest, shorten
from skills_app.models import Skill, Toolset, Version

ModelT = TypeVar("ModelT", bound=Model)


def _missing(code: Code, cause: str, name: str, known: Iterable[str], otherwise: str) -> SkillwardError:
    close = nearest(name, known, 3)
    return SkillwardError(code, cause, msg("Did you mean {names}?", names=either(close)) if close else otherwise)


def find_skill(name: str) -> Skill:
    if skill := Skill.objects.filter(name=name).first():
        return skill
    cause = msg("There is no skill named {name!r}.", name=shorten(name, 64))
    known = Skill.objects.values_list("name", flat=True)
    raise _missing(Code.SKILL_NOT_FOUND, cause, name, known, msg("Register it with: skillward register PATH"))


def find_version(name: str, number: str) -> Version:
    skill = find_skill(name)
    if version := skill.versions.filter(number=number).first():
        return version
    cause = msg("{name} has no version {number!r}.", name=name, number=shorten(number, 64))
    numbers = ", ".join(skill.versions.values_list("number", flat=True)[:20])
    raise SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("Use one of: {versions}.", versions=numbers))


def find_toolset(name: str) -> Toolset:
    if toolset := Toolset.objects.filter(name=name).first():
        return toolset
    cause = msg("There is no toolset named {name!r}.", name=shorten(name, 64))
    known = Toolset.objects.values_list("name", flat=True)
    raise _missing(Code.NOT_FOUND, cause, name, known, msg("Security can add it under Toolsets."))


def find_account(name: str) -> Account:
    # This is plain SQL because it is a large part of recording a consent, which issuers do all day.
    for account in Account.objects.raw("SELECT * FROM policies_account WHERE name = %s", [name]):
        return account
    shown = shorten(name, 150)
    suggestion = msg("Check the name, or create it on the server: skillward account {name} --role agent", name=shown)
    raise SkillwardError(Code.NOT_FOUND, msg("There is no account named {name!r}.", name=shown), suggestion)


def find_group(name: str) -> Group:
    if group := Group.objects.filter(name=name).first():
        return group
    cause = msg("There is no group named {name!r}.", name=shorten(name, 150))
    known = Group.objects.values_list("name", flat=True)
    raise _missing(Code.NOT_FOUND, cause, name, known, msg("An admin can create it under Groups."))


def find_holder(account: str | None, group: str | None) -> Account | Group:
    if bool(account) == bool(group):
        raise invalid("account", msg("A grant is for one account or one group."), msg("Name exactly one of the two."))
    return find_account(account) if account else find_group(group or "")


def find_skills(names: Collection[str], tags: Collection[str]) -> list[Skill]:
    """Finds skills by name or tag. Only the leading version's tags count, so a later dev version widens no grant."""
    named = Skill.objects.in_bulk(names, field_name="name")
    skills = [named.get(name) or find_skill(name) for name in names]
    versions = Version.objects.only("skill", "status", "activation", "status_since")
    with_tags = Version.objects.filter(tags__name__in=tags)
    tagged, tagged_versions = Skill.objects.filter(pk__in=with_tags.values("skill")), set(with_tags.values_list("pk"))
    for skill in tagged.prefetch_related(Prefetch("versions", versions)).iterator(500):
        if (skill.leading_version.pk,) in tagged_versions:
            skills.append(skill)
    if not skills:
        raise invalid("skills", msg("No skill was named, and none has those tags."), msg("Name skills, or their tags."))
    return list(dict.fromkeys(skills))


def find_row(rows: QuerySet[ModelT], **key: Any) -> ModelT:
    try:
        return rows.get(**key)
    except (ObjectDoesNotExist, ValidationError, ValueError):
        kind = rows.model._meta.verbose_name
        cause = msg("There is no such {kind} that you may read.", kind=kind)
        raise SkillwardError(Code.NOT_FOUND, cause, msg("Check the id against the list.")) from None


def _find_by_name_or_id(rows: QuerySet[ModelT], key: str) -> ModelT:
    """Use it for rows whose names are never all digits, so that the two cannot be confused."""
    return find_row(rows, **{"pk" if key.isdecimal() else "name": key})


def find_rule(key: str) -> Rule:
    return _find_by_name_or_id(Rule.objects.all(), key)


def find_detector(key: str) -> Detector:
    return _find_by_name_or_id(Detector.objects.all(), key)
