"""Asks the checkers about a result."""

from dataclasses import replace

from policies.rules import Decision, Verdict
from skills_app.calls.checks.checkers import ask_checkers
from skills_app.calls.checks.scans import run_scan
from skills_app.calls.live import LiveCall
from skills_app.calls.results.judging import Judgement
from skills_app.calls.results.rule_masks import beside_data
from skills_app.calls.rule_errors import MAX_REASON_LENGTH
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.detection.repeats import Repeats
from skills_app.detection.scanning import Scan
from skills_app.messages import shorten


async def settle_checks(runtime: Runtime, snapshot: Snapshot, call: LiveCall, judgement: Judgement) -> list[Decision]:
    """Asks the checkers about the masked outcome, so that a mask also keeps a value from a checker's vendor."""
    if not any(decision.verdict is Verdict.CHECKED for decision in judgement.decisions):
        return judgement.decisions
    outcome = judgement.outcome
    others = [beside] if (beside := beside_data(outcome)) else []
    decisions = await ask_checkers(
        runtime, snapshot, call, judgement.decisions, others if outcome["error"] else [outcome["data"], *others]
    )
    scan = Scan(snapshot.detectors)

    def with_masked_reason(decision: Decision) -> Decision:
        """A checker's reason often quotes the very value that it objects to."""
        if decision.verdict is not Verdict.WITHHELD or not decision.cause:
            return decision
        reason = Repeats(judgement.masks.texts()).masked(scan.masked(decision.cause, scan.detectors.kinds, {}))
        return replace(decision, cause="" if scan.too_slow else shorten(reason, MAX_REASON_LENGTH))

    reasons = [decision.cause for decision in decisions]
    return await run_scan(scan, reasons, lambda: list(map(with_masked_reason, decisions)))
