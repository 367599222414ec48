"""What a call gets when its version cannot serve it."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from skills_app.calls.acceptance import Acceptance, accept_calls
from skills_app.calls.budgets import charges_for
from skills_app.calls.checks import Checked, Checks
from skills_app.calls.failures import LeaseLostError, patiently
from skills_app.calls.intake import CallRequest, new_call
from skills_app.calls.live import Ending, LiveCall, now
from skills_app.calls.payloads import accepted_payload, unqueued_payload
from skills_app.calls.records import insert_calls, next_lease
from skills_app.calls.refusals import cannot_wait
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot import VersionEntry
from skills_app.calls.stand_ins import stand_in
from skills_app.contracts.footprints import Footprint
from skills_app.contracts.jsontext import to_json
from skills_app.contracts.redaction import Secrets, redact
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import CallState, Status

MOST_LEVELS = 5

Execute = Callable[..., Coroutine[Any, Any, Ending | None]]


@dataclass(frozen=True)
class Parent:
    """A call that is falling back."""

    call: LiveCall
    checked: Checked

    def masked(self, ending: Ending) -> Ending:
        """What its output schema marks as sensitive is so in a fallback's result too."""
        schema = self.checked.version.manifest.output_schema
        return Ending(
            *(each | {"data": redact(each["data"], schema, Secrets())} for each in (ending.outcome, ending.recorded))
        )


async def fall_back(runtime: Runtime, chain: tuple[Parent, ...], error: SkillwardError, execute: Execute) -> Ending:
    """For the last call of `chain`, each of which is the fallback of the one before."""
    call, checked = chain[-1].call, chain[-1].checked
    manifest = checked.version.manifest
    name = manifest.execution.fallback_skill
    if name is None and all(parent.checked.version.manifest.execution.read_only for parent in chain):
        if outcome := await patiently(partial(stand_in, runtime.database, call, manifest, checked.job.input)):
            call.note("fall_back", "ok")
            return Ending.plain(outcome)
    elif name and (manifest.execution.read_only or not call.ran):
        if name in (parent.call.skill_name for parent in chain) or len(chain) == MOST_LEVELS:
            why = msg("The fallback {name} was not tried: it would loop, or the chain is too long.", name=name)
            error.details.append({"fallback": name, "message": why})
        else:
            return await _FallbackCall(runtime, chain, name).instead_of(error, execute)
    return Ending.plain(error.as_body())


class _FallbackCall:
    """A call of its own, by the same agent for the same user. It runs in its parent's worker."""

    def __init__(self, runtime: Runtime, chain: tuple[Parent, ...], name: str) -> None:
        self._runtime, self._chain = runtime, chain
        self._parent, self._from = chain[-1].call, chain[-1].checked
        body = to_json(self._from.job.input).encode()
        self._request = CallRequest(name, None, body, self._parent.context_id, self._parent.user_id)
        self._call = new_call(self._request)
        self._call.parent_id = self._parent.id

    async def instead_of(self, error: SkillwardError, execute: Execute) -> Ending:
        call, parent = self._call, self._parent
        ending = await self._run(execute)
        problem = ending.outcome["error"]
        parent.note("fall_back", "failed" if problem else "ok", (call.duration_ms or 0) / 1000)
        if problem and not call.ran and problem["code"] != Code.STALE:
            # Its refusal is about a skill that the agent did not ask for, and may not even know of.
            why = msg("The fallback could not serve it either: {code}.", code=problem["code"])
            error.details.append({"call_id": str(call.id), "message": why})
            return Ending.plain(error.as_body())
        parent.ran |= call.ran
        parent.retention_seconds = min(parent.retention_seconds, call.retention_seconds)
        parent.fallback = call.fallback | {
            "strategy": "skill",
            "skill_name": call.skill_name,
            "skill_version": call.skill_version,
            "call_id": str(call.id),
        }
        return ending

    async def _run(self, execute: Execute) -> Ending:
        runtime, call = self._runtime, self._call
        identity = replace(self._from.identity, snapshot=await patiently(runtime.catalog.current))
        checks = Checks(runtime, identity, self._request, call, Secrets(self._from.job.sensitive.values))
        try:
            version = await patiently(checks.resolve)
            call.retention_seconds = min(call.retention_seconds, self._parent.retention_seconds)
            with call.stage("check_review"):
                self._check_review(version)
            await patiently(partial(checks.inherit_consent, self._parent))
            checked = await patiently(partial(checks.verify, version, self._passed_by_parents()))
            await self._accept(checks, checked)
        except SkillwardError as refusal:
            call.end(outcome := refusal.as_body())
            payload = unqueued_payload(call, self._masked(checks.redacted), outcome)
            await patiently(partial(runtime.journal.write, insert_calls, (call, payload)))
            return Ending.plain(outcome)
        work = execute(runtime, call, checked.job, admitted=checked, parents=self._chain)
        if ending := await runtime.leases.hold(call, work):
            return ending
        raise LeaseLostError

    def _passed_by_parents(self) -> set[str]:
        """A call and its fallbacks are one action, which one rule counts, charges or holds once."""
        return {name for parent in self._chain for name in parent.call.rules}

    async def _accept(self, checks: Checks, checked: Checked) -> None:
        call = self._call
        if checks.holding_rules:
            raise cannot_wait(checks.holding_rules[0])
        call.state, call.lease_until = CallState.RUNNING.value, next_lease()
        call.note("accept", "ok")
        payload = accepted_payload(call, checked.job.input, self._masked(checks.redacted))
        acceptance = Acceptance(call, payload, None, charges_for(call, checks.rulings, now()))
        refusal = await patiently(partial(self._runtime.journal.write, accept_calls, acceptance))
        if isinstance(refusal, SkillwardError):
            call.audit_trail.pop()
            call.note("check_budgets", "failed")
            raise refusal

    def _check_review(self, version: VersionEntry) -> None:
        for reviewed in (parent.checked.version for parent in self._chain):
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

    def _masked(self, redacted: Any) -> Any:
        """What a parent's schema marks as sensitive is so in this record too."""
        for parent in self._chain:
            redacted = redact(redacted, parent.checked.version.manifest.input_schema, Secrets())
        return redacted
