"""Replays recorded calls against one rule, to show what it would have decided had it been the only rule."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import timedelta

from django.db.models import Value

from policies.models import Actor, Phase
from policies.rules import STOPPING_VERDICTS, CompiledRule, Decision, Verdict
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.infra import clock
from skills_app.models import Call, CallKind, CallPayload, CallState
from skills_app.rules.replayed_calls import CannotJudgeError, Replayer
from skills_app.rules.simulation import may_ask_checkers

MAX_CALLS = 5000
REPLAY_DAYS = 7
_MAX_EXAMPLES = 20
_PAYLOAD_BATCH_SIZE = 100
# A checker may be slow or cost money, so a replay asks it about only this many calls.
_MAX_CHECKED = 20


@dataclass
class RuleReplay:
    # Whether there were more than MAX_CALLS calls, of which only the latest were read.
    is_cut_short: bool
    verdicts: Counter[str] = field(default_factory=Counter)
    # The number of calls that could not be judged, for each reason.
    unjudged: Counter[str] = field(default_factory=Counter)
    # The latest calls that the rule would have stopped or changed, each with its verdict.
    examples: list[tuple[Call, str]] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return self.verdicts.total() + self.unjudged.total()

    @property
    def verdict_counts(self) -> list[tuple[str, int]]:
        return self.verdicts.most_common()

    @property
    def unjudged_counts(self) -> list[tuple[str, int]]:
        return self.unjudged.most_common()


def replay(snapshot: Snapshot, rule: CompiledRule, days: int, actor: Actor) -> RuleReplay:
    covered = [
        name
        for name, skill in snapshot.skills.items()
        if any(rule.covers_skill(name, version.manifest.tags) for version in skill.versions.values())
    ]
    since = clock.now() - timedelta(days=days)
    calls = Call.objects.filter(kind=CallKind.CALL, skill_name__in=covered, created_at__gte=since).exclude(digest="")
    calls = calls.filter(state=CallState.SUCCEEDED) if rule.phase == Phase.RESULT else calls
    latest = list((calls.filter(agent_name__in=rule.agents) if rule.agents else calls)[: MAX_CALLS + 1])
    result, replayer = RuleReplay(len(latest) > MAX_CALLS), Replayer(snapshot, rule)
    reached = [call for call in reversed(latest[:MAX_CALLS]) if _reached_the_rules(call)]
    to_check = {call.pk for call in reached[-_MAX_CHECKED:]} if may_ask_checkers(actor) else set()
    # The checkers are asked side by side, so their verdicts come later.
    verdicts: list[tuple[Call, str | Future[list[Decision]]]] = []
    for call, *payloads in _with_payloads(reached, with_outcome=rule.phase == Phase.RESULT):
        try:
            if verdict := replayer.verdict(call, *payloads, asks_checker=call.pk in to_check):
                verdicts.append((call, verdict))
        except CannotJudgeError as reason:
            result.unjudged[reason.args[0]] += 1
    for call, given in verdicts:
        result.verdicts[verdict := given.result()[0].verdict.value if isinstance(given, Future) else given] += 1
        if verdict in (*STOPPING_VERDICTS, Verdict.MASKED):
            result.examples = [(call, verdict), *result.examples[: _MAX_EXAMPLES - 1]]
    return result


def _reached_the_rules(call: Call) -> bool:
    return any((stage["step"], stage["status"]) == ("check_consent", "ok") for stage in call.audit_trail)


def _with_payloads(calls: list[Call], *, with_outcome: bool) -> Iterator[tuple[Call, str, str]]:
    """Yields each call with the texts of its input and its outcome. One that is gone or not wanted is empty."""
    size = 1 if with_outcome else _PAYLOAD_BATCH_SIZE  # An outcome may be ten times as large as an input.
    for start in range(0, len(calls), size):
        batch = calls[start : start + size]
        kept = CallPayload.objects.filter(call__in=batch).exclude(erase_at__lte=clock.now())
        texts = {
            pk: rest for pk, *rest in kept.values_list("call_id", "input", "outcome" if with_outcome else Value(""))
        }
        for call in batch:
            given, outcome = texts.get(call.pk, ("", ""))
            yield call, given, outcome
