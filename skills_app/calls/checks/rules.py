"""Asks the rules about a call, and counts it against their rate limits."""

from collections.abc import Sequence
from typing import Any

from policies.consents import Permit, consent_facts
from policies.rules import OBSERVED, Panel, Policy, Ruling, Verdict, provided_values
from skills_app.calls.checks.identity import Identity
from skills_app.calls.checks.rule_variables import agent_facts, for_rules, read_history, skill_facts
from skills_app.calls.errors import unavailable
from skills_app.calls.live import LiveCall, now
from skills_app.calls.rule_errors import denied, throttled
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.cache import read_profile, recall
from skills_app.calls.snapshot.entries import Caller, Snapshot, VersionEntry
from skills_app.calls.storage.budgets import Charge, charges_for
from skills_app.calls.storage.records import record_rulings
from skills_app.errors import SkillwardError
from skills_app.infra.store.base import Rate
from skills_app.messages import msg

_UNCOUNTED = (Verdict.COUNTED, Verdict.CHARGED)
_ONCE = (*_UNCOUNTED, Verdict.HELD)


class _Covering:
    """The rules for one agent's calls to one version, and the facts that are the same for all those calls."""

    def __init__(self, snapshot: Snapshot, caller: Caller, version: VersionEntry) -> None:
        name, tags = version.manifest.name, version.manifest.tags
        self.policies = [p for p in snapshot.policies if p.covers_skill(name, tags) and p.covers_agent(caller.name)]
        self.panel = Panel(self.policies)
        # For each variable that they read, the fields. None among them stands for all of it.
        self.reads: dict[str, set[str | None]] = {}
        for variable, *steps in (path for policy in self.policies for path in policy.paths):
            self.reads.setdefault(variable, set()).add(steps[0] if steps else None)
        facts = {"skill": skill_facts(version), "agent": agent_facts(caller)}
        self.facts: dict[str, Any] = {name: self.part(name, facts[name]) for name in facts if name in self.reads}

    def part(self, variable: str, whole: dict[str, Any]) -> dict[str, Any]:
        """CEL converts all of a variable to read any of it."""
        fields = self.reads[variable]
        return whole if None in fields else {name: whole[name] for name in fields if name in whole}


async def _judge(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    given: dict[str, Any],
    permits: Sequence[Permit],
) -> list[Ruling]:
    snapshot, caller = identity.snapshot, identity.caller
    if (covering := snapshot.recalled.get(key := (_Covering, caller.id, version.id))) is None:
        covering = snapshot.recalled[key] = _Covering(snapshot, caller, version)
    if not covering.policies:
        return []
    facts, read = covering.facts | {"now": now()}, covering.reads
    if "input" in read:
        facts["input"] = for_rules(given)
    if "consent" in read:
        facts["consent"] = consent_facts(permits)
    if "user" in read:
        facts["user"] = covering.part("user", await recall(runtime.database, snapshot, read_profile, call.user_id))
    if "history" in read:
        facts["history"] = await runtime.database.run(read_history, snapshot, call)
    return covering.panel.judge(facts)


def _obey(call: LiveCall, rulings: list[Ruling]) -> None:
    for ruling in rulings:
        # A limit's verdict is recorded once it has been counted.
        if ruling.verdict not in _UNCOUNTED:
            call.rules[ruling.policy.name] = ruling.recorded()
    if denials := [ruling for ruling in rulings if ruling.denies]:
        raise denied(denials)
    call.provided = call.provided | provided_values(rulings)


async def apply_rules(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    given: dict[str, Any],
    permits: Sequence[Permit],
) -> list[Ruling]:
    """The rulings of the rules that apply. Raises if one denies."""
    call.rules_revision = identity.snapshot.rules_revision
    if rulings := await _judge(runtime, identity, call, version, given, permits):
        _obey(call, rulings)
    return rulings


async def apply_changed_rules(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    given: dict[str, Any],
    permits: Sequence[Permit],
) -> list[Policy]:
    """For a call that was accepted under earlier rules. Raises if one refuses, and returns those that now hold it.

    A rule that has held, counted or charged the call does not do so again.
    """
    before, revision = dict(call.rules), identity.snapshot.rules_revision
    judged = await _judge(runtime, identity, call, version, given, permits)
    changed = [ruling for ruling in judged if ruling.policy.revision > call.rules_revision]
    rulings = [each for each in changed if each.verdict not in _ONCE or not _has_passed(before, each)]
    holding = [ruling for ruling in rulings if ruling.holds_the_call]
    try:
        # A hold is recorded only in the write that parks the call. Or losing the worker first would pass for approval.
        _obey(call, [ruling for ruling in rulings if ruling not in holding])
        if counted := [ruling for ruling in rulings if ruling.verdict is Verdict.COUNTED]:
            await count_rates(runtime, call, counted, dry_run=False)
    except SkillwardError:
        await runtime.journal.write(record_rulings, (call, list[Charge]()))
        raise
    if rulings and (refusal := await runtime.journal.write(record_rulings, (call, charges_for(call, rulings, now())))):
        raise refusal
    if not holding:
        call.rules_revision = revision
    return [ruling.policy for ruling in holding]


def _has_passed(verdicts: dict[str, str], ruling: Ruling) -> bool:
    """An observed limit has counted the call, but an observed rule has not held it."""
    earlier = verdicts.get(ruling.policy.name, "")
    return earlier == ruling.verdict or (ruling.verdict in _UNCOUNTED and earlier == OBSERVED + ruling.verdict)


def rate_of(policy: Policy, call: LiveCall) -> Rate:
    limit = policy.limit
    counter = "\n".join(
        (f"{policy.id}:{limit.seconds}", *limit.subject(call.agent_name, call.user_id, call.context_id))
    )
    return Rate(counter, int(limit.most), limit.seconds, policy.enforced)


async def count_rates(runtime: Runtime, call: LiveCall, counted: Sequence[Ruling], *, dry_run: bool) -> None:
    rates = [rate_of(ruling.policy, call) for ruling in counted]
    waits = await runtime.store.count_call(None if dry_run else call.id.hex, rates)
    if waits is None:
        raise unavailable(msg("Redis cannot be reached."))
    full = [(wait, ruling) for wait, ruling in zip(waits, counted, strict=True) if wait]
    call.rules |= {ruling.policy.name: ruling.recorded(Verdict.THROTTLED) for _, ruling in full}
    if binding := [(wait, ruling.policy) for wait, ruling in full if ruling.policy.enforced]:
        raise throttled(*max(binding, key=lambda pair: pair[0]))
    call.rules = {ruling.policy.name: ruling.recorded() for ruling in counted} | call.rules
