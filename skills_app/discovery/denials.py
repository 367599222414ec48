"""Finds the versions that a rule denies to an agent whatever it sends, which its list leaves out."""

from collections.abc import Iterator
from typing import Any

from policies.expressions import Expression, ExpressionError
from policies.models import Effect
from policies.rules import CompiledRule
from skills_app.calls.checks.rule_variables import agent_facts, skill_facts
from skills_app.calls.snapshot.entries import Caller, Snapshot
from skills_app.formats.jsontext import to_json


def always_denied(snapshot: Snapshot, caller: Caller) -> frozenset[int]:
    """Returns the versions' ids. Callers that the rules cannot tell apart share the answer."""
    if (denying := snapshot.cache.get(always_denied)) is None:
        rules = [rule for rule in snapshot.rules if rule.enforced and rule.effect == Effect.DENY]
        fields = {path[1:2] for rule in rules for path in rule.when.paths if path[0] == "agent"}
        denying = snapshot.cache[always_denied] = rules, fields
    rules, fields = denying
    if not rules:
        return frozenset()
    agent = {name: value for name, value in agent_facts(caller).items() if () in fields or (name,) in fields}
    key = always_denied, caller.name if caller.name in snapshot.agents_in_rules else "", to_json(agent)
    if key not in snapshot.cache:
        covering = (rule for rule in rules if rule.covers_agent(caller.name))
        snapshot.cache[key] = frozenset(pk for rule in covering for pk in _denied_by(snapshot, rule, agent))
    return snapshot.cache[key]


def _denies(when: Expression, facts: dict[str, Any]) -> bool | None:
    """Returns None if that depends on a variable that is not given. In CEL, `true || unknown` is true."""
    try:
        return when.holds(facts)
    except ExpressionError:
        return True if when.variables <= facts.keys() else None  # A rule that fails denies the call.


def _denied_by(snapshot: Snapshot, rule: CompiledRule, agent: dict[str, Any]) -> Iterator[int]:
    denies_all = _denies(rule.when, {"agent": agent})
    if not (denies_all or (denies_all is None and "skill" in rule.when.variables)):
        return
    key = _denies, rule.when.text, to_json(agent) if "agent" in rule.when.variables else ""
    for skill in filter(None, map(snapshot.skills.get, rule.skills or snapshot.skills)):
        for version in skill.versions.values():
            if rule.tags and not rule.covers_skill(skill.name, version.manifest.tags):
                continue
            if not denies_all and (key, version.id) not in skill.cache:
                skill.cache[key, version.id] = _denies(rule.when, {"agent": agent, "skill": skill_facts(version)})
            if denies_all or skill.cache[key, version.id]:
                yield version.id
