"""What a change to rules means: the skills that each covers, its likely mistakes, and the counts that are lost."""

from policies.models import Effect
from policies.rules import CompiledRule
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.consequences.sentences import About, ConsequenceKind, ConsequenceList
from skills_app.messages import phrase
from skills_app.rules.coverage import covered_skills, warnings_for


def add_rule_consequences(found: ConsequenceList, before: Snapshot, after: Snapshot) -> None:
    if before.compiled_rules is after.compiled_rules:
        return
    earlier, later = ({rule.id: rule for rule in each.rules} for each in (before, after))
    for pk, rule in (earlier | later).items():
        old, new = earlier.get(pk), later.get(pk)
        if old is new:
            continue
        if new:
            for warning in warnings_for(new, after):
                found.add(
                    About.RULES, ConsequenceKind.WARNING, phrase("{rule}: {warning}"), rule=rule.name, warning=warning
                )
        _add_coverage(found, after, old, new)
        if old and old.effect == Effect.BUDGET and not (new and _counts_alike(old, new)):
            text = phrase(
                "What has been spent under {rule} is forgotten, so everyone can spend the whole amount again."
            )
            found.add(About.RULES, ConsequenceKind.WARNING, text, rule=rule.name)


def _counts_alike(old: CompiledRule, new: CompiledRule) -> bool:
    return (old.effect, old.limit.per, old.limit.seconds) == (new.effect, new.limit.per, new.limit.seconds)


def _add_coverage(found: ConsequenceList, after: Snapshot, old: CompiledRule | None, new: CompiledRule | None) -> None:
    bound = set(covered_skills(new, after)) if new and new.enforced else set()
    if new:
        if new.skills or new.tags:
            text = (
                phrase("{rule} covers {skills}.")
                if new.enforced
                else phrase("{rule} observes {skills}, and stops no call.")
            )
            skills = covered_skills(new, after)
        else:
            text = (
                phrase("{rule} covers every skill.")
                if new.enforced
                else phrase("{rule} observes every skill, and stops no call.")
            )
            skills = [""]
        for name in skills:
            found.add(About.RULES, ConsequenceKind.CHANGE, text, name, rule=new.name)
    if old and old.enforced:
        for name in set(covered_skills(old, after)) - bound:
            found.add(
                About.RULES, ConsequenceKind.CHANGE, phrase("{rule} no longer binds {skills}."), name, rule=old.name
            )
