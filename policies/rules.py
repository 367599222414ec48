"""Rules as compiled values, and their verdicts on a call."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from enum import StrEnum
from typing import Any

from policies.expressions import Expression, ExpressionError, Facts, any_of, bind, compiled
from policies.models import Effect, Mode

# Windows are counted from here, so that one of 7d begins on Mondays.
_A_MONDAY = datetime(2001, 1, 1)  # noqa: DTZ001  A time on the wall clock.
OBSERVED = "observed:"
# Their joint condition is compiled during a call.
_MAX_CLEARED_AT_ONCE = 16


class Verdict(StrEnum):
    DENIED = "denied"
    FAILED = "failed"
    HELD = "held"
    COUNTED = "counted"
    THROTTLED = "throttled"
    CHARGED = "charged"
    OVER_BUDGET = "over_budget"
    PROVIDED = "provided"


_WHEN_IT_APPLIES = {
    Effect.DENY.value: Verdict.DENIED,
    Effect.REQUIRE_APPROVAL.value: Verdict.HELD,
    Effect.RATE_LIMIT.value: Verdict.COUNTED,
    Effect.BUDGET.value: Verdict.CHARGED,
    Effect.PROVIDE.value: Verdict.PROVIDED,
}


@dataclass(frozen=True)
class Limit:
    per: str
    seconds: int
    most: Decimal
    amount: Expression

    def subject(self, agent: str, user_id: str, context_id: str) -> tuple[str, ...]:
        """Whose limit a call counts against. A context is its agent's own, and so are calls with no user."""
        match self.per:
            case "user":
                return ("user", user_id) if user_id else ("user", "", agent)
            case "agent":
                return "agent", agent
            case "context":
                return "context", agent, context_id
        return ("all",)

    def window_end(self, now: datetime, zone: tzinfo) -> datetime:
        """Of the fixed window that holds `now`, by the zone's wall clock."""
        length = timedelta(seconds=self.seconds)
        passed = (now.astimezone(zone).replace(tzinfo=None) - _A_MONDAY) // length
        return (_A_MONDAY + (passed + 1) * length).replace(tzinfo=zone)


class CompiledRule:
    """A compiled rule. `window_seconds` is its limit's window, if it has one."""

    def __init__(self, rule_id: int, document: Mapping[str, Any], window_seconds: int) -> None:
        self.id, self.name, self.effect = rule_id, document["name"], document["effect"]
        # The installation's revision when it last changed.
        self.revision = 0
        self.skills, self.tags, self.agents = (frozenset(document.get(key, ())) for key in ("skills", "tags", "agents"))
        self._verdict = _WHEN_IT_APPLIES[self.effect]
        self.enforced = document.get("mode") != Mode.OBSERVE
        self.when = compiled(document.get("when", "true"))
        given = document.get("limit") or {"per": "all", "max": 0}
        self.limit = Limit(given["per"], window_seconds, Decimal(str(given["max"])), compiled(given.get("amount", "1")))
        self.values: dict[str, Any] = document.get("values", {})
        self.message: str = document.get("message", "")
        self.suggestion: str = document.get("suggestion", "")
        self.paths = list(dict.fromkeys([*self.when.paths, *self.limit.amount.paths]))
        self.variables = self.when.variables | self.limit.amount.variables

    def covers_skill(self, name: str, tags: Collection[str]) -> bool:
        return (not self.skills or name in self.skills) and (not self.tags or not self.tags.isdisjoint(tags))

    def covers_agent(self, name: str) -> bool:
        return not self.agents or name in self.agents

    def judge(self, facts: Facts) -> "Decision | None":
        """None when its condition is false. Whether a limit has room is for whoever keeps its count to say."""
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

    @property
    def denies(self) -> bool:
        return self.rule.enforced and self.verdict in (Verdict.DENIED, Verdict.FAILED)

    @property
    def holds_the_call(self) -> bool:
        return self.rule.enforced and self.verdict is Verdict.HELD

    def recorded(self, verdict: Verdict | None = None) -> str:
        return ("" if self.rule.enforced else OBSERVED) + (verdict or self.verdict)


class RuleSet:
    """Rules that judge together. Those that stop calls seldom apply, so one evaluation clears them all at once."""

    def __init__(self, rules: Sequence[CompiledRule]) -> None:
        seldom = [p for p in rules if p.effect in (Effect.DENY, Effect.REQUIRE_APPROVAL)][:_MAX_CLEARED_AT_ONCE]
        self._any_seldom = any_of([rule.when for rule in seldom])
        self._all, self._rest = rules, [rule for rule in rules if rule not in seldom]
        self._rest_reads = any(rule.paths for rule in self._rest)

    def judge(self, facts: dict[str, Any]) -> list[Decision]:
        try:
            asked = self._all if self._any_seldom.holds(facts) else self._rest
        except ExpressionError:
            asked = self._all
        bound = bind(facts) if self._rest_reads or asked is self._all else facts
        return [decision for rule in asked if (decision := rule.judge(bound))]


def provided_values(decisions: Iterable[Decision]) -> dict[str, Any]:
    """Where two rules give the same name, the later in the order of their own names wins."""
    given = (each.rule.values for each in decisions if each.verdict is Verdict.PROVIDED and each.rule.enforced)
    return {name: value for values in given for name, value in values.items()}
