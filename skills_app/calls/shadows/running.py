"""Takes one shadow from its message to its counts: checks it, runs it or describes its request, and compares."""

import asyncio
import contextlib
from collections import Counter
from datetime import timedelta
from typing import Any

from skills_app.calls.checks.identity import Identity, audience_for
from skills_app.calls.checks.pipeline import CheckedCall, version_to_run
from skills_app.calls.errors import DATABASE_UNAVAILABLE, log_unexpected
from skills_app.calls.live import CallResult, LiveCall, Outcome
from skills_app.calls.queue.shadows import CallCopy, QueuedShadow, SkippedError
from skills_app.calls.runtime import Runtime
from skills_app.calls.shadows.answers import answer_in, sides_of
from skills_app.calls.shadows.comparing import PathChange, PathNames, Side, sample_content
from skills_app.calls.shadows.unrecorded import ShadowCall, check_shadow, run_unrecorded, skip_unless_own_fault
from skills_app.calls.shadows.write_requests import describe_request, describe_steps, results_by_skill
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.detection.repeats import without_repeats
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import checked_to_json
from skills_app.infra import large_payloads
from skills_app.messages import shorten
from skills_app.metrics.gate_totals import gate_outcome
from skills_app.models import ShadowSample
from skills_app.schemas.defaults import without_defaults
from skills_app.schemas.redaction import Secrets, redact
from skills_app.stats.shadow_counts import BUSY, ChangedPath, KnownNoise, ShadowCounts, group_key
from skills_app.stats.totals import Totals, broken_guarantees, latency_bucket


async def run_shadows(runtime: Runtime, shadows: list[QueuedShadow], message_id: str) -> None:
    left = Counter(shadow.version_id for shadow in shadows)

    async def run(shadow: QueuedShadow) -> None:
        await _run_and_count(runtime, shadow)
        left[shadow.version_id] -= 1
        if not left[shadow.version_id]:
            runtime.shadow_records.finish(message_id, shadow.version_id)

    await asyncio.gather(*map(run, shadows))


async def _run_and_count(runtime: Runtime, queued: QueuedShadow) -> None:
    records = runtime.shadow_records
    try:
        async with runtime.shadows.room_for(queued):
            copy = await large_payloads.parse(len(queued.encrypted), CallCopy.decrypted, queued.encrypted)
            shadow = await _Shadow.prepare(runtime, queued.version_id, copy)
            await shadow.run()
        records.add(queued.version_id, shadow.counts, shadow.sample)
    except SkippedError as skipped:
        records.skip(queued.version_id, str(skipped))
    except SkillwardError as refusal:
        records.skip(queued.version_id, refusal.code.value)
    except (asyncio.CancelledError, *DATABASE_UNAVAILABLE):  # A real call wanted its slot, or the worker is stopping.
        records.skip(queued.version_id, BUSY)
    except Exception as error:
        records.skip(queued.version_id, log_unexpected(error).code.value)


def _milliseconds_run(call: LiveCall) -> int:
    """Leaves out the wait for a worker, which a shadow does not have in the same way."""
    return sum(stage["duration_ms"] for stage in call.audit_trail if stage["step"] == "run")


def _also_changed(
    names: PathNames, original: list[Any], again: CallResult, changes: dict[ChangedPath, PathChange]
) -> set[ChangedPath]:
    """A random word may look like an id in one run and not in the next, so a change in the same place counts too."""
    second = names.of_all(original, list(map(answer_in, again.with_and_without_masks)))
    places = {place for change in second.values() for place in change.places}
    return {path for path, change in changes.items() if path in second or not places.isdisjoint(change.places)}


