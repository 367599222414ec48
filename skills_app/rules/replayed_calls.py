"""Judges one recorded call for `replay.py`, from what its record still holds."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Any
from uuid import UUID

from django.utils import timezone

from policies.consents import consent_facts
from policies.expressions import bind
from policies.models import Phase
from policies.rules import CompiledRule, Decision, Verdict
from skills_app.calls.checks.checkers import ask_checkers
from skills_app.calls.checks.rule_variables import History, agent_facts, skill_facts, user_facts
from skills_app.calls.checks.scans import with_scan_failures
from skills_app.calls.live import LiveCall
from skills_app.calls.ownership import calls_in_context
from skills_app.calls.results.checking import settle_checks
from skills_app.calls.results.judging import Judgement
from skills_app.calls.runtime import current_runtime
from skills_app.calls.snapshot.cache import read_consents, read_profile
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry, find_caller
from skills_app.calls.snapshot.people import read_person, read_user_groups
from skills_app.calls.storage.budgets import had_no_effect
from skills_app.calls.storage.samples import read_stored_input
from skills_app.detection.kinds import FoundKinds
from skills_app.detection.scanning import Scan
from skills_app.formats.cel_values import input_facts
from skills_app.formats.jsontext import from_json, to_json
from skills_app.infra import clock
from skills_app.messages import msg
from skills_app.models import Call, CallPayload, CallState
from skills_app.rules.simulation import NOT_ASKED, NOT_MET
from skills_app.schemas.redaction import MASK


class CannotJudgeError(Exception):
    pass


def _whole_input(text: str) -> Any:
    if not text:
        raise CannotJudgeError(msg("Its input is no longer kept."))
    given, is_sample = read_stored_input(text)
    if is_sample:
        raise CannotJudgeError(msg("Only a sample of its input was kept."))
    return given


def _require_unmasked(value: Any, paths: Iterable[Sequence[str]]) -> None:
    for steps in paths:
        part = value
        for step in steps:
            part = part.get(step) if isinstance(part, dict) else part
        if MASK in to_json(part):
            raise CannotJudgeError(msg("The rule reads a value that is masked in its record."))


class Replayer:
    """Judges calls, which must be given oldest first, and keeps its own counts for a rate limit or a budget."""

    def __init__(self, snapshot: Snapshot, rule: CompiledRule) -> None:
        self._snapshot, self._rule = snapshot, rule
        self._caller, self._person = cache(partial(find_caller, snapshot)), cache(read_person)
        self._profile, self._groups = cache(read_profile), cache(read_user_groups)
        self._contexts: dict[tuple[int, str, str], tuple[History, list[Any]]] = {}
        self._spent: defaultdict[Any, Decimal] = defaultdict(Decimal)
        self._counted: defaultdict[Any, list[datetime]] = defaultdict(list)

    def verdict(
        self, call: Call, given: str, outcome: str, *, asks_checker: bool
    ) -> str | Future[list[Decision]] | None:
        """Returns the rule's verdict on the call, or None if the rule does not cover it."""
        rule, version = self._rule, self._snapshot.version(call.skill_name, call.skill_version)
        if version is None or version.digest != call.digest:
            raise CannotJudgeError(msg("Its version has been replaced or deleted."))
        if not rule.covers_skill(call.skill_name, version.manifest.tags):
            return None
        facts, scan, found = self._facts(call, version, given), Scan(self._snapshot.detectors), None
        if rule.uses_detectors:
            found = FoundKinds.from_stored(call.found)
            if "found" in rule.variables and not all(path[:2] == ("found", "output") for path in self._paths("found")):
                found = found.union(FoundKinds(scan.kinds_in(_whole_input(given))))
            facts["found"] = found.as_facts()
        if rule.phase == Phase.RESULT:
            decisions = (judgement := self._judge_result(facts, scan, outcome, found)).decisions
        else:
            decisions = with_scan_failures(list(filter(None, [rule.judge(bind(facts))])), [rule], scan)
        if not decisions:
            return NOT_MET
        if decisions[0].verdict is not Verdict.CHECKED:
            return self._apply_limit(call, decisions[0].for_user(call.user_id)).value
        if not asks_checker:
            return NOT_ASKED
        runtime = current_runtime()
        asker = LiveCall(
            **{name: getattr(call, name) for name in ("agent_name", "user_id", "context_id", "skill_name")}
        )
        if rule.phase == Phase.RESULT:
            return runtime.submit(settle_checks(runtime, self._snapshot, asker, judgement))
        return runtime.submit(ask_checkers(runtime, self._snapshot, asker, decisions, [_whole_input(given)]))

    def _paths(self, variable: str) -> list[tuple[str, ...]]:
        return [path for path in self._rule.paths if path[0] == variable]

    def _judge_result(self, facts: dict[str, Any], scan: Scan, text: str, found: FoundKinds | None) -> Judgement:
        if not text:
            raise CannotJudgeError(msg("Its result is no longer kept."))
        data = (outcome := from_json(text))["data"]
        _require_unmasked(data, (path[1:] for path in self._paths("output")))
        judgement = Judgement([self._rule], facts, scan, outcome, data, found=found)
        depends_on_data = judgement.with_nothing_to_mask or self._paths("found")
        if depends_on_data and not judgement.decisions and MASK in text:
            raise CannotJudgeError(msg("Parts of its result are masked in its record."))
        return judgement

    def _facts(self, call: Call, version: VersionEntry, given: str) -> dict[str, Any]:
        readers = {
            "input": lambda: self._input(version, given),
            "skill": lambda: skill_facts(version),
            "agent": lambda: self._agent(call),
            "user": lambda: user_facts(self._profile(call.user_id), self._groups(call.user_id), call),
            "consent": lambda: self._consent(call),
            "history": lambda: self._history(call),
            "now": lambda: call.created_at,
        }
        return {name: read() for name, read in readers.items() if name in self._rule.variables}

    def _input(self, version: VersionEntry, text: str) -> Any:
        _require_unmasked(given := _whole_input(text), (path[1:] for path in self._paths("input")))
        return input_facts(version.manifest.as_in_effect(given))

    def _agent(self, call: Call) -> dict[str, Any]:
        if call.client_name:
            caller = person.through_client(call.client_name) if (person := self._person(call.agent_id)) else None
        else:
            caller = self._caller(call.agent_id)
        if caller is None:
            raise CannotJudgeError(msg("Its agent has been deactivated."))
        return agent_facts(caller)

    def _consent(self, call: Call) -> dict[str, Any] | None:
        if len(consents := read_consents(*call.consent_ids)) < len(call.consent_ids):
            raise CannotJudgeError(msg("Its consent has been erased."))
        return consent_facts(consents)

    def _history(self, call: Call) -> list[dict[str, Any]]:
        if (key := (call.agent_id, call.context_id, call.user_id)) not in self._contexts:
            columns = ("id", "skill_name", "skill_version", "state", "found", "created_at")
            self._contexts[key] = History(self._snapshot), list(calls_in_context(call).values_list(*columns))
        history, newest_first = self._contexts[key]
        while newest_first and newest_first[-1][0] < call.pk:
            pk, name, number, state, found, created_at = newest_first.pop()
            if found is None and self._rule.reads_found_in_history:
                found = self._found_in_record(pk)
            history.add(name, number, state, found, created_at)
        return history.summaries()

    def _found_in_record(self, call_id: UUID) -> str:
        """Searches what is kept of an earlier call, since no rule had the detectors run when it was made."""
        kept = CallPayload.objects.filter(pk=call_id).exclude(erase_at__lte=clock.now())
        given, outcome = kept.values_list("input", "outcome").first() or ("", "")
        scan, data = Scan(self._snapshot.detectors), from_json(outcome)["data"] if outcome else None
        return FoundKinds(scan.kinds_in(read_stored_input(given)[0]), scan.kinds_in(data)).as_stored()

    def _apply_limit(self, call: Call, decision: Decision) -> Verdict:
        limit, at = self._rule.limit, call.created_at
        subject = limit.subject(call.agent_name, call.user_id, call.context_id)
        if decision.verdict is Verdict.COUNTED:
            times = self._counted[subject]
            if len(times) - bisect_right(times, at - timedelta(seconds=limit.seconds)) >= limit.max_amount:
                return Verdict.THROTTLED
            times.append(at)
        elif decision.verdict is Verdict.CHARGED:
            key = subject, limit.window_end(at, timezone.get_default_timezone())
            if self._spent[key] + decision.amount > limit.max_amount:
                return Verdict.OVER_BUDGET
            if call.state != CallState.FAILED or not had_no_effect(call):
                self._spent[key] += decision.amount
        return decision.verdict
