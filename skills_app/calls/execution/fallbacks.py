"""What a call gets when its version cannot serve it."""

from functools import partial

from skills_app.calls.checks.pipeline import CallChecks
from skills_app.calls.errors import LeaseLostError, with_retry
from skills_app.calls.execution.children import ChildCall, Execute, Parents, replaced_calls
from skills_app.calls.execution.static_fallbacks import recorded_copy, static_fallback
from skills_app.calls.live import CallResult
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.footprints import Footprint
from skills_app.messages import msg
from skills_app.models import Status

MAX_LEVELS = 5


async def fall_back(runtime: Runtime, parents: Parents, error: SkillwardError, execute: Execute) -> CallResult:
    """Runs the fallback of the call that failed, which is the last of `parents`. Without one, returns `error`."""
    call, checked, chain = parents[-1].call, parents[-1].checked, replaced_calls(parents)
    manifest = checked.version.manifest
    name = manifest.execution.fallback_skill
    if name is None and all(parent.checked.version.manifest.execution.read_only for parent in chain):
        if outcome := await with_retry(partial(static_fallback, runtime.database, call, checked)):
            call.note("fall_back", "ok")
            return CallResult(outcome, recorded_copy(outcome, checked), outcome["data"])
    elif name and (manifest.execution.read_only or not call.ran):
        if name in (parent.call.skill_name for parent in parents) or len(chain) == MAX_LEVELS:
            why = msg("The fallback {name} was not tried: it would loop, or the chain is too long.", name=name)
            error.details.append({"fallback": name, "message": why})
        else:
            return await _FallbackCall(runtime, parents, name, checked.job.input, execute).instead_of(error)
    return CallResult.plain(error.as_body())


class _FallbackCall(ChildCall):
    async def instead_of(self, error: SkillwardError) -> CallResult:
        call, parent = self.call, self._parent
        if (result := await self.start()) is None:
            raise LeaseLostError
        problem = result.outcome["error"]
        parent.note("fall_back", "failed" if problem else "ok", (call.duration_ms or 0) / 1000)
        if problem and not call.ran and problem["code"] != Code.STALE:
            # Return the original error. The agent did not ask for the fallback skill, and may not know of it.
            why = msg("The fallback could not serve it either: {code}.", code=problem["code"])
            error.details.append({"call_id": str(call.id), "message": why})
            return CallResult.plain(error.as_body())
        parent.ran |= call.ran
        parent.retention_seconds = min(parent.retention_seconds, call.retention_seconds)
        parent.fallback = call.fallback | {
            "strategy": "skill",
            "skill_name": call.skill_name,
            "skill_version": call.skill_version,
            "call_id": str(call.id),
        }
        return result

    async def _resolve(self, checks: CallChecks) -> VersionEntry:
        version = await checks.resolve()
        with self.call.stage("check_review"):
            self._check_review(version)
        return version

    def _check_review(self, version: VersionEntry) -> None:
        for reviewed in (parent.checked.version for parent in replaced_calls(self._parents)):
            allowed = Footprint.of(reviewed.manifest)
            if reviewed.reviewed_footprint:
                allowed |= Footprint.from_stored(reviewed.reviewed_footprint)
            if reviewed.status != Status.DEV and (more := Footprint.of(version.manifest).beyond(allowed)):
                facts = {"version": reviewed.manifest, "fallback": version.manifest, "more": ", ".join(more)}
                raise SkillwardError(
                    Code.STALE,
                    msg("{version} is failing, and its fallback {fallback} has gained {more} since review.", **facts),
                    msg("Tell the user that it is down. A new version must be reviewed with this fallback."),
                )
