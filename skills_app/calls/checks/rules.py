"""Evaluates the rules for a call, and counts the call against their rate limits."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from policies.approvers import USER
from policies.consents import ConsentEntry, consent_facts
from policies.models import Phase
from policies.rules import OBSERVED, CompiledRule, Decision, RuleSet, Verdict, provided_values
from skills_app.calls.checks.checkers import ask_checkers
from skills_app.calls.checks.history import read_history
from skills_app.calls.checks.identity import Identity
from skills_app.calls.checks.rule_variables import agent_facts, skill_facts, user_facts
from skills_app.calls.checks.scans import run_scan, with_scan_failures
from skills_app.calls.errors import unavailable, with_retry
from skills_app.calls.live import LiveCall, now
from skills_app.calls.rule_errors import denied, throttled
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.cache import PROFILES
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.calls.snapshot.people import USER_GROUPS
from skills_app.calls.storage.budgets import Charge, charges_for
from skills_app.calls.storage.records import record_decisions
from skills_app.detection.kinds import FoundKinds
from skills_app.detection.scanning import Scan
from skills_app.errors import SkillwardError
from skills_app.formats.cel_values import input_facts
from skills_app.infra import large_payloads
from skills_app.infra.store.base import Rate
from skills_app.models.holds import is_approved_under

_LIMITS = (Verdict.COUNTED, Verdict.CHARGED)
_APPLIED_ONCE = (*_LIMITS, Verdict.HELD)
_CALL_PHASE = Phase.CALL.value


class CoveringRules:
    """The rules of one phase for an agent's calls to one version, and the facts that are the same for those calls."""

    def __init__(self, snapshot: Snapshot, agent: str, version: VersionEntry, phase: str) -> None:
        name, tags = version.manifest.name, version.manifest.tags
        of_agent = [rule for rule in snapshot.rules if rule.covers_agent(agent)]
        self.rules = [rule for rule in of_agent if rule.phase == phase and rule.covers_skill(name, tags)]
        self.rule_set = RuleSet(self.rules if phase == Phase.CALL else ())
        self.asks_user = any(USER in rule.approvers for rule in self.rules)
        self.has_checkers = any(rule.checker for rule in self.rules)
        # The fields that the rules read of each variable. None in a set means the whole variable.
        self.reads: dict[str, set[str | None]] = {}
        for variable, *steps in (path for rule in self.rules for path in rule.paths):
            self.reads.setdefault(variable, set()).add(steps[0] if steps else None)
        self.facts: dict[str, Any] = {}
        if "skill" in self.reads:
            self.facts["skill"] = self.part("skill", skill_facts(version))
        self.reads_user_groups = not self.reads.get("user", set()).isdisjoint((None, "groups"))
        is_for_history = phase == Phase.RESULT and any(rule.reads_found_in_history for rule in of_agent)
        self.reads_found = is_for_history or "found" in self.reads
        self.uses_detectors = is_for_history or any(rule.uses_detectors for rule in self.rules)

    def part(self, variable: str, whole: dict[str, Any]) -> dict[str, Any]:
        """Keeps only the fields that the rules read, since CEL converts a whole variable to read any part of it."""
        fields = self.reads[variable]
        return whole if None in fields else {name: whole[name] for name in fields if name in whole}


def covering_rules(snapshot: Snapshot, agent: str, version: VersionEntry, phase: str = _CALL_PHASE) -> CoveringRules:
    # All the agents that no rule names share an entry, or each person in the company would get their own.
    agent = agent if agent in snapshot.agents_in_rules else ""
    if (covering := snapshot.cache.get(key := (CoveringRules, agent, version.id, phase))) is None:
        covering = snapshot.cache[key] = CoveringRules(snapshot, agent, version, phase)
    return covering


async def facts_of_call(
    runtime: Runtime, identity: Identity, call: LiveCall, covering: CoveringRules, consents: Sequence[ConsentEntry]
) -> dict[str, Any]:
    """Returns the variables that the rules read, except for those that come from a payload."""
    facts, read = covering.facts | {"now": now()}, covering.reads
    if "agent" in read:
        facts["agent"] = covering.part("agent", agent_facts(identity.caller))
    if "consent" in read:
        facts["consent"] = consent_facts(consents)
    if "user" in read:
        profile = await runtime.rows.get(PROFILES, call.user_id)
        groups = await runtime.rows.get(USER_GROUPS, call.user_id) if covering.reads_user_groups else []
        facts["user"] = covering.part("user", user_facts(profile, groups, call))
    if "history" in read:
        facts["history"] = await runtime.database.run(read_history, identity.snapshot, call)
    return facts


async def evaluate_rules(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    given: dict[str, Any],
    consents: Sequence[ConsentEntry],
) -> list[Decision]:
    if not (covering := covering_rules(identity.snapshot, identity.caller.name, version)).rules:
        return []
    facts = await facts_of_call(runtime, identity, call, covering, consents)
    if covering.uses_detectors:
        scan = Scan(identity.snapshot.detectors)
        found = FoundKinds(await run_scan(scan, given, partial(scan.kinds_in, given)))
        facts["found"], call.found = found.as_facts(), found.as_stored()
    if "input" not in covering.reads:
        decisions = covering.rule_set.judge(facts)
    else:
        decisions = await large_payloads.process(given, _judge_with_input, covering, facts, version, given)
    if covering.uses_detectors:
        decisions = with_scan_failures(decisions, covering.rules, scan)
    return [decision.for_user(call.user_id) for decision in decisions] if covering.asks_user else decisions


