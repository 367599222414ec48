"""Runs detectors for a call without holding up the event loop, and fails the rules that they could not serve."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from policies.rules import CompiledRule, Decision, Verdict
from skills_app.detection.scanning import Scan
from skills_app.infra import large_payloads
from skills_app.messages import msg

T = TypeVar("T")


async def run_scan(scan: Scan | None, value: Any, work: Callable[[], T]) -> T:
    """Calls a function whose cost grows with `value`, and that uses `scan` if one is given."""
    if large_payloads.is_large(value):
        return await large_payloads.run(work)
    # One of security's patterns may be slow even on a small value.
    return await asyncio.to_thread(work) if scan and scan.detectors.patterns else work()


def with_scan_failures(decisions: list[Decision], rules: Sequence[CompiledRule], scan: Scan) -> list[Decision]:
    """Replaces the decision of each rule that needs a kind whose detector is too slow or is gone."""
    by_rule = {decision.rule: decision for decision in decisions}
    for rule in rules:
        masked = set(rule.masked_kinds if rule in by_rule else ())
        if slow := scan.too_slow if "found" in rule.variables else scan.too_slow & masked:
            by_rule[rule] = Decision(
                rule, Verdict.FAILED, cause=msg("the detector {name} was too slow", name=min(slow))
            )
        elif gone := masked.difference(scan.detectors.kinds):
            by_rule[rule] = Decision(rule, Verdict.FAILED, cause=msg("there is no detector {name}", name=min(gone)))
    return [by_rule[rule] for rule in rules if rule in by_rule]
