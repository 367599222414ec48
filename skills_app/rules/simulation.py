"""Works out each rule's verdict on a simulated call, and explains it. Nothing is counted, spent or recorded."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any

from policies.expressions import ExpressionError, Facts, bind, compiled
from policies.models import Actor, Effect, Phase
from policies.roles import RolePermission
from policies.rules import NO_USER, CompiledRule, Decision, Verdict
from skills_app.calls.checks.checkers import ask_checkers
from skills_app.calls.checks.rule_variables import History, agent_facts, skill_facts, user_facts
from skills_app.calls.checks.rules import rate_of
from skills_app.calls.checks.scans import with_scan_failures
from skills_app.calls.checks.workflow_steps import check_size
from skills_app.calls.live import LiveCall, success
from skills_app.calls.results.checking import settle_checks
from skills_app.calls.results.judging import Judgement
from skills_app.calls.rule_errors import MAX_REASON_LENGTH, describe_limit, format_amount
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.cache import read_profile
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.calls.snapshot.people import read_user_groups
from skills_app.calls.storage.budgets import charges_for, read_spent
from skills_app.detection.kinds import FoundKinds
from skills_app.detection.scanning import Scan
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.manifests.steps import Step
from skills_app.messages import joined, msg, shorten
from skills_app.models import CallState
from skills_app.models.holds import in_words
from skills_app.rules.simulated_calls import SimulatedCall, simulated_steps
from skills_app.schemas.redaction import Secrets, redact

NOT_COVERED, NOT_MET, NOT_ASKED = "not_covered", "not_met", "not_asked"
# In order of precedence, as in a real call: the first of these verdicts that an enforced rule gives is the result.
_DECISIONS = {
    Verdict.DENIED: Code.POLICY_DENIED.value,
    Verdict.FAILED: Code.POLICY_DENIED.value,
    Verdict.THROTTLED: Code.THROTTLED.value,
    Verdict.OVER_BUDGET: Code.BUDGET_EXCEEDED.value,
    Verdict.HELD: CallState.AWAITING_APPROVAL.value,
}
_ALLOWED = "allowed"
_GOES_ON = (_ALLOWED, CallState.AWAITING_APPROVAL.value)
_MAX_VALUES_SHOWN = 8


@dataclass(frozen=True)
class RuleExplanation:
    rule: str
    effect: str
    enforced: bool
    verdict: str
    explanation: str


@dataclass(frozen=True)
class Simulation:
    # Either "allowed", "awaiting_approval" or an error code. For a workflow it covers the steps too.
    decision: str
    rules: list[RuleExplanation]
    skill: str
    # The step at which a workflow is refused or held. `problem` says why, if that step cannot be called at all.
    step: int | None = None
    problem: str = ""
    steps: list["Simulation"] = field(default_factory=list)
    # What the agent would get, if a rule masks the result.
    masked_output: Any = None


def may_ask_checkers(actor: Actor) -> bool:
    """Asking sends data to a skill that the actor may have no grant on, so it takes the right to make such a rule."""
    return actor.may(RolePermission.EDIT_RULES)


def simulate(
    runtime: Runtime, snapshot: Snapshot, call: SimulatedCall, actor: Actor, draft: CompiledRule | None = None
) -> Simulation:
    """Judges the call by every rule. `draft` is an unsaved rule, which replaces any saved rule of the same name."""
    rules = {rule.name: rule for rule in (*snapshot.rules, *filter(None, [draft]))}
    simulator = partial(_Simulator, runtime, snapshot, list(rules.values()), may_ask_checkers(actor))
    return _simulate(simulator, snapshot, call, [])


def _simulate(
    simulator_for: Callable[[SimulatedCall], "_Simulator"],
    snapshot: Snapshot,
    call: SimulatedCall,
    made: list[Step],
    level: int = 1,
) -> Simulation:
    simulator = simulator_for(call)
    of_call, of_result = simulator.explain_call(), simulator.explain_result()
    verdicts = {each.verdict for each in of_call if each.enforced}
    decision = next((decision for verdict, decision in _DECISIONS.items() if verdict in verdicts), _ALLOWED)
    explained = sorted(of_call + of_result, key=lambda each: (each.verdict == NOT_COVERED, each.verdict == NOT_MET))
    result = Simulation(decision, explained, str(call.version.manifest))
    try:
        for step, child in simulated_steps(snapshot, call) if decision in _GOES_ON else ():
            made.append(step)
            check_size(level, len(made))
            result.steps.append(inner := _simulate(simulator_for, snapshot, child, made, level + 1))
            if inner.decision not in _GOES_ON:
                return replace(result, decision=inner.decision, step=step.number)
            if inner.decision != _ALLOWED and result.decision == _ALLOWED:
                result = replace(result, decision=inner.decision, step=step.number)
    except SkillwardError as error:
        return replace(result, decision=error.code.value, step=len(result.steps) + 1, problem=error.message)
    if result.decision not in _GOES_ON:
        return result
    if any(each.enforced and each.verdict in (Verdict.WITHHELD, Verdict.FAILED) for each in of_result):
        return replace(result, decision=Code.RESULT_WITHHELD.value, step=None)
    return replace(result, masked_output=simulator.masked_output)


class _Simulator:
    def __init__(
        self, runtime: Runtime, snapshot: Snapshot, rules: list[CompiledRule], asks_checkers: bool, call: SimulatedCall
    ) -> None:
        self._runtime, self._snapshot, self._rules, self._asks_checkers = runtime, snapshot, rules, asks_checkers
        self._simulated, who, manifest = call, call.audience, call.version.manifest
        self._call = LiveCall(agent_name=who.caller.name, user_id=who.user_id, context_id=who.context_id)
        self._call.user_proof, self._call.skill_name, secrets = call.user_proof, manifest.name, Secrets()
        history, earlier_found = History(snapshot), FoundKinds(output=frozenset(call.earlier_found)).as_stored()
        for version in call.earlier:
            history.add(version.manifest.name, version.number, CallState.SUCCEEDED, earlier_found, call.at)
        self._scan, self._uses_detectors = Scan(snapshot.detectors), any(rule.uses_detectors for rule in rules)
        self._found = FoundKinds(self._scan.kinds_in(call.input) if self._uses_detectors else frozenset())
        consent = {"id": "", "scopes": [], "constraints": {}, "expires_at": (call.at + timedelta(days=1)).isoformat()}
        self._facts: dict[str, Any] = {
            "input": call.input,
            "found": self._found.as_facts(),
            "skill": skill_facts(call.version),
            "agent": agent_facts(who.caller),
            "user": user_facts(read_profile(who.user_id), read_user_groups(who.user_id), self._call),
            "consent": None if call.consent is None else consent | call.consent,
            "history": history.summaries(),
            "now": call.at,
        }
        self._shown_facts = self._facts | {"input": secrets.scrub(redact(call.input, manifest.input_schema, secrets))}
        self.masked_output: Any = None

    def explain_call(self) -> list[RuleExplanation]:
        covering, facts = self._covering(Phase.CALL), bind(self._facts)
        judged = [decision.for_user(self._call.user_id) for rule in covering if (decision := rule.judge(facts))]
        decisions = with_scan_failures(judged, covering, self._scan)
        if self._asks_checkers:
            asking = ask_checkers(self._runtime, self._snapshot, self._call, decisions, [self._simulated.input])
            decisions = self._runtime.submit(asking).result()
        return self._explain(Phase.CALL, decisions, ())

    def explain_result(self) -> list[RuleExplanation]:
        if not (covering := self._covering(Phase.RESULT)):
            return self._explain(Phase.RESULT, [], ())
        call, manifest = self._simulated, self._simulated.version.manifest
        real = manifest.example_output(call.input) if call.output is None else call.output
        outcome = success(redact(real, manifest.output_schema, Secrets(), for_caller=True))
        found = self._found if self._uses_detectors else None
        judgement = Judgement(covering, self._facts, self._scan, outcome, real, found=found)
        self._shown_facts |= {"output": judgement.outcome["data"], "found": judgement.found.as_facts()}
        if judgement.masks.kinds or judgement.masks.paths:
            self.masked_output = judgement.outcome["data"]
        decisions = judgement.decisions
        if self._asks_checkers:
            decisions = self._runtime.submit(
                settle_checks(self._runtime, self._snapshot, self._call, judgement)
            ).result()
        return self._explain(Phase.RESULT, decisions, judgement.with_nothing_to_mask)

    def _covering(self, phase: str) -> list[CompiledRule]:
        return [rule for rule in self._rules if rule.phase == phase and not self._why_not_covered(rule)]

    def _why_not_covered(self, rule: CompiledRule) -> str:
        manifest = self._simulated.version.manifest
        if not rule.covers_skill(manifest.name, manifest.tags):
            return msg("It covers other skills.")
        return "" if rule.covers_agent(self._call.agent_name) else msg("It covers other agents.")

    def _explain(
        self, phase: str, decisions: list[Decision], with_nothing_to_mask: Collection[CompiledRule]
    ) -> list[RuleExplanation]:
        by_rule, shown = {decision.rule: decision for decision in decisions}, bind(self._shown_facts)

        def verdict(rule: CompiledRule) -> tuple[str, str]:
            if why := self._why_not_covered(rule):
                return NOT_COVERED, why
            if rule in by_rule:
                given, outcome = self._outcome(by_rule[rule])
                return str(given), joined((outcome, _values_read(rule, shown)))
            why = msg("It finds nothing to mask.") if rule in with_nothing_to_mask else msg("Its condition is false.")
            return NOT_MET, joined((why, _values_read(rule, shown)))

        rules = (rule for rule in self._rules if rule.phase == phase)
        return [RuleExplanation(rule.name, rule.effect, rule.enforced, *verdict(rule)) for rule in rules]

    def _outcome(self, decision: Decision) -> tuple[str, str]:
        rule = decision.rule
        if decision.verdict is Verdict.FAILED and rule.phase == Phase.RESULT:
            return decision.verdict, msg("It could not be evaluated, so it withholds: {why}.", why=decision.cause)
        if decision.verdict is Verdict.FAILED:
            return decision.verdict, msg("It could not be evaluated, so it denies: {why}.", why=decision.cause)
        if rule.checker and not self._asks_checkers:
            return NOT_ASKED, msg("It would ask {name}. Only security's simulations do so.", name=rule.checker)
        if rule.checker and decision.verdict is Verdict.CHECKED:
            return decision.verdict, msg("{name} allows it.", name=rule.checker)
        if rule.checker:
            reason = shorten(decision.cause, MAX_REASON_LENGTH)
            return decision.verdict, joined((msg("{name} does not allow it.", name=rule.checker), reason))
        if decision.cause == NO_USER:
            return decision.verdict, msg("It needs the user's confirmation, and this call names no user.")
        if decision.verdict is Verdict.HELD:
            needs = msg("It needs the approval of {approvers}.", approvers=in_words(rule.approvers))
            return decision.verdict, joined((msg("Its condition is true."), needs))
        if rule.effect == Effect.BUDGET:
            (charge,) = charges = charges_for(self._call, [decision], self._simulated.at)
            spent = read_spent(charges)[charge.spending_id]
            amounts = {
                "limit": describe_limit(rule),
                "spent": format_amount(spent),
                "amount": format_amount(decision.amount),
            }
            explanation = msg("Of {limit}, {spent} is spent, and this call asks for {amount}.", **amounts)
            return Verdict.CHARGED if charge.fits(spent) else Verdict.OVER_BUDGET, explanation
        if rule.effect == Effect.RATE_LIMIT:
            waits = self._runtime.submit(self._runtime.store.count_call(None, [rate_of(rule, self._call)])).result()
            if waits == [0]:
                return Verdict.COUNTED, msg("The limit of {limit} has room now.", limit=describe_limit(rule))
            return Verdict.THROTTLED, msg("The limit of {limit} has no room now.", limit=describe_limit(rule))
        if rule.effect == Effect.PROVIDE:
            return decision.verdict, msg("It provides {values}.", values=shorten(to_json(rule.values), 200))
        return decision.verdict, msg("Its condition is true.")


def _values_read(rule: CompiledRule, shown: Facts) -> str:
    values = []
    for name in [".".join(path) for path in rule.paths if len(path) > 1][:_MAX_VALUES_SHOWN]:
        with contextlib.suppress(ExpressionError, TypeError):
            values.append(f"{name} = {shorten(to_json(compiled(name).value(shown)), 100)}")
    return msg("Here {values}.", values="; ".join(values)) if values else ""
