"""What a change to rules means: the skills that each covers, its likely mistakes, and the counts that are lost."""

from policies.models import Effect
from policies.roles import Right
from policies.rules import CompiledRule
from skills_app.calls.checks.checkers import checker_problem
from skills_app.calls.snapshot.entries import Snapshot, people_holding
from skills_app.consequences.sentences import About, ConsequenceKind, ConsequenceList
from skills_app.messages import phrase
from skills_app.models.holds import in_words
from skills_app.rules.coverage import covered_skills, warnings_for


def add_rule_consequences(found: ConsequenceList, before: Snapshot, after: Snapshot) -> None:
    for rule in (each for each in after.rules if each.checker and each.enforced):
        if (problem := checker_problem(after, rule.checker)) and not checker_problem(before, rule.checker):
            text = phrase("{rule} stops everything that it applies to, because {problem}.")
            found.add(About.RULES, ConsequenceKind.LOSS, text, rule=rule.name, problem=problem)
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
        if new is None:
            found.add(About.RULES, ConsequenceKind.CHANGE, phrase("The rule {rule} is gone."), rule=rule.name)
        elif _denies_all(new):
            _add_denied(found, after, new)
        _add_approvers(found, old, new)
        if old and old.effect == Effect.BUDGET and not (new and _counts_alike(old, new)):
            text = phrase(
                "What has been spent under {rule} is forgotten, so everyone can spend the whole amount again."
            )
            found.add(About.RULES, ConsequenceKind.WARNING, text, rule=rule.name)


def _add_approvers(found: ConsequenceList, old: CompiledRule | None, new: CompiledRule | None) -> None:
    earlier = old.approvers if old and old.effect == Effect.REQUIRE_APPROVAL else ()
    if new is None or new.effect != Effect.REQUIRE_APPROVAL or set(new.approvers) == set(earlier):
        return
    text = phrase("The calls that {rule} holds need the approval of {approvers}.")
    found.add(About.RULES, ConsequenceKind.CHANGE, text, rule=new.name, approvers=in_words(new.approvers))
    if earlier:
        text = phrase("Calls that {rule} holds already keep waiting for {approvers}.")
        found.add(About.CALLS, ConsequenceKind.CHANGE, text, rule=new.name, approvers=in_words(earlier))


def _denies_all(rule: CompiledRule) -> bool:
    """Returns whether the rule stops every call that it covers. Which calls a condition stops is for replay to say."""
    has_no_budget = rule.effect == Effect.BUDGET and not rule.limit.max_amount
    is_closed = rule.effect in (Effect.DENY, Effect.WITHHOLD) or has_no_budget
    return rule.enforced and is_closed and rule.when.text.strip() == "true"


def _add_denied(found: ConsequenceList, after: Snapshot, rule: CompiledRule) -> None:
    names = covered_skills(rule, after)
    holders = set().union(*(after.skills[name].holders.get(Right.CALL, ()) for name in names))
    everyone = after.callers | people_holding(after, holders)
    callers = (caller for caller in everyone.values() if not holders.isdisjoint(caller.holder_keys))
    if not (agents := tuple(sorted(caller.name for caller in callers if rule.covers_agent(caller.name)))):
        return
    covered = set(names)
    for name in names:  # The list grows, since a workflow fails if one of its steps is denied.
        workflows = {each.manifest.name for each in after.dependents.get(name, ()) if each.manifest.steps}
        names += workflows - covered
        covered |= workflows
    for name in names:
        text = phrase("{rule} stops every call by {names} to {skills}.")
        if rule.effect == Effect.WITHHOLD:
            text = phrase("{rule} withholds every result of {skills} from {names}. The calls are still made.")
        found.add(About.AGENTS, ConsequenceKind.LOSS, text, name, agents, rule=rule.name)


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
