"""Decides what an agent may have of a stored result, now that rules may have changed, or cover the calls around it."""

from policies.models import Phase
from policies.rules import CompiledRule, Decision, Verdict
from skills_app.calls.checks.identity import Identity, consents_of
from skills_app.calls.checks.rules import covering_rules, facts_of_call
from skills_app.calls.checks.scans import run_scan
from skills_app.calls.live import LiveCall, Outcome
from skills_app.calls.results.checking import settle_checks
from skills_app.calls.results.judging import Judgement, has_upstream_content
from skills_app.calls.results.withholding import withheld
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.detection.kinds import FoundKinds
from skills_app.detection.scanning import Scan
from skills_app.formats.jsontext import parsed
from skills_app.messages import msg
from skills_app.models import Call, CallKind


def _enforced_rules(snapshot: Snapshot, call: LiveCall | Call) -> list[CompiledRule]:
    version = _version_of(snapshot, call)
    rules = covering_rules(snapshot, call.agent_name, version, Phase.RESULT).rules if version else []
    return [rule for rule in rules if rule.enforced]


def _version_of(snapshot: Snapshot, call: LiveCall | Call) -> VersionEntry | None:
    """If the call's version has been deleted, another version of its skill stands for it."""
    versions = skill.versions if (skill := snapshot.skills.get(call.skill_name)) else {}
    return versions.get(call.skill_version) or next(iter(versions.values()), None)


def _newer_rules(snapshot: Snapshot, call: LiveCall | Call) -> list[CompiledRule]:
    """Returns the rules for an ended call's result that were added or changed after it was judged."""
    judged_at = call.rules_revision or 0
    is_judged = call.ended_at and call.skill_version and snapshot.rules_revision > judged_at
    return [rule for rule in _enforced_rules(snapshot, call) if rule.revision > judged_at] if is_judged else []


def _has_relatives(call: LiveCall | Call) -> bool:
    return bool(call.parent_id or "call_id" in call.fallback or any("call_id" in stage for stage in call.audit_trail))


def _rule_of_a_relative(snapshot: Snapshot, call: LiveCall | Call) -> CompiledRule | None:
    """Returns a rule that was not applied to this call's payloads, although they may hold what it keeps back.

    That is any rule for a call above this one, and a newer rule for any other step or fallback of the outermost call.
    """
    top = call
    while top.parent_id and (parent := Call.objects.filter(pk=top.parent_id).first()):
        if rules := _enforced_rules(snapshot, top := parent):
            return rules[0]
    level = [top.id]
    while children := list(Call.objects.filter(parent_id__in=level).defer("audit_trail")):
        for child in children:
            if child.id != call.id and (rules := _newer_rules(snapshot, child)):
                return rules[0]
        level = [child.id for child in children]
    return None


def is_record_withheld(snapshot: Snapshot, call: Call) -> bool:
    """Returns whether the call's record may hold what a rule keeps from its agent. A record is never changed."""
    if not snapshot.has_rules_for_workers or call.kind != CallKind.CALL:
        return False
    return bool(_newer_rules(snapshot, call) or (_has_relatives(call) and _rule_of_a_relative(snapshot, call)))


async def under_current_rules(runtime: Runtime, identity: Identity, call: LiveCall, outcome: Outcome) -> Outcome:
    snapshot = runtime.catalog.latest
    if not snapshot.has_rules_for_workers or call.kind != CallKind.CALL or not has_upstream_content(outcome):
        return outcome
    if outcome["error"] and not call.has_run_or_tried:
        return outcome
    if _has_relatives(call) and (rule := await runtime.database.run(_rule_of_a_relative, snapshot, call)):
        cause = msg("It covers another call of the same workflow or fallback, whose data this result may hold.")
        decisions = [Decision(rule, Verdict.WITHHELD, cause=cause)]
    elif rules := [rule for rule in _newer_rules(snapshot, call) if call.rules.get(rule.name) != Verdict.CHECKED]:
        outcome, decisions = await _judge_again(runtime, identity, call, outcome, rules)
    else:
        return outcome
    if withholding := [decision for decision in decisions if decision.denies]:
        return await runtime.translate(call.user_id, withheld(call, outcome, withholding))
    return outcome


async def _judge_again(
    runtime: Runtime, identity: Identity, call: LiveCall, outcome: Outcome, rules: list[CompiledRule]
) -> tuple[Outcome, list[Decision]]:
    snapshot, gone = runtime.catalog.latest, msg("it is newer than this call, whose input is no longer kept")
    if reading_input := [rule for rule in rules if "input" in rule.variables or ("found", "input") in rule.paths]:
        return outcome, [Decision(rule, Verdict.FAILED, cause=gone) for rule in reading_input]
    version = _version_of(snapshot, call)
    assert version
    covering, scan = covering_rules(snapshot, call.agent_name, version, Phase.RESULT), Scan(snapshot.detectors)
    consents = await consents_of(runtime, identity).by_id(call.consent_ids) if "consent" in covering.reads else ()
    facts = await facts_of_call(runtime, identity, call, covering, consents)

    def judge() -> Judgement:
        whole = outcome | {"data": parsed(outcome["data"])}
        found = FoundKinds.from_stored(call.found) if covering.uses_detectors else None
        return Judgement(rules, facts, scan, whole, whole["data"], found=found)

    judgement = await run_scan(scan, outcome, judge)
    return judgement.outcome, judgement.withholding or await settle_checks(runtime, snapshot, call, judgement)
