"""Asks the rules about a call, and counts it against their rate limits."""

from collections.abc import Sequence
from typing import Any

from policies.consents import Permit, consent_facts
from policies.rules import Panel, Policy, Ruling, Verdict, provided_values
from skills_app.calls.facts import agent_facts, read_history, skill_facts
from skills_app.calls.failures import unavailable
from skills_app.calls.intake import Identity
from skills_app.calls.live import LiveCall, now
from skills_app.calls.recall import read_profile, recall
from skills_app.calls.refusals import denied, throttled
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot import Caller, Snapshot, VersionEntry
from skills_app.infra.store import Rate
from skills_app.messages import msg

_UNCOUNTED = (Verdict.COUNTED, Verdict.CHARGED)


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


async def apply_rules(
    runtime: Runtime,
    identity: Identity,
    call: LiveCall,
    version: VersionEntry,
    given: dict[str, Any],
    permits: Sequence[Permit],
) -> list[Ruling]:
    """The rulings of the rules that apply. Raises if one denies."""
    snapshot, caller = identity.snapshot, identity.caller
    if (covering := snapshot.recalled.get(key := (_Covering, caller.id, version.id))) is None:
        covering = snapshot.recalled[key] = _Covering(snapshot, caller, version)
    if not covering.policies:
        return []
    facts, read = covering.facts | {"input": given, "now": now()}, covering.reads
    if "consent" in read:
        facts["consent"] = consent_facts(permits)
    if "user" in read:
        facts["user"] = covering.part("user", await recall(runtime.database, snapshot, read_profile, call.user_id))
    if "history" in read:
        facts["history"] = await runtime.database.run(read_history, snapshot, caller.id, call.context_id)
    rulings = covering.panel.judge(facts)
    for ruling in rulings:
        # A limit's verdict is recorded once it has been counted.
        if ruling.verdict not in _UNCOUNTED:
            call.rules[ruling.policy.name] = ruling.recorded()
    if denials := [ruling for ruling in rulings if ruling.denies]:
        raise denied(denials)
    call.provided = provided_values(rulings)
    return rulings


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
