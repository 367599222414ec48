"""Copies a share of the active versions' ended calls for the staging version. `calls/shadows/` runs the copies."""

import random

from skills_app.calls.checks.pipeline import CheckedCall
from skills_app.calls.live import CallResult, LiveCall
from skills_app.calls.queue.routing import queue_of
from skills_app.calls.queue.shadows import CallCopy
from skills_app.calls.runtime import Runtime
from skills_app.errors import Code
from skills_app.models import Status
from skills_app.stats.shadow_counts import ORIGINAL_FAILED


def copy_for_shadow(runtime: Runtime, call: LiveCall, checked: CheckedCall, result: CallResult) -> None:
    snapshot, job = runtime.catalog.latest, checked.job
    skill = snapshot.skills.get(call.skill_name)
    if not (skill and skill.staging and checked.version.status == Status.ACTIVE):
        return
    if random.random() >= skill.shadow_ratio:
        return
    starts = {stage["step"]: stage["start_ms"] for stage in reversed(call.audit_trail)}
    if "approval" not in starts and {"accept", "check_again"} <= starts.keys():
        runtime.shadows.note_wait(starts["check_again"] - starts["accept"])
    # An upstream's refusal is an answer too: the new version must not find an order that does not exist.
    if call.fallback or call.error_code not in ("", Code.UPSTREAM_REJECTED):
        runtime.shadow_records.skip(skill.staging.id, ORIGINAL_FAILED)
    else:
        hidden = [*job.sensitive.values, *job.withheld.values, *result.masked_texts]
        erasure = checked.identity.snapshot.erasures.get(call.user_id)
        copy = CallCopy(call, job.input, job.context, result.with_and_without_masks, job.step_results, hidden, erasure)
        runtime.shadows.enqueue(skill.staging.id, queue_of(snapshot, skill.name, skill.staging.number), copy)
