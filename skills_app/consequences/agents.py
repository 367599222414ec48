"""What a change means for accounts: the skills that they may call, develop or release, their roles and their keys."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.contrib.auth.models import Group
from django.utils import timezone

from policies.models import AuditEvent
from policies.roles import ROLE_NAMES, Right
from skills_app.calls.snapshot.entries import Caller, SkillEntry, Snapshot
from skills_app.consequences.sentences import About, ConsequenceKind, ConsequenceList
from skills_app.messages import listed, msg, phrase
from skills_app.rights import CALLING_RIGHTS

_LOSS, _GAIN, _WARNING = ConsequenceKind.LOSS, ConsequenceKind.GAIN, ConsequenceKind.WARNING
_SENTENCES = {
    (Right.CALL, _LOSS): phrase("{names} can no longer call {skills}."),
    (Right.CALL, _GAIN): phrase("{names} can now call {skills}."),
    (Right.DEVELOP, _LOSS): phrase("{names} can no longer develop {skills}."),
    (Right.DEVELOP, _GAIN): phrase("{names} can now develop {skills}."),
    (Right.RELEASE, _LOSS): phrase("The named owners of {skills} no longer include {names}."),
    (Right.RELEASE, _GAIN): phrase("The named owners of {skills} now include {names}."),
}


def add_agent_consequences(
    found: ConsequenceList, before: Snapshot, after: Snapshot, changed: list[str], events: list[AuditEvent]
) -> None:
    for name, ids in _to_compare(before, after, changed).items():
        for right in Right:
            held, holds = ({pk for pk in ids if _holds(each, pk, name, right)} for each in (before, after))
            for kind, snapshot, accounts in ((_LOSS, before, held - holds), (_GAIN, after, holds - held)):
                if accounts:
                    found.add(
                        About.AGENTS,
                        kind,
                        _SENTENCES[right, kind],
                        name,
                        (snapshot.callers[pk].name for pk in accounts),
                    )
                if right is Right.CALL:
                    _add_missing_steps(found, before, after, name, accounts)
    for name in changed:
        _add_ownership(found, before.skills.get(name), after.skills.get(name))
    for event in events:
        if event.action == "grant.removed":
            _add_other_grants(found, after, event)
    if before.callers is not after.callers:
        _add_accounts(found, before, after)


def _to_compare(before: Snapshot, after: Snapshot, changed: list[str]) -> dict[str, set[int]]:
    """Returns, for each skill, the accounts whose rights on it may differ. Comparing every pair would be too slow."""
    everyone, found = before.callers.keys() | after.callers.keys(), defaultdict(set)
    for name in changed:
        if name in before.skills and name in after.skills and before.skills[name].holders != after.skills[name].holders:
            found[name] = everyone
    moved = {}
    for pk in everyone if before.callers is not after.callers else ():
        old, new = (each.callers[pk].holder_keys if pk in each.callers else frozenset() for each in (before, after))
        if old != new:
            moved[pk] = old ^ new
    keys = set().union(*moved.values())
    for name, skill in after.skills.items() if keys else ():
        if any(not keys.isdisjoint(holders) for holders in skill.holders.values()):
            found[name] = found[name] | moved.keys()
    return found


def _holds(snapshot: Snapshot, account_id: int, name: str, right: Right) -> bool:
    caller, skill = snapshot.callers.get(account_id), snapshot.skills.get(name)
    return bool(caller and skill and (skill.is_open_to(caller) if right is Right.CALL else skill.grants(caller, right)))


def _missing_steps(snapshot: Snapshot, caller: Caller, name: str) -> list[str]:
    """Returns the skills that this one calls, at any depth, and that the caller has no grant on."""
    called = [name]
    for skill in filter(None, map(snapshot.skills.get, called)):
        for version in skill.versions_in_use() or skill.versions.values():
            needed = version.manifest.dependencies if version.content.inherited else ()
            called += {each["name"] for each in needed if each.get("required", True)} - set(called)
    return sorted(
        step for step in called[1:] if step in snapshot.skills and not snapshot.skills[step].is_open_to(caller)
    )


def _add_missing_steps(
    found: ConsequenceList, before: Snapshot, after: Snapshot, name: str, accounts: set[int]
) -> None:
    if not accounts:
        return
    workflows, stranded = [name], defaultdict(list)
    for each in workflows:
        workflows += {version.manifest.name for version in after.dependents.get(each, ())} - set(workflows)
    for workflow in workflows:
        for pk in accounts:
            if _holds(after, pk, workflow, Right.CALL) and (
                missing := _missing_steps(after, after.callers[pk], workflow)
            ):
                was_known = _holds(before, pk, workflow, Right.CALL) and _missing_steps(
                    before, before.callers[pk], workflow
                )
                if not was_known:
                    stranded[workflow, listed(missing)].append(after.callers[pk].name)
    for (workflow, steps), names in stranded.items():
        text = phrase("{names} cannot run {skills} without a grant on its steps: {steps}.")
        found.add(About.DEPENDENTS, _WARNING, text, workflow, names, steps=steps)


def _add_ownership(found: ConsequenceList, old: SkillEntry | None, new: SkillEntry | None) -> None:
    if old and new and bool(old.holders.get(Right.RELEASE)) != bool(new.holders.get(Right.RELEASE)):
        if new.holders.get(Right.RELEASE):
            found.add(About.AGENTS, _LOSS, phrase("Owners who are not named can no longer release {skills}."), new.name)
        else:
            found.add(About.AGENTS, _WARNING, phrase("Any owner can now release {skills}."), new.name)


def _add_other_grants(found: ConsequenceList, after: Snapshot, event: AuditEvent) -> None:
    """Names the accounts that a revoked grant covered, and that still have the right through another grant."""
    grant, skill, keeping = event.before, after.skills[event.target], defaultdict(list)
    rights = CALLING_RIGHTS if grant["right"] == Right.CALL else [grant["right"]]
    for caller in after.callers.values():
        was_covered = caller.name == grant.get("account") or grant.get("group") in caller.group_names
        if was_covered and (ways := listed(_other_ways(caller, skill, rights))):
            keeping[ways].append(caller.name)
    for ways, names in keeping.items():
        if grant["right"] == Right.CALL:
            text = phrase("{names} can still call {skills} through {ways}.")
        else:
            text = phrase("{names} can still use this right on {skills} through {ways}.")
        found.add(About.AGENTS, _WARNING, text, skill.name, names, ways=ways)


def _other_ways(caller: Caller, skill: SkillEntry, rights: Sequence[str]) -> Iterator[str]:
    keys = {key for right in rights for key in skill.holders.get(right, ())} & caller.holder_keys
    if groups := [pk for kind, pk in keys if kind == "group"]:
        yield from Group.objects.filter(pk__in=groups).order_by("name").values_list("name", flat=True)
    if ("account", caller.id) in keys:
        yield msg("a grant of its own")


def _add_accounts(found: ConsequenceList, before: Snapshot, after: Snapshot) -> None:
    for pk, old in before.callers.items():
        if (new := after.callers.get(pk)) is None:
            found.add(
                About.AGENTS, _LOSS, phrase("{names} cannot sign in, and its keys do not work."), names=[old.name]
            )
            continue
        held, holds = (ROLE_NAMES.intersection(each.group_names) for each in (old, new))
        for role in sorted(held - holds):
            found.add(
                About.AGENTS, _LOSS, phrase("{names} no longer has the role {role}."), names=[new.name], role=msg(role)
            )
        for role in sorted(holds - held):
            found.add(About.AGENTS, _GAIN, phrase("{names} now has the role {role}."), names=[new.name], role=msg(role))
    now = timezone.now()
    for caller in {
        key.caller.id: key.caller for pk, key in before.keys_by_id.items() if pk not in after.keys_by_id
    }.values():
        if caller.id in after.callers:
            left = sum(key.caller.id == caller.id and key.is_valid_at(now) for key in after.keys_by_id.values())
            text = (
                phrase("Valid keys that {names} still has: {count}.")
                if left
                else phrase("{names} has no valid key, so it cannot call.")
            )
            found.add(About.AGENTS, ConsequenceKind.CHANGE if left else _LOSS, text, names=[caller.name], count=left)
