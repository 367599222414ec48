"""What a change means for accounts: the skills that they may call, develop or release, their roles and their keys."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product

from django.contrib.auth.models import Group

from policies.models import AuditEvent
from policies.roles import ROLE_NAMES, Right, Role
from skills_app.access.toolsets import granted_toolsets_of
from skills_app.calls.snapshot.entries import Caller, SkillEntry, Snapshot, VersionEntry
from skills_app.consequences.sentences import About, ConsequenceKind, ConsequenceList
from skills_app.infra import clock
from skills_app.messages import listed, msg, phrase
from skills_app.rights import CALLING_RIGHTS, HolderKey

_LOSS, _GAIN, _WARNING = ConsequenceKind.LOSS, ConsequenceKind.GAIN, ConsequenceKind.WARNING
_LACKS_STEPS = phrase("{names} cannot run {skills} without a grant on its steps: {steps}.")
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
            if held == holds:
                continue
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

    @cache
    def covered_by(keys: frozenset[HolderKey]) -> set[int]:
        return {caller.id for caller in after.callers.values() if not keys.isdisjoint(caller.holder_keys)}

    for name in changed:
        if name in before.skills and name in after.skills:
            held, holds = before.skills[name].holders, after.skills[name].holders
            if held != holds:
                differing = (held.get(right, set()) ^ holds.get(right, set()) for right in held.keys() | holds.keys())
                # An account whose groups change too may be affected by any of the skill's grants.
                is_simple = before.callers is after.callers
                found[name] = covered_by(frozenset().union(*differing)) if is_simple else everyone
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


def _steps_of(snapshot: Snapshot, versions: Iterable[VersionEntry]) -> list[str]:
    """Returns the skills that these versions call, at any depth."""
    pending, called = list(versions), dict[str, None]()
    for version in pending:
        for needed in version.manifest.dependencies if version.content.inherited else ():
            if needed.get("required", True) and (name := needed["name"]) not in called and name in snapshot.skills:
                called[name] = None
                pending += snapshot.skills[name].versions_in_use()
    return sorted(called)


def _missing_steps(snapshot: Snapshot, account_id: int, name: str) -> list[str]:
    """Returns the steps that an account which may call this skill has no grant on."""
    if not _holds(snapshot, account_id, name, Right.CALL):
        return []
    skill, caller = snapshot.skills[name], snapshot.callers[account_id]
    steps = _steps_of(snapshot, skill.versions_in_use() or skill.versions.values())
    return [step for step in steps if not snapshot.skills[step].is_open_to(caller)]


def _add_missing_steps(
    found: ConsequenceList, before: Snapshot, after: Snapshot, name: str, accounts: set[int]
) -> None:
    if not accounts:
        return
    workflows, stranded = [name], defaultdict(list)
    for each in workflows:
        workflows += {version.manifest.name for version in after.dependents.get(each, ())} - set(workflows)
    for workflow, pk in product(workflows, accounts):
        if (missing := _missing_steps(after, pk, workflow)) and not _missing_steps(before, pk, workflow):
            stranded[workflow, listed(missing)].append(after.callers[pk].name)
    for (workflow, steps), names in stranded.items():
        found.add(About.DEPENDENTS, _WARNING, _LACKS_STEPS, workflow, names, steps=steps)


def add_agents_without_steps(found: ConsequenceList, after: Snapshot, version: VersionEntry) -> None:
    """Names the agents that may call a version which is being released, but not all the skills that it calls."""
    skill, steps, stranded = after.skills[version.manifest.name], _steps_of(after, [version]), defaultdict(list)
    for caller in after.callers.values() if steps else ():
        missing = [step for step in steps if not after.skills[step].is_open_to(caller)]
        if missing and skill.grants(caller, Right.CALL):
            stranded[listed(missing)].append(caller.name)
    for missing_steps, names in stranded.items():
        found.add(About.DEPENDENTS, _WARNING, _LACKS_STEPS, version.manifest, names, steps=missing_steps)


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
        if was_covered and (ways := listed(_other_ways(after, caller, skill, rights))):
            keeping[ways].append(caller.name)
    for ways, names in keeping.items():
        if grant["right"] == Right.CALL:
            text = phrase("{names} can still call {skills} through {ways}.")
        else:
            text = phrase("{names} can still use this right on {skills} through {ways}.")
        found.add(About.AGENTS, _WARNING, text, skill.name, names, ways=ways)


def _other_ways(after: Snapshot, caller: Caller, skill: SkillEntry, rights: Sequence[str]) -> Iterator[str]:
    keys = {key for right in rights for key in skill.holders.get(right, ())} & caller.holder_keys
    for toolset in granted_toolsets_of(after, skill.name) if Right.CALL in rights else ():
        if through_toolset := caller.holder_keys & toolset.holders.keys():
            keys -= through_toolset
            yield msg("the toolset {toolset}", toolset=toolset.name)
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
        if (old.user_source, old.user_id) != (new.user_source, new.user_id) and Role.AGENT in new.group_names:
            text = phrase("Calls by {names} are refused unless they name their user in the new way ({source}).")
            found.add(About.AGENTS, _WARNING, text, names=[new.name], source=new.user_source)
        held, holds = (ROLE_NAMES.intersection(each.group_names) for each in (old, new))
        for role in sorted(held - holds):
            found.add(
                About.AGENTS, _LOSS, phrase("{names} no longer has the role {role}."), names=[new.name], role=msg(role)
            )
        for role in sorted(holds - held):
            found.add(About.AGENTS, _GAIN, phrase("{names} now has the role {role}."), names=[new.name], role=msg(role))
    now = clock.now()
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
