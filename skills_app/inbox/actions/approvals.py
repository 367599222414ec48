"""Approves or rejects a call that waits for a person."""

from policies.models import Account
from policies.roles import RolePermission
from skills_app.calls.approvals import announce_decision, decide, waiting_steps
from skills_app.calls.history.visibility import is_own_call, may_decide
from skills_app.calls.runtime import current_runtime
from skills_app.calls.storage.records import read_calls
from skills_app.changes.lookups import find_row
from skills_app.changes.refusals import stale
from skills_app.changes.transaction import row_change
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import Call, CallState, ReviewDecision
from skills_app.models.calls import steps_of
from skills_app.rights import require_permission


def decide_call(*, actor: Account, call_id: str, decision: str, comment: str = "") -> Call:
    require_permission(actor, RolePermission.READ_CATALOG)
    approve = decision == ReviewDecision.APPROVE
    with row_change(actor, exclusive=True) as current:
        call = _call_to_decide(asked := find_row(Call.objects.all(), pk=call_id), approve)
        if not may_decide(actor, call):
            cause = msg("{account} may not decide calls of {skill}.", account=actor.name, skill=call.skill_name)
            raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask security, or one of the skill's owners."))
        if approve and is_own_call(actor, call):
            cause = msg("Nobody approves a call that they made, or that was made for them.")
            raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask someone else in security, or another owner."))
        stored = decide(read_calls([call.pk])[call.pk].call, actor.name, approve=approve, comment=comment)
        if stored is None:
            raise stale(msg("This call is not waiting for approval."))
        facts = {"skill": call.skill_name, "agent": call.agent_name, "input_hash": call.input_hash}
        before, after = facts | {"state": call.state}, facts | {"state": stored.call.state}
        current.record("call.approved" if approve else "call.rejected", call, before, after, comment)
    runtime = current_runtime()
    runtime.submit(announce_decision(runtime, stored))
    asked.refresh_from_db()
    return asked


def _call_to_decide(asked: Call, approve: bool) -> Call:
    """Returns the call itself or, for a workflow, the step that waits for approval.

    If several steps have waited, approving by the workflow's id is refused: a repeat could approve an unseen step.
    """
    if asked.state != CallState.AWAITING_APPROVAL or not (steps := waiting_steps(asked)):
        return asked
    if approve and (len(steps) > 1 or asked.decided_at or _has_decided_steps(asked)):
        ids = ", ".join(str(step.pk) for step in steps)
        cause = msg("This workflow has waited for more than one decision, so its id does not say which is meant.")
        raise SkillwardError(Code.STALE, cause, msg("Decide on the step's own call: {ids}.", ids=ids))
    return steps[0]


def _has_decided_steps(workflow: Call) -> bool:
    return any(step.decided_at or _has_decided_steps(step) for step in steps_of(workflow.pk))
