"""Applies the result rules to a call that is ending, before its result is recorded."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from policies.models import Phase
from policies.rules import CompiledRule, Verdict
from skills_app.calls.checks.pipeline import CheckedCall
from skills_app.calls.checks.rules import CoveringRules, covering_rules, facts_of_call
from skills_app.calls.checks.scans import run_scan
from skills_app.calls.errors import log_unexpected, with_retry
from skills_app.calls.live import CallResult, LiveCall, Outcome
from skills_app.calls.results.checking import settle_checks
from skills_app.calls.results.judging import Judgement, has_upstream_content
from skills_app.calls.results.rule_masks import RuleMasks
from skills_app.calls.results.withholding import withheld, withheld_by_accident
from skills_app.calls.runtime import Runtime
from skills_app.detection.kinds import FoundKinds
from skills_app.detection.scanning import Scan
from skills_app.errors import Code, SkillwardError
from skills_app.formats.cel_values import input_facts
from skills_app.formats.jsontext import parsed
from skills_app.manifests.composition import workflow_result
from skills_app.messages import listed, msg


def result_rules_of(runtime: Runtime, checked: CheckedCall) -> CoveringRules | None:
    """Returns the rules for a call's result as they are now, or None if nothing has to be done to it."""
    if not (snapshot := runtime.catalog.latest).has_rules_for_workers:
        return None
    covering = covering_rules(snapshot, checked.identity.caller.name, checked.version, Phase.RESULT)
    return covering if covering.rules or covering.uses_detectors else None


async def apply_result_rules(
    runtime: Runtime, call: LiveCall, checked: CheckedCall, result: CallResult, *, masks_real: bool
) -> CallResult:
    """Returns the result that the caller may have. With `masks_real`, the masks also apply to its real data."""
    if (covering := result_rules_of(runtime, checked)) is None:
        return result
    call.found, call.rules_revision = call.found or "", runtime.catalog.latest.rules_revision
    try:
        with call.stage("check_result"):
            return await _ResultCheck(runtime, call, checked, covering).apply(result, masks_real)
    except Exception as error:
        log_unexpected(error)
        return CallResult.plain(withheld_by_accident(call, result.outcome))


class _ResultCheck:
    def __init__(self, runtime: Runtime, call: LiveCall, checked: CheckedCall, covering: CoveringRules) -> None:
        self._runtime, self._call, self._checked, self._covering = runtime, call, checked, covering
        self._snapshot = runtime.catalog.latest
        self._scan = Scan(self._snapshot.detectors)

    async def apply(self, result: CallResult, masks_real: bool) -> CallResult:
        runtime, call, checked, covering = self._runtime, self._call, self._checked, self._covering
        facts = await with_retry(partial(facts_of_call, runtime, checked.identity, call, covering, checked.consents))
        judge = partial(self._judge, facts, result, masks_real)
        payloads = [result.outcome, result.real, checked.job.input, checked.job.source_value]
        judgement, result = await run_scan(self._scan if covering.uses_detectors else None, payloads, judge)
        if judgement is None:
            return result
        if judgement.withholding:
            decisions = [each for each in judgement.decisions if each.verdict is not Verdict.CHECKED]
        else:
            decisions = await settle_checks(runtime, self._snapshot, call, judgement)
        call.rules |= {decision.rule.name: decision.recorded_verdict() for decision in decisions}
        found = judgement.found
        if withholding := [decision for decision in decisions if decision.denies]:
            found = found._replace(hidden=found.output)
            result = CallResult.plain(withheld(call, result.outcome, withholding))
        call.found = found.as_stored()
        return result

    def _judge(
        self, facts: dict[str, Any], result: CallResult, masks_real: bool
    ) -> tuple[Judgement | None, CallResult]:
        call, job, covering, found = self._call, self._checked.job, self._covering, None
        if covering.uses_detectors:
            found = FoundKinds.from_stored(call.found)
            if covering.reads_found:
                found = found._replace(input=self._scan.kinds_in(job.input) | self._scan.too_slow)
            call.found = found.as_stored()
        if not has_upstream_content(result.outcome):
            return None, result
        outcome = result.outcome | {"data": parsed(result.outcome["data"])}
        real = outcome["data"] if result.real is None else result.real
        if "input" in covering.reads:
            facts = facts | {"input": input_facts(self._checked.version.manifest.as_in_effect(job.input))}
        judgement = Judgement(covering.rules, facts, self._scan, outcome, real, found=found, source=job.source_value)
        masks, masked = judgement.masks, judgement.outcome
        if masked is outcome:
            return judgement, result
        if outcome["error"]:
            return judgement, CallResult.plain(self._without_quoted_result(masked))
        recorded = masked
        if result.recorded is not result.outcome:
            recorded = masks.of_outcome(result.recorded | {"data": parsed(result.recorded["data"])})
        real = masks.of_data(result.real) if masks_real else result.real
        result = replace(result, outcome=masked, recorded=recorded, real=real, unmasked=outcome)
        return judgement, replace(result, masked_texts=masks.texts())

    def _without_quoted_result(self, outcome: Outcome) -> Outcome:
        """The validator quotes the values that do not fit, in forms and in pieces that no mask would recognize."""
        if outcome["error"]["code"] != Code.OUTPUT_INVALID or not self._call.mismatched_fields:
            return outcome
        error = SkillwardError.from_body(outcome)
        fields = listed(sorted(self._call.mismatched_fields))
        error.message, error.details = msg("The result does not match the output schema: {why}", why=fields), []
        return outcome | error.as_body()


async def masked_for_parents(
    runtime: Runtime, child: LiveCall, parents: Sequence[tuple[LiveCall, CheckedCall]], result: CallResult
) -> CallResult:
    """Returns the copy of a child call's result to store. It lacks what its parents' rules may mask in their results.

    Otherwise the record of a step or a fallback would keep the value that is masked in the record of its parent.
    """
    rules = [rule for call, checked in parents for rule in await _masks_ahead(runtime, call, checked)]
    if not rules or not has_upstream_content(result.outcome):
        return result
    scan = Scan(runtime.catalog.latest.detectors)

    def mask() -> CallResult:
        masks = RuleMasks(scan, rules, any_shape=True)
        if any(rule.masked_kinds for rule in rules):
            scan.kinds_in(result.outcome["data"])  # One search of the whole is far quicker than one for each text.
        parent = parents[-1][1]
        if child.step and (steps := parent.version.manifest.steps):
            # The workflow's template may give one of this step's fields the name that a path has.
            outputs = {steps[child.step - 1].key: result.outcome["data"]}
            masks.learn_from_result(workflow_result(parent.version.manifest, {}, outputs))
        outcome = masks.of_outcome(result.outcome)
        recorded = outcome if result.recorded is result.outcome else masks.of_outcome(result.recorded)
        return replace(result, outcome=outcome, recorded=recorded, masked_texts=result.masked_texts | masks.texts())

    return await run_scan(scan, result.outcome, mask)


async def _masks_ahead(runtime: Runtime, call: LiveCall, checked: CheckedCall) -> list[CompiledRule]:
    """Returns the mask rules that may apply to the result of a call that has not ended."""
    covering = result_rules_of(runtime, checked)
    if covering is None or not (rules := [rule for rule in covering.rules if rule.masks and rule.enforced]):
        return []
    facts = await with_retry(partial(facts_of_call, runtime, checked.identity, call, covering, checked.consents))
    if "input" in covering.reads:
        facts["input"] = input_facts(checked.version.manifest.as_in_effect(checked.job.input))
    return [rule for rule in rules if rule.variables & {"output", "found"} or rule.judge(facts)]
