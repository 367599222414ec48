"""Asks the rules about a call, and counts it against their rate limits."""

from collections.abc import Sequence
from typing import Any

from policies.consents import Permit, consent_facts
from policies.expressions import bind
from policies.rules import Policy, Ruling, Verdict, provided_values
from skills_app.calls.facts import agent_facts, read_history, skill_facts
from skills_app.calls.failures import unavailable
from skills_app.calls.intake import Identity
from skills_app.calls.live import LiveCall, now
from skills_app.calls.recall import read_profile, recall
from skills_app.calls.refusals import denied, throttled
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot import VersionEntry
from skills_app.infra.store import Rate
from skills_app.messages import msg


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
    policies = snapshot.rulebook.covering(call.skill_name, version.manifest.tags, caller.name)
    if not policies:
        return []
    read = frozenset[str]().union(*(policy.variables for policy in policies))
    facts = {"input": given, "now": now(), "agent": agent_facts(caller), "consent": consent_facts(permits)}
    if "skill" in read:
        facts["skill"] = skill_facts(version)
    if "user" in read:
        facts["user"] = await recall(runtime.database, snapshot, read_profile, call.user_id)
    if "history" in read:
        facts["history"] = await runtime.database.run(read_history, snapshot, caller.id, call.context_id)
    bound = bind(facts)
    rulings = [ruling for policy in policies if (ruling := policy.judge(bound))]
    # A limit's verdict is recorded once it has been counted.
    call.rules = {r.policy.name: r.recorded() for r in rulings if r.verdict not in (Verdict.COUNTED, Verdict.CHARGED)}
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


async def count_rates(runtime: Runtime, call: LiveCall, rulings: Sequence[Ruling], *, dry_run: bool) -> None:
    counted = [ruling for ruling in rulings if ruling.verdict is Verdict.COUNTED]
    if not counted:
        return
    rates = [rate_of(ruling.policy, call) for ruling in counted]
    waits = await runtime.store.count_call(None if dry_run else call.id.hex, rates)
    if waits is None:
        raise unavailable(msg("Redis cannot be reached."))
    full = [(wait, ruling) for wait, ruling in zip(waits, counted, strict=True) if wait]
    call.rules |= {ruling.policy.name: ruling.recorded(Verdict.THROTTLED) for _, ruling in full}
    if binding := [(wait, ruling.policy) for wait, ruling in full if ruling.policy.enforced]:
        raise throttled(*max(binding, key=lambda pair: pair[0]))
    call.rules = {ruling.policy.name: ruling.recorded() for ruling in counted} | call.rules