class _Shadow:
    def __init__(
        self, runtime: Runtime, copy: CallCopy, identity: Identity, active: VersionEntry, staging: VersionEntry
    ) -> None:
        self._runtime, self._copy, self._identity = runtime, copy, identity
        self._active, self._staging, self._original = active, staging, copy.call
        self._call, self._hidden = ShadowCall.of(copy.call), Secrets([*copy.hidden])
        self._input = without_defaults(copy.input, copy.call.defaulted or ())
        self.counts = ShadowCounts()
        self.sample: ShadowSample | None = None

    @classmethod
    async def prepare(cls, runtime: Runtime, version_id: int, copy: CallCopy) -> "_Shadow":
        """Raises if the original's key, user or grant has been withdrawn since, or the version has left staging.

        The ratio is not checked again, so that stopping shadows cannot keep a wrong answer from the gate.
        """
        snapshot, original = await runtime.catalog.current(), copy.call
        identity, active = await version_to_run(runtime.rows, snapshot, original)
        skill = snapshot.skills[original.skill_name]
        if snapshot.erasures.get(original.user_id) != copy.erasure:
            raise SkippedError(Code.USER_INACTIVE)
        if not (skill.staging and skill.staging.id == version_id):
            raise SkippedError(Code.STALE)
        if skill.withholds(identity.caller, skill.staging):
            raise SkippedError(Code.SKILL_NOT_FOUND)
        return cls(runtime, copy, identity, active, skill.staging)

    async def run(self) -> None:
        try:
            checked = await self._check(self._call, self._staging)
        except SkillwardError as refusal:
            skip_unless_own_fault(refusal.code)
            return self._fail(refusal.as_body())
        self._hidden.add(*checked.job.sensitive.values)
        # If only the new version claims to be read-only, running it might repeat the original's write.
        if self._active.manifest.execution.read_only and self._staging.manifest.execution.read_only:
            return await self._compare_results(checked)
        return await self._compare_requests(checked)

    async def _check(self, call: ShadowCall, version: VersionEntry) -> CheckedCall:
        return await check_shadow(self._runtime, self._identity, self._original, call, version, self._input)

    async def _compare_results(self, checked: CheckedCall) -> None:
        call, original, job = self._call, self._original, checked.job
        result = await run_unrecorded(self._runtime, call, job, admitted=checked)
        self._hidden.add(*job.sensitive.values, *job.withheld.values, *result.masked_texts)
        self._count_run()
        if call.error_code and (call.error_code, call.status_code) != (original.error_code, original.status_code):
            return self._fail(result.outcome)
        if broken_guarantees(call.audit_trail):
            mismatches = result.outcome["execution_metadata"]["output_mismatch"]
            cause = " ".join(each["message"] for each in mismatches if "guarantee" in each)
            return self._fail(SkillwardError(Code.OUTPUT_INVALID, cause, "").as_body())
        results = [self._copy.outcomes, result.with_and_without_masks]
        schemas = [version.manifest.output_schema for version in (self._active, self._staging)]
        sides = await large_payloads.process(results, sides_of, results, schemas, self._hidden)
        return await self._compare(*sides, runs_again=not original.error_code)

    def _count_run(self) -> None:
        call, totals = self._call, Totals()
        row = call.columns("status_code", "error_code", "fallback", "audit_trail")
        if totals.count(*gate_outcome(row), _milliseconds_run(call)):
            self.counts.original_latencies[str(latency_bucket(_milliseconds_run(self._original)))] += 1
        self.counts.outcomes.update(totals.outcomes)
        self.counts.latencies.update(map(str, totals.latencies))
        if (broken := broken_guarantees(call.audit_trail)) is not None:
            self.counts.guarantees.update(["", *broken])

    async def _compare_requests(self, checked: CheckedCall) -> None:
        copy, original = self._copy, self._original
        audience = await audience_for(self._runtime, self._identity, original.user_id, original.context_id)
        results = results_by_skill(self._active.manifest, copy.step_results)
        # Only the values that rules provide depend on the version. The rest of the context stays the original's.
        context = checked.job.context | copy.context | {"policy_rules": self._call.provided}

        def describe(version: VersionEntry, given: Any, its_context: dict[str, Any]) -> Any:
            if version.manifest.steps:
                return describe_steps(self._identity.snapshot, audience, version, given, results)
            return describe_request(version.manifest, given, its_context)

        def side(version: VersionEntry, given: Any, its_context: dict[str, Any]) -> Side:
            masked = given
            for each in (self._active, self._staging):
                masked = redact(masked, each.manifest.input_schema, self._hidden)
            masked = redact(describe(version, masked, its_context), None, self._hidden)
            return Side([describe(version, given, its_context)], without_repeats(masked, self._hidden))

        active = await large_payloads.process(copy.input, side, self._active, copy.input, copy.context)
        staging = await large_payloads.process(copy.input, side, self._staging, checked.job.input, context)
        await self._compare(active, staging, runs_again=False)

    async def _compare(self, active: Side, staging: Side, *, runs_again: bool) -> None:
        versions = (self._active, self._staging) if runs_again else ()
        schemas = [schema for version in versions if (schema := version.manifest.output_schema)]
        hidden = Secrets([*self._hidden.values, self._original.user_id])
        names, both = PathNames(schemas, (active, staging), self._input, hidden), [active.values, staging.values]
        changes = await large_payloads.process(both, names.of_all, *both)
        varied = await self._varied(names, active.values, changes) if runs_again else set()
        paths = names.fewest([change.example for path, change in changes.items() if path not in varied])
        self.counts.groups[group_key(paths)] += 1
        if paths:
            self._keep(await large_payloads.process(both, sample_content, names, active, staging, paths), paths=paths)

    async def _varied(
        self, names: PathNames, original: list[Any], changes: dict[ChangedPath, PathChange]
    ) -> set[ChangedPath]:
        """Returns those of the paths at which the active version also differs from itself, and counts them."""
        key, paths = (self._staging.id, self._active.id), set(changes)
        known = self._runtime.known_noise.setdefault(key, KnownNoise())
        if known.covers(paths):
            varied = paths
        elif (again := await self._run_active_again()) is None:
            return set()
        else:
            both = [original, again.outcome]
            varied = await large_payloads.process(both, _also_changed, names, original, again, changes)
        known.note(varied, paths - varied)
        self.counts.varied.update(map(str, varied))
        self.counts.steady.update(map(str, paths - varied))
        return varied

    async def _run_active_again(self) -> CallResult | None:
        """This comes after the shadow, so a time that had moved on for the shadow has moved on here too."""
        with contextlib.suppress(SkillwardError, SkippedError):
            checked = await self._check(call := ShadowCall.of(self._original), self._active)
            result = await run_unrecorded(self._runtime, call, checked.job, admitted=checked)
            return None if call.error_code else result
        return None

    def _fail(self, outcome: Outcome) -> None:
        self.counts.failures[code := outcome["error"]["code"]] += 1
        message = redact(str(outcome["error_message"]), None, self._hidden)
        self._keep({"error_message": shorten(without_repeats(message, self._hidden), 1000)}, error_code=code)

    def _keep(self, content: dict[str, Any], paths: set[ChangedPath] | None = None, error_code: str = "") -> None:
        original = self._original
        kept_for = timedelta(seconds=min(original.retention_seconds, self._call.retention_seconds))
        self.sample = ShadowSample(
            call_id=original.id,
            version_id=self._staging.id,
            paths=group_key(paths or ()),
            error_code=error_code,
            content=checked_to_json(content).decode(),
            erase_at=(original.ended_at or original.created_at) + kept_for,
        )
