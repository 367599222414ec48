"""Compiled rules, and their decisions on a call."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from enum import StrEnum
from typing import Any

from policies.approvers import DEFAULT_APPROVERS, USER
from policies.expressions import Expression, ExpressionError, Facts, any_of, bind, compiled
from policies.models import Effect, Mode, Phase

# Windows are counted from this date, so that a window of 7d begins on a Monday.
_WINDOW_EPOCH = datetime(2001, 1, 1)  # noqa: DTZ001  This is a local time in any zone.
OBSERVED = "observed:"
# The `cause` of a denial by a rule that wants the confirmation of a user whom the call does not name.
NO_USER = "no user"
# `RuleSet` combines at most this many conditions, because the combined condition is compiled during a call.
_MAX_COMBINED = 16
_FIELD_FOUND = re.compile(r"""\.\??found\b|["']found["']""")


class Verdict(StrEnum):
    DENIED = "denied"
    FAILED = "failed"
    HELD = "held"
    COUNTED = "counted"
    THROTTLED = "throttled"
    CHARGED = "charged"
    OVER_BUDGET = "over_budget"
    PROVIDED = "provided"
    MASKED = "masked"
    WITHHELD = "withheld"
    CHECKED = "checked"


# With these, a rule stops a call or keeps its result from the caller.
STOPPING_VERDICTS = (
    *(Verdict.DENIED, Verdict.FAILED, Verdict.HELD),
    *(Verdict.THROTTLED, Verdict.OVER_BUDGET, Verdict.WITHHELD),
)


_VERDICT_BY_EFFECT = {
    Effect.DENY.value: Verdict.DENIED,
    Effect.REQUIRE_APPROVAL.value: Verdict.HELD,
    Effect.RATE_LIMIT.value: Verdict.COUNTED,
    Effect.BUDGET.value: Verdict.CHARGED,
    Effect.PROVIDE.value: Verdict.PROVIDED,
    Effect.MASK.value: Verdict.MASKED,
    Effect.WITHHOLD.value: Verdict.WITHHELD,
    Effect.CHECK.value: Verdict.CHECKED,
}


@dataclass(frozen=True)
class Limit:
    per: str
    seconds: int
    max_amount: Decimal
    amount: Expression

    def subject(self, agent: str, user_id: str, context_id: str) -> tuple[str, ...]:
        """Returns whose limit a call counts against. Contexts, and calls with no user, are counted for each agent."""
        match self.per:
            case "user":
                return ("user", user_id) if user_id else ("user", "", agent)
            case "agent":
                return "agent", agent
            case "context":
                return "context", agent, context_id
        return ("all",)

    def window_end(self, now: datetime, zone: tzinfo) -> datetime:
        """Returns the end of the fixed window that contains `now`. Windows follow the local time in `zone`."""
        length = timedelta(seconds=self.seconds)
        passed = (now.astimezone(zone).replace(tzinfo=None) - _WINDOW_EPOCH) // length
        return (_WINDOW_EPOCH + (passed + 1) * length).replace(tzinfo=zone)


class CompiledRule:
    """A rule that is ready to evaluate. `window_seconds` is the window of its limit, if it has a limit."""

    def __init__(self, rule_id: int, document: Mapping[str, Any], window_seconds: int) -> None:
        self.id, self.name, self.effect = rule_id, document["name"], document["effect"]
        # The installation's revision when the rule last changed.
        self.revision = 0
        self.skills, self.tags, self.agents = (frozenset(document.get(key, ())) for key in ("skills", "tags", "agents"))
        self._verdict = _VERDICT_BY_EFFECT[self.effect]
        self.enforced = document.get("mode") != Mode.OBSERVE
        self.phase: str = document.get("phase", Phase.CALL.value)
        self.when = compiled(document.get("when", "true"))
        given = document.get("limit") or {"per": "all", "max": 0}
        self.limit = Limit(given["per"], window_seconds, Decimal(str(given["max"])), compiled(given.get("amount", "1")))
        self.approvers: tuple[str, ...] = tuple(document.get("approvers", DEFAULT_APPROVERS))
        self.values: dict[str, Any] = document.get("values", {})
        self.masked_kinds, self.masked_paths = (tuple(document.get("mask", {}).get(k, ())) for k in ("kinds", "paths"))
        self.masks = self.effect == Effect.MASK
        self.checker: str = document.get("checker", "")
        self.message: str = document.get("message", "")
        self.suggestion: str = document.get("suggestion", "")
        self.paths = list(dict.fromkeys([*self.when.paths, *self.limit.amount.paths]))
        self.variables = self.when.variables | self.limit.amount.variables
        self.uses_detectors = bool(self.masked_kinds) or "found" in self.variables
        # Such a rule needs the detectors to run on all its agents' calls, since any of them may be in a history.
        self.reads_found_in_history = "history" in self.variables and bool(
            _FIELD_FOUND.search(f"{self.when.text} {self.limit.amount.text}")
        )

    def covers_skill(self, name: str, tags: Collection[str]) -> bool:
        return (not self.skills or name in self.skills) and (not self.tags or not self.tags.isdisjoint(tags))

    def covers_agent(self, name: str) -> bool:
        return not self.agents or name in self.agents

    def judge(self, facts: Facts) -> "Decision | None":
        """Returns the decision, or None if the condition is false. The caller applies limits, masks and checkers."""
        try:
            if not self.when.holds(facts):
                return None
            if self._verdict is Verdict.CHARGED:
                return Decision(self, self._verdict, self.limit.amount.amount(facts))
        except ExpressionError as error:
            return Decision(self, Verdict.FAILED, cause=str(error))
        return Decision(self, self._verdict)


@dataclass(slots=True)
class Decision:
    rule: CompiledRule
    verdict: Verdict
    amount: Decimal = Decimal(1)
    cause: str = ""

    def for_user(self, user_id: str) -> "Decision":
        """Returns a denial in place of a hold that only the call's user could approve, if the call has no user."""
        is_undecidable = self.verdict is Verdict.HELD and not user_id and self.rule.approvers == (USER,)
        return Decision(self.rule, Verdict.DENIED, cause=NO_USER) if is_undecidable else self

    @property
    def denies(self) -> bool:
        return self.rule.enforced and self.verdict in (Verdict.DENIED, Verdict.FAILED, Verdict.WITHHELD)

    @property
    def needs_approval(self) -> bool:
        return self.rule.enforced and self.verdict is Verdict.HELD

    def recorded_verdict(self, verdict: Verdict | None = None) -> str:
        return ("" if self.rule.enforced else OBSERVED) + (verdict or self.verdict)


class RuleSet:
    """Rules that are evaluated together.

    Deny and approval rules seldom apply, so one combined condition is tried first. If it is false, they are skipped.
    """

    def __init__(self, rules: Sequence[CompiledRule]) -> None:
        blocking = [rule for rule in rules if rule.effect in (Effect.DENY, Effect.REQUIRE_APPROVAL)][:_MAX_COMBINED]
        self._any_blocking = any_of([rule.when for rule in blocking])
        self._all, self._rest = rules, [rule for rule in rules if rule not in blocking]
        self._rest_reads_facts = any(rule.paths for rule in self._rest)

    def judge(self, facts: dict[str, Any]) -> list[Decision]:
        try:
            to_evaluate = self._all if self._any_blocking.holds(facts) else self._rest
        except ExpressionError:
            to_evaluate = self._all
        bound = bind(facts) if self._rest_reads_facts or to_evaluate is self._all else facts
        return [decision for rule in to_evaluate if (decision := rule.judge(bound))]


def provided_values(decisions: Iterable[Decision]) -> dict[str, Any]:
    """Merges the values that enforced rules provide. If two give the same key, the rule whose name sorts last wins."""
    given = (each.rule.values for each in decisions if each.verdict is Verdict.PROVIDED and each.rule.enforced)
    return {name: value for values in given for name, value in values.items()}