def _judge_with_input(
    covering: CoveringRules, facts: dict[str, Any], version: VersionEntry, given: dict[str, Any]
) -> list[Decision]:
    in_effect = version.manifest.as_in_effect(given)
    return covering.rule_set.judge(facts | {"input": input_facts(in_effect)})


def _enforce(call: LiveCall, decisions: list[Decision]) -> None:
    for decision in decisions:
        # A limit's verdict is recorded once it has been counted, and a check's once its checker has answered.
        if decision.verdict not in _LIMITS and decision.verdict is not Verdict.CHECKED:
            call.rules[decision.rule.name] = decision.recorded_verdict()
    if denials := [decision for decision in decisions if decision.denies]:
        raise denied(denials)
    call.provided = call.provided | provided_values(decisions)


async def apply_rules(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    given: dict[str, Any],
    consents: Sequence[ConsentEntry],
) -> list[Decision]:
    """Returns the decisions of the rules that apply to the call. Raises if a rule denies it."""
    call.rules_revision = identity.snapshot.rules_revision
    if decisions := await evaluate_rules(runtime, identity, call, version, given, consents):
        _enforce(call, decisions)
    return decisions


async def apply_changed_rules(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    given: dict[str, Any],
    consents: Sequence[ConsentEntry],
) -> list[CompiledRule]:
    """Applies the rules that changed since the call was accepted. Raises on a refusal, and returns those that hold it.

    A rule that has already held, counted or charged the call does not do so again, unless it no longer names the
    approver who approved the call.
    """
    revision = identity.snapshot.rules_revision
    evaluated = await evaluate_rules(runtime, identity, call, version, given, consents)
    changed = [decision for decision in evaluated if decision.rule.revision > call.rules_revision]
    decisions = [each for each in changed if each.verdict not in _APPLIED_ONCE or not has_passed(call, each)]
    holding = [decision for decision in decisions if decision.needs_approval]
    try:
        # Only the write that parks the call records a hold. After a crash, an earlier record would look like approval.
        _enforce(call, [decision for decision in decisions if decision not in holding])
        if counted := [decision for decision in decisions if decision.verdict is Verdict.COUNTED]:
            await count_rates(runtime, call, counted, dry_run=False)
    except SkillwardError:
        await runtime.journal.write(record_decisions, (call, list[Charge]()))
        raise
    if decisions and (
        refusal := await runtime.journal.write(record_decisions, (call, charges_for(call, decisions, now())))
    ):
        raise refusal
    if not holding:
        call.rules_revision = revision
    return [decision.rule for decision in holding]


async def apply_checks(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    given: dict[str, Any],
    consents: Sequence[ConsentEntry],
) -> None:
    """Asks the checkers about a call that is about to be sent, and raises if it is denied.

    A worker does this, since the process that accepted the call may not be able to reach a checker.
    """
    evaluated = await with_retry(partial(evaluate_rules, runtime, identity, call, version, given, consents))
    unasked = [each for each in evaluated if each.rule.checker and call.rules.get(each.rule.name) != Verdict.CHECKED]
    decisions = await ask_checkers(runtime, identity.snapshot, call, unasked, [given])
    call.found = call.found or ""
    call.rules |= {decision.rule.name: decision.recorded_verdict() for decision in decisions}
    if denials := [decision for decision in decisions if decision.denies]:
        raise denied(denials)


def has_passed(call: LiveCall, decision: Decision) -> bool:
    """Returns whether the rule was already applied. A rule that only observes does count a call, but never holds it."""
    earlier = call.rules.get(decision.rule.name, "")
    if earlier == decision.verdict == Verdict.HELD:
        return is_approved_under(call, decision.rule)
    return earlier == decision.verdict or (decision.verdict in _LIMITS and earlier == OBSERVED + decision.verdict)


def rate_of(rule: CompiledRule, call: LiveCall) -> Rate:
    limit = rule.limit
    counter = "\n".join((f"{rule.id}:{limit.seconds}", *limit.subject(call.agent_name, call.user_id, call.context_id)))
    return Rate(counter, int(limit.max_amount), limit.seconds, rule.enforced)


async def count_rates(runtime: Runtime, call: LiveCall, counted: Sequence[Decision], *, dry_run: bool) -> None:
    rates = [rate_of(decision.rule, call) for decision in counted]
    waits = await runtime.store.count_call(None if dry_run else call.id.hex, rates)
    if waits is None:
        raise unavailable(runtime.store.problem)
    full = [(wait, decision) for wait, decision in zip(waits, counted, strict=True) if wait]
    call.rules |= {decision.rule.name: decision.recorded_verdict(Verdict.THROTTLED) for _, decision in full}
    if enforced := [(wait, decision.rule) for wait, decision in full if decision.rule.enforced]:
        raise throttled(*max(enforced, key=lambda pair: pair[0]))
    call.rules = {decision.rule.name: decision.recorded_verdict() for decision in counted} | call.rules
