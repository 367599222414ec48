"""Checks a detector before it is saved, and tries detectors on sample text."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from policies.models import Detector, Rule
from skills_app.changes.refusals import invalid
from skills_app.detection.detectors import Detectors
from skills_app.detection.kinds import BUILT_IN_KINDS
from skills_app.detection.scanning import Scan
from skills_app.messages import msg

MAX_DETECTORS, MAX_PATTERN_LENGTH, MAX_SAMPLE_LENGTH = 50, 2000, 20_000
_NAME = re.compile(r"[^\W\d_][\w-]{0,39}")
# The first two are the fields of a rule's `found`, and the last is a route.
_RESERVED = ("input", "output", "try")


def known_kinds() -> list[str]:
    return [*BUILT_IN_KINDS, *Detector.objects.values_list("name", flat=True)]


def check_detector(name: str, pattern: str) -> None:
    if not _NAME.fullmatch(name) or name in _RESERVED:
        fix = msg("Use at most 40 letters, digits, _ and -, starting with a letter, such as employee_id.")
        raise invalid("name", msg("That cannot be a detector's name."), fix)
    if name in BUILT_IN_KINDS:
        raise invalid("name", msg("{name} is a built-in kind.", name=name), msg("Choose another name."))
    check_pattern(pattern)


def check_pattern(pattern: str) -> None:
    from skills_app.detection.patterns import CustomPattern, PatternError

    try:
        CustomPattern(pattern)
    except PatternError as error:
        fix = msg("Write RE2, such as EMP-[0-9]{{6}}. It has no lookahead, lookbehind or backreference.")
        if r"\u" in pattern:
            fix = msg(
                "In RE2, write a character as {one}, and any Chinese one as {any}.", one=r"\x{4e00}", any=r"\p{Han}"
            )
        raise invalid("pattern", msg("The pattern cannot be used: {why}.", why=error.args[0]), fix) from None


def rules_that_name(kind: str) -> list[Rule]:
    def names_it(rule: Rule) -> bool:
        is_in_condition = "found" in rule.when and any(quote + kind + quote in rule.when for quote in "\"'")
        return is_in_condition or kind in (rule.mask or {}).get("kinds", ())

    return list(filter(names_it, Rule.objects.all()))


class SampleMatch(NamedTuple):
    kind: str
    text: str


@dataclass(frozen=True)
class TriedSample:
    matches: list[SampleMatch]
    masked: str


def try_on_sample(sample: str, pattern: str = "") -> TriedSample:
    """Searches the sample as a call's result would be. Without a `pattern`, it uses every detector that is saved."""
    if pattern:
        check_pattern(pattern)
    patterns = {"pattern": pattern} if pattern else dict(Detector.objects.values_list("name", "pattern"))
    scan, kind_by_text = Scan(Detectors(patterns)), dict[str, str]()
    scan.kinds_in(sample)
    masked = scan.masked(sample, patterns if pattern else scan.detectors.kinds, kind_by_text)
    if scan.too_slow:
        problem = msg("The search for {name} was too slow on this sample.", name=min(scan.too_slow))
        raise invalid("pattern", problem, msg("Make the pattern simpler, or calls that meet such a text will fail."))
    return TriedSample([SampleMatch(kind, text) for text, kind in kind_by_text.items()], masked)
