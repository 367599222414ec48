"""What a ramp does next: a pure function of its state, the totals and the time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from skills_app.formats.durations import rough_duration
from skills_app.messages import joined, msg, phrase
from skills_app.stats.comparison import Z_999
from skills_app.stats.gates import Gate, as_percent, is_significantly_higher
from skills_app.stats.totals import Totals

DEFAULT_STEPS = (0.01, 0.05, 0.2, 1.0)
DEFAULT_HOLD = "15m"
MAX_STEPS = 100
_SECONDS_UNTIL_OWNER_IS_ASKED = 86_400


class RampAction(Enum):
    WAIT = auto()
    ASK_OWNER = auto()
    ADVANCE = auto()
    ROLL_BACK = auto()


@dataclass(frozen=True)
class RampDecision:
    action: RampAction
    reason: str


@dataclass(frozen=True)
class RampStep:
    ratio: float
    next_ratio: float | None
    hold_seconds: int
    seconds_held: float
    # The calls routed to the version since the step began, and the older version's calls for comparison.
    totals: Totals
    baseline: Totals


def next_ratio(steps: Sequence[float], ratio: float) -> float | None:
    return next((step for step in steps if step > ratio), None)


def decide_step(step: RampStep, gate: Gate, may_be_skipped: Callable[[], bool]) -> RampDecision:
    """Rolls back if the calls are bad, waits until the hold ends, and then advances if enough calls succeeded.

    With too few calls, it skips the step if that is allowed. Otherwise it waits, and asks an owner after a day.
    """
    totals, needed = step.totals, max(gate.min_calls, 1)
    onward = msg("finishes") if step.next_ratio is None else msg("goes to {ratio}", ratio=as_percent(step.next_ratio))
    facts = {"ratio": as_percent(step.ratio), "onward": onward, "good": totals.successes, "needed": needed}
    left = step.hold_seconds - step.seconds_held
    # A step is judged every second of its hold, so it takes 99.9% confidence, or chance would fail a good version.
    if reasons := _reasons_to_roll_back(step, gate, Z_999 if left > 0 else 0):
        return RampDecision(RampAction.ROLL_BACK, joined(reasons))
    if left > 0:
        text = phrase(
            "The ramp holds {ratio} for {left} more, then {onward} if its calls meet the gate, or rolls back if not."
        )
        return RampDecision(RampAction.WAIT, msg(text, left=rough_duration(left), **facts))
    if totals.successes >= needed:
        text = phrase("At {ratio}, {good} successful calls met the gate, so the ramp {onward}.")
        return RampDecision(RampAction.ADVANCE, msg(text, **facts))
    if not totals.calls and may_be_skipped():
        text = phrase("{ratio} of users includes no recent caller, so the ramp {onward}.")
        return RampDecision(RampAction.ADVANCE, msg(text, **facts))
    if step.seconds_held - step.hold_seconds >= _SECONDS_UNTIL_OWNER_IS_ASKED:
        text = phrase(
            "The ramp has waited a day at {ratio} with {good} of the {needed} successful calls that it needs. "
            "Set the share yourself, lower the gate, or leave it waiting."
        )
        return RampDecision(RampAction.ASK_OWNER, msg(text, **facts))
    text = phrase(
        "The ramp waits at {ratio} for more calls: it has {good} of the {needed} successful ones that it needs."
    )
    return RampDecision(RampAction.WAIT, msg(text, **facts))


def _reasons_to_roll_back(step: RampStep, gate: Gate, z: float) -> list[str]:
    totals, baseline = step.totals, step.baseline
    if totals.answered >= max(gate.min_calls, 1) and (failures := gate.failures(totals, baseline, z)):
        return failures
    # Invalid input counts too, because this version's contract or description may be misleading its callers.
    refused, old_refused = totals.invalid_or_upstream_4xx, baseline.invalid_or_upstream_4xx
    if is_significantly_higher((refused, totals.attempted), (old_refused, baseline.attempted), z):
        text = phrase(
            "{refused} of {calls} calls had invalid input or an upstream 4xx, "
            "against {old} of {all} on the older version."
        )
        return [msg(text, refused=refused, calls=totals.attempted, old=old_refused, all=baseline.attempted)]
    # Denials are usually the callers' fault, so they count only when more than half of the calls are denied.
    (denied, calls), (old, old_calls) = totals.denials, baseline.denials
    is_majority = 2 * denied > calls >= gate.min_calls and old_calls >= gate.min_calls
    if is_majority and is_significantly_higher(totals.denials, baseline.denials, z):
        text = phrase(
            "{denied} of {calls} calls were denied or throttled, against {old} of {all} on the older version."
        )
        return [msg(text, denied=denied, calls=calls, old=old, all=old_calls)]
    return []
