"""The scheduled job that moves each ramp by at most one step."""

from django.db.models import Exists, OuterRef, QuerySet

from policies.models import RAMP
from skills_app.alerts.raising import raise_version_alert
from skills_app.changes.transaction import change
from skills_app.infra import clock
from skills_app.messages import msg
from skills_app.models import AlertKind, GateTotals, Ramp, Status
from skills_app.releases.actions.transitions import begin_step, move, stop_ramp
from skills_app.releases.ramp_decision import RampAction, RampDecision, next_ratio
from skills_app.releases.ramp_totals import decide_ramp


def _running_ramps() -> QuerySet[Ramp]:
    """Returns the running ramps. A ramp is paused while its skill is switched off."""
    return Ramp.objects.filter(skill__enabled=True).select_related("version__skill", "skill__rollout")


def _due_decision(ramp: Ramp) -> RampDecision | None:
    decision = decide_ramp(ramp, clock.now())
    already_asked = decision.action is RampAction.ASK_OWNER and ramp.asks_owner
    return None if decision.action is RampAction.WAIT or already_asked else decision


def _ramps_to_judge() -> list[Ramp]:
    """Leaves out the ramps that are within their hold and have had no call in it, since those can only wait."""
    own = {"skill_name": OuterRef("skill__name"), "skill_version": OuterRef("version__number")}
    called = Exists(GateTotals.objects.filter(**own, period__gte=OuterRef("step_period")))
    steps = _running_ramps().annotate(called=called).values_list("pk", "called", "step_since", "hold_seconds")
    now = clock.now()
    due = [pk for pk, has_calls, since, hold in steps if has_calls or (now - since).total_seconds() >= hold]
    return list(_running_ramps().filter(pk__in=due))


def advance_ramps() -> None:
    for seen in filter(_due_decision, _ramps_to_judge()):
        # The ramp is judged again under the lock, so that a change by a person or another scheduler is not overridden.
        with change(RAMP) as current:
            ramp = _running_ramps().filter(pk=seen.pk, step_period=seen.step_period).first()
            if ramp is None or (decision := _due_decision(ramp)) is None:
                continue
            if decision.action is RampAction.ROLL_BACK:
                stop_ramp(current, ramp.skill, decision.reason, "ramp.failed")
                move(current, ramp.version, Status.INACTIVE, decision.reason, "version.rolled_back")
                title = msg("{version} was rolled back by its ramp", version=ramp.version)
                raise_version_alert(ramp.version, AlertKind.ROLLBACK, title, decision.reason)
            elif decision.action is RampAction.ASK_OWNER:
                _running_ramps().filter(pk=ramp.pk).update(asks_owner=True)
                current.record("ramp.stalled", ramp.version, reason=decision.reason)
            elif (ratio := next_ratio(ramp.steps, ramp.version.traffic_ratio)) is None:
                stop_ramp(current, ramp.skill, decision.reason, "ramp.finished")
            else:
                begin_step(current, ramp, ratio, decision.reason)
