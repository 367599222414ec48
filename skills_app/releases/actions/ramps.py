"""The scheduled job that moves each ramp by at most one step."""

from django.db.models import QuerySet
from django.utils import timezone

from policies.models import RAMP
from skills_app.alerts.raising import alert_about
from skills_app.changes.transaction import change
from skills_app.messages import msg
from skills_app.models import AlertKind, Ramp, Status
from skills_app.releases.actions.transitions import begin_step, move, stop_ramp
from skills_app.releases.ramp_decision import RampAction, RampDecision, next_ratio
from skills_app.releases.ramp_totals import decide_ramp


def _running() -> QuerySet[Ramp]:
    """The kill switch pauses a ramp."""
    return Ramp.objects.filter(skill__enabled=True).select_related("version__skill", "skill__rollout")


def _news(ramp: Ramp) -> RampDecision | None:
    verdict = decide_ramp(ramp, timezone.now())
    already_asked = verdict.move is RampAction.ASK_OWNER and ramp.asks_owner
    return None if verdict.move is RampAction.WAIT or already_asked else verdict


def advance_ramps() -> None:
    for seen in filter(_news, list(_running())):
        # Judged again in turn with other actions, so a second scheduler or a person's move is never overridden.
        with change(RAMP) as current:
            ramp = _running().filter(pk=seen.pk, step_period=seen.step_period).first()
            if ramp is None or (verdict := _news(ramp)) is None:
                continue
            if verdict.move is RampAction.ROLL_BACK:
                stop_ramp(current, ramp.skill, verdict.reason, "ramp.failed")
                move(current, ramp.version, Status.INACTIVE, verdict.reason, "version.rolled_back")
                title = msg("{version} was rolled back by its ramp", version=ramp.version)
                alert_about(ramp.version, AlertKind.ROLLBACK, title, verdict.reason)
            elif verdict.move is RampAction.ASK_OWNER:
                _running().filter(pk=ramp.pk).update(asks_owner=True)
                current.record("ramp.stalled", ramp.version, reason=verdict.reason)
            elif (ratio := next_ratio(ramp.steps, ramp.version.traffic_ratio)) is None:
                stop_ramp(current, ramp.skill, verdict.reason, "ramp.finished")
            else:
                begin_step(current, ramp, ratio, verdict.reason)
