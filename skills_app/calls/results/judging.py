"""Decides what the result rules say of one outcome. Real calls, simulations and replays all use this."""

from collections.abc import Sequence
from typing import Any

from policies.expressions import bind
from policies.rules import CompiledRule, Decision, Verdict
from skills_app.calls.checks.scans import with_scan_failures
from skills_app.calls.live import Outcome
from skills_app.calls.results.rule_masks import RuleMasks, beside_data
from skills_app.detection.kinds import FoundKinds
from skills_app.detection.scanning import Scan
from skills_app.errors import Code
from skills_app.formats.cel_values import output_facts

# An error with one of these codes may quote an upstream. Every other error is in Skillward's own words.
_QUOTING_CODES = (
    *(Code.UPSTREAM_REJECTED, Code.UPSTREAM_ERROR, Code.RATE_LIMIT_EXCEEDED, Code.NETWORK_ERROR, Code.OUTCOME_UNKNOWN),
    *(Code.OUTPUT_INVALID, Code.EXECUTION_FAILED, Code.VALIDATION_FAILED),
)


def has_upstream_content(outcome: Outcome) -> bool:
    return not outcome["error"] or outcome["error"]["code"] in _QUOTING_CODES or "server_output" in outcome


class Judgement:
    """Making one does all the work that grows with the outcome's size. Only the checkers are left to ask."""

    def __init__(
        self,
        rules: Sequence[CompiledRule],
        facts: dict[str, Any],
        scan: Scan,
        outcome: Outcome,
        real: Any,
        *,
        found: FoundKinds | None,
        source: Any = None,
    ) -> None:
        """`real` is the data before redaction. `source` is `Job.source_value`.

        `found` is what is known of the call so far. If it is None, no detector runs.
        """
        self._scan, self._real, self._source, self._error = scan, real, source, outcome["error"]
        self.found = found or FoundKinds()
        shown_kinds = frozenset[str]() if found is None else self._detect(outcome)
        facts = facts | {"found": self.found.as_facts()}
        if any("output" in rule.variables for rule in rules):
            facts["output"] = None if self._error else output_facts(real)
        bound = bind(facts) if any(rule.paths for rule in rules) else facts
        decisions = [decision for rule in rules if (decision := self._decide(rule, bound))]
        masking = [each.rule for each in decisions if each.verdict is Verdict.MASKED]
        self.masks = self._masks([rule for rule in masking if rule.enforced])
        self.outcome = self.masks.of_outcome(outcome) if any(rule.enforced for rule in masking) else outcome
        # Such a rule gets no verdict, so that a record shows only the rules that changed something.
        self.with_nothing_to_mask = [rule for rule in masking if not self._has_masked(rule, outcome)]
        self.decisions = [
            each
            for each in with_scan_failures(decisions, rules, scan)
            if each.verdict is not Verdict.MASKED or each.rule not in self.with_nothing_to_mask
        ]
        if found is not None:
            given = self._kinds_in(self.outcome) if self.masks.paths else shown_kinds - self.masks.kinds
            self.found = self.found._replace(hidden=self.found.output - given)

    @property
    def withholding(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.denies]

    def _kinds_in(self, outcome: Outcome) -> frozenset[str]:
        return self._scan.kinds_in([outcome["data"], beside_data(outcome)])

    def _detect(self, outcome: Outcome) -> frozenset[str]:
        """Returns the kinds in the caller's copy. Those that redaction has already masked count as found too."""
        kinds = shown = self._kinds_in(outcome)
        if not self._error and self._real != outcome["data"]:
            kinds |= self._scan.kinds_in(self._real)
        self.found = self.found._replace(output=self.found.output | kinds | self._scan.too_slow)
        return shown

    def _decide(self, rule: CompiledRule, facts: Any) -> Decision | None:
        if not (self._error and "output" in rule.variables):
            return rule.judge(facts)
        # An error has no `output`. Masking it does no harm, but withholding every error would hide useful reasons.
        if rule.masks:
            return Decision(rule, Verdict.MASKED)
        decision = rule.judge(facts)
        has_failed = decision is not None and decision.verdict is Verdict.FAILED
        return None if has_failed and self._error["code"] != Code.OUTPUT_INVALID else decision

    def _masks(self, rules: Sequence[CompiledRule]) -> RuleMasks:
        masks = RuleMasks(self._scan, rules, any_shape=bool(self._error))
        masks.learn(self._source)
        return masks

    def _has_masked(self, rule: CompiledRule, outcome: Outcome) -> bool:
        if rule.enforced:
            return self.masks.has_applied(rule)
        (masks := self._masks([rule])).of_outcome(outcome)
        return masks.has_applied(rule)
