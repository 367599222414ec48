"""Finds the versions that a rule denies to an agent whatever it sends, which its list leaves out."""

import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from cachetools import LRUCache

from policies.expressions import ExpressionError
from policies.models import Effect
from policies.rules import CompiledRule
from skills_app.calls.checks.rule_variables import agent_facts, skill_facts
from skills_app.calls.snapshot.entries import Caller, Snapshot
from skills_app.formats.jsontext import to_json
from skills_app.manifests.steps import Step, in_range

# A rule that reads `agent.name` tells every person in the company apart.
_MAX_CACHED_CALLERS = 500


def _fields_read(rules: Iterable[CompiledRule], variable: str) -> frozenset[tuple[str, ...]]:
    """An empty tuple among them stands for the whole variable."""
    return frozenset(path[1:2] for rule in rules for path in rule.when.paths if path[0] == variable)


def _part(whole: dict[str, Any], fields: frozenset[tuple[str, ...]]) -> dict[str, Any]:
    return {name: value for name, value in whole.items() if () in fields or (name,) in fields}


class _DenyRule:
    def __init__(self, snapshot: Snapshot, rule: CompiledRule) -> None:
        self._snapshot, self.rule = snapshot, rule

    @cached_property
    def _alike(self) -> list[tuple[dict[str, Any], list[int]]]:
        """Groups the ids of the versions that it covers by what it reads of them, so that each group is judged once."""
        rule, skills, fields = self.rule, self._snapshot.skills, _fields_read([self.rule], "skill")
        groups: dict[str, tuple[dict[str, Any], list[int]]] = {}
        for skill in filter(None, map(skills.get, rule.skills or skills)):
            for version in skill.versions.values():
                if not rule.tags or rule.covers_skill(skill.name, version.content.labels.tags):
                    if (key := (_DenyRule, fields, version.id)) not in skill.cache:
                        part = _part(skill_facts(version), fields) if fields else {}
                        skill.cache[key] = to_json(part), part
                    text, part = skill.cache[key]
                    groups.setdefault(text, (part, []))[1].append(version.id)
        return list(groups.values())

    def _denies(self, facts: dict[str, Any]) -> bool | None:
        """Returns None if that depends on a variable that is not given. In CEL, `true || unknown` is true."""
        try:
            return self.rule.when.holds(facts)
        except ExpressionError:
            return True if self.rule.when.variables <= facts.keys() else None  # A rule that fails denies the call.

    def denied_to(self, agent: dict[str, Any]) -> Iterator[int]:
        denies_all = self._denies({"agent": agent})
        if denies_all or (denies_all is None and "skill" in self.rule.when.variables):
            for skill, ids in self._alike:
                yield from ids if denies_all or self._denies({"agent": agent, "skill": skill}) else ()


def _with_workflows(snapshot: Snapshot, denied: set[int]) -> frozenset[int]:
    """Adds each workflow that has a step whose every version is denied, at any depth."""

    def is_denied(step: Step) -> bool:
        versions = snapshot.skills[step.skill].versions_in_use() if step.skill in snapshot.skills else []
        ids = {version.id for version in versions if in_range(version.number, step.range)}
        return bool(ids) and ids <= denied

    workflows = {each.id: each for callers in (snapshot.dependents.values() if denied else ()) for each in callers}
    while more := {
        pk for pk, each in workflows.items() if pk not in denied and any(map(is_denied, each.manifest.steps))
    }:
        denied |= more
    return frozenset(denied)


class _DenyRules:
    def __init__(self, snapshot: Snapshot) -> None:
        rules = [rule for rule in snapshot.rules if rule.enforced and rule.effect == Effect.DENY]
        self._rules, self._agent_fields = [_DenyRule(snapshot, rule) for rule in rules], _fields_read(rules, "agent")
        self._snapshot = snapshot
        self._named_agents = frozenset(name for rule in rules for name in rule.agents)
        self._answers = LRUCache[tuple[str, str], frozenset[int]](_MAX_CACHED_CALLERS)
        # The admin's pages ask on other threads than the event loop's.
        self._lock = threading.Lock()

    def denied_to(self, caller: Caller) -> frozenset[int]:
        if not self._rules:
            return frozenset()
        agent = _part(agent_facts(caller), self._agent_fields)
        key = caller.name if caller.name in self._named_agents else "", to_json(agent)
        with self._lock:
            denied = self._answers.get(key)
        if denied is None:
            covering = (each for each in self._rules if each.rule.covers_agent(caller.name))
            denied = _with_workflows(self._snapshot, {pk for each in covering for pk in each.denied_to(agent)})
            with self._lock:
                self._answers[key] = denied
        return denied


def always_denied(snapshot: Snapshot, caller: Caller) -> frozenset[int]:
    """Returns the versions' ids. Callers that the rules cannot tell apart share the answer."""
    if (rules := snapshot.cache.get(_DenyRules)) is None:
        rules = snapshot.cache[_DenyRules] = _DenyRules(snapshot)
    return rules.denied_to(caller)
