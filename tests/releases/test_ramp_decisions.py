"""The judgements that would take a day, or thousands of calls, to reach through a server."""

import random

import pytest

from skills_app.releases.ramp_decision import RampAction, RampStep, decide_step
from skills_app.stats.comparison import Z_95, Conclusion, compare, difference_interval, wilson
from skills_app.stats.gates import Gate
from skills_app.stats.totals import Totals

GATE = Gate(600, 20, 0.95, 1200)
ENDS = {"ok": (200, ""), "failed": (502, "UPSTREAM_ERROR"), "missing": (404, "UPSTREAM_REJECTED")}
ENDS |= {"unavailable": (503, "UNAVAILABLE"), "denied": (403, "POLICY_DENIED"), "invalid": (400, "VALIDATION_FAILED")}
ENDS |= {"not_configured": (500, "NOT_CONFIGURED")}


def totals(ms=10, **counts):
    made = Totals()
    for end, count in counts.items():
        for _ in range(count):
            made.count(*ENDS[end], ms)
    return made


@pytest.mark.parametrize(
    ("held", "newer", "older", "move"),
    [
        (899, totals(ok=500), totals(), RampAction.WAIT),
        (900, totals(ok=20), totals(), RampAction.ADVANCE),
        (900, totals(ok=19), totals(), RampAction.WAIT),
        (900, totals(ok=1, failed=1), totals(), RampAction.WAIT),
        (900, totals(ok=38, failed=2), totals(), RampAction.ADVANCE),
        (900, totals(ok=37, failed=3), totals(), RampAction.ROLL_BACK),
        (900, totals(1200, ok=20), totals(), RampAction.ADVANCE),
        (900, totals(1201, ok=20), totals(), RampAction.ROLL_BACK),
        (900, totals(ok=20, unavailable=50, denied=15), totals(ok=100), RampAction.ADVANCE),
        (900, totals(ok=20, not_configured=20), totals(ok=100), RampAction.ADVANCE),
        (900, totals(not_configured=50), totals(ok=100), RampAction.WAIT),
        (900, totals(ok=20, denied=50), totals(ok=200, denied=500), RampAction.ADVANCE),
        (900, totals(ok=20, denied=50), totals(), RampAction.ADVANCE),
        (900, totals(ok=20, denied=50), totals(ok=100), RampAction.ROLL_BACK),
        (900, totals(ok=30, invalid=12), totals(ok=700, invalid=300), RampAction.ADVANCE),
        (900, totals(ok=30, invalid=12), totals(ok=990, invalid=10), RampAction.ROLL_BACK),
        (900, totals(missing=20), totals(), RampAction.ROLL_BACK),
        (900, totals(ok=22, missing=73), totals(), RampAction.ROLL_BACK),
        (900, totals(ok=22, missing=73), totals(ok=220, missing=730), RampAction.ADVANCE),
        (900, totals(ok=70, missing=30), totals(), RampAction.ADVANCE),
        (900, totals(ok=70, missing=30), totals(ok=990, missing=10), RampAction.ROLL_BACK),
        (1, totals(failed=20), totals(), RampAction.ROLL_BACK),
        (1, totals(missing=20), totals(ok=100), RampAction.ROLL_BACK),
        (1, totals(ok=37, failed=3), totals(), RampAction.WAIT),
        (900 + 86_399, totals(ok=3), totals(), RampAction.WAIT),
        (900 + 86_400, totals(ok=3), totals(), RampAction.ASK_OWNER),
    ],
)
def test_a_step_is_judged_on_its_own_evidence(held, newer, older, move):
    assert decide_step(RampStep(0.05, 0.2, 900, held, newer, older), GATE, lambda: False).action is move


def test_intervals_match_published_values():
    # Newcombe, Statistics in Medicine 17 (1998): pages 857-872 for one rate, and 873-890 for a difference.
    assert wilson(81, 263, Z_95) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert difference_interval((56, 70), (48, 80), Z_95) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_equal_versions_are_rarely_told_apart_and_a_slower_one_is():
    chance = random.Random(1)

    def sample(calls, median_ms):
        made = Totals()
        for _ in range(calls):
            end = chance.choices(["ok", "failed", "invalid"], [90, 5, 5])[0]
            made.count(*ENDS[end], round(median_ms * chance.lognormvariate(0, 0.5)))
        return made

    verdicts = [measure.conclusion for _ in range(100) for measure in compare(sample(300, 200), sample(100, 200))]
    assert verdicts.count(Conclusion.BETTER) + verdicts.count(Conclusion.WORSE) <= 0.05 * len(verdicts)
    assert [measure.conclusion for measure in compare(sample(500, 200), sample(500, 400))[2:4]] == [
        Conclusion.WORSE
    ] * 2
