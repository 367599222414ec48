"""Runs a workflow's steps: reads side by side, and each write alone, after all that comes before it."""

import asyncio
from dataclasses import replace
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import pointer
from skills_app.manifests.composition import workflow_result
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import INPUT_KEYS, Step, scope_of
from skills_app.manifests.templates import MissingValueError, fill, lacks_value, placeholders
from skills_app.messages import as_sentence, msg, shorten
from skills_app.runners.base import (
    AttemptError,
    BeforeSend,
    Connections,
    Job,
    ResultFlag,
    StepOutput,
    UpstreamEffect,
    WaitsForApprovalError,
    at_step,
)
from skills_app.schemas.paths import follow
from skills_app.schemas.redaction import Secrets, leaves
from skills_app.schemas.schema import Schema, properties_of


def step_input(workflow: Manifest, step: Step, given: Any, outputs: dict[str, Any]) -> Any:
    """An optional input that the caller left out is left out. Any other missing value fails the step."""
    # An empty result, such as that of return_empty, has no value as a whole either.
    scope = scope_of(given, {key: output for key, output in outputs.items() if output is not None})
    for place, text, path in placeholders(step.input):
        if not (path and lacks_value(text, scope)):
            continue
        if path[0] not in INPUT_KEYS:
            cause = msg("The earlier step gave no value for {template}.", template=shorten(text, 100))
            suggestion = msg("Tell the user that an earlier step did not find what this one needs.")
            raise SkillwardError(Code.OUTPUT_INVALID, cause, suggestion)
        # Leaving an item out of a list would move those after it.
        if (place and isinstance(place[-1], int)) or not _is_left_out(workflow.input_schema, given, path[1:]):
            cause = msg("The input has no value for {template}.", template=shorten(text, 100))
            raise SkillwardError(Code.VALIDATION_FAILED, cause, msg("Add {name}.", name=".".join(path[1:])))
    try:
        return fill(step.input, scope, strict=True)
    except MissingValueError as missing:
        key, *path = next(placeholders(str(missing)))[2] or [""]
        error = _gap(missing)
        if key in INPUT_KEYS:
            error = SkillwardError(Code.VALIDATION_FAILED, error.message, msg("Add {name}.", name=".".join(path)))
        raise error from None


def _is_left_out(schema: Schema, given: Any, path: list[str]) -> bool:
    """Whether the first thing that the path lacks is an optional field, and not an item or a field nobody listed."""
    for depth, name in enumerate(path):
        if isinstance(given, list) and name.isdecimal() and int(name) < len(given):
            given = given[int(name)]
        elif isinstance(given, dict) and name in given:
            given = given[name]
        else:
            return depth == 0 or (not isinstance(given, list) and name in properties_of(follow(schema, path[:depth])))
    return False


def _gap(missing: MissingValueError) -> SkillwardError:
    cause = msg("{template} has no value, so its text would have a gap.", template=shorten(str(missing), 100))
    suggestion = msg("Tell the user that it failed. Its author can give that template a default.")
    return SkillwardError(Code.OUTPUT_INVALID, cause, suggestion)


def _blamed(step: Step, error: SkillwardError) -> SkillwardError:
    """The caller cannot correct a field that an earlier step's output filled, or left empty."""
    if error.code is not Code.VALIDATION_FAILED:
        return error
    invalid = [f"{detail['path']}/" for detail in error.details if "path" in detail]
    for place, text, path in placeholders(step.input):
        if path and path[0] in step.reads and any(field.startswith(f"{pointer(place)}/") for field in invalid):
            reason = as_sentence(error.message)
            cause = msg("{cause} That is from {template}.", cause=reason, template=shorten(text, 100))
            suggestion = msg("Tell the user that an earlier step did not find what this one needs.")
            return SkillwardError(Code.OUTPUT_INVALID, cause, suggestion, details=error.details)
    return error


class WorkflowRunner:
    """It keeps no state of its own: run again, it is given what its finished steps gave."""

    def __init__(self, manifest: Manifest, job: Job) -> None:
        self._manifest, self._job = manifest, job
        self._outputs: dict[str, StepOutput] = {}
        self._failures: dict[int, SkillwardError] = {}

    async def run(self, connections: Connections, before_send: BeforeSend) -> Any:
        job, steps = self._job, self._manifest.steps
        await self._run_steps()
        for output in self._outputs.values():
            job.sensitive.add(*output.sensitive)
            job.flags.update(output.flags)
        if self._failures:
            effect = UpstreamEffect.ANSWERED if job.step_maker.any_step_ran else UpstreamEffect.NONE
            raise AttemptError(self._failures[min(self._failures)], effect, is_own=False)
        if len(self._outputs) < len(steps):
            raise WaitsForApprovalError
        outputs = {step.key: self._outputs[step.key] for step in steps}
        real, shown = ({key: getattr(each, part) for key, each in outputs.items()} for part in ("real", "shown"))
        job.masked_results = [workflow_result(self._manifest, job.input, shown)]
        try:
            return workflow_result(self._manifest, job.input, real, strict=True)
        except MissingValueError as missing:
            raise AttemptError(_gap(missing), UpstreamEffect.ANSWERED, is_own=False) from None

    async def _run_steps(self) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        last_write: list[str] = []
        try:
            for step in self._manifest.steps:
                only_reads = await self._job.step_maker.only_reads(step)
                before = {key: tasks[key] for key in ([*step.reads, *last_write] if only_reads else tasks)}
                tasks[step.key] = asyncio.create_task(self._run_step(step, before, only_reads))
                last_write = last_write if only_reads else [step.key]
            await asyncio.gather(*tasks.values())
        finally:
            for task in tasks.values():
                task.cancel()

    async def _run_step(self, step: Step, before: dict[str, asyncio.Task[None]], only_reads: bool) -> None:
        if before:
            await asyncio.wait(before.values())
        maker = self._job.step_maker
        if self._failures or not before.keys() <= self._outputs.keys():
            return maker.note(step, "skipped")
        try:
            earlier = {key: self._outputs[key].for_steps for key in step.reads}
            given = step_input(self._manifest, step, self._job.input, earlier)
        except SkillwardError as error:
            self._failures[step.number] = at_step(step, error)
            return maker.note(step, "failed")
        try:
            is_partial = any(ResultFlag.PARTIAL in self._outputs[key].flags for key in step.reads)
            withheld = self._withheld(step)
            if output := await maker.run_step(step, given, withheld, as_a_read=only_reads, is_partial=is_partial):
                # What is worked out from part of the rows is incomplete too.
                self._outputs[step.key] = replace(output, flags=output.flags + [ResultFlag.PARTIAL] * is_partial)
        except SkillwardError as error:
            self._failures[step.number] = _blamed(step, error)
        return None

    def _withheld(self, step: Step) -> Secrets:
        """What earlier steps mask, and this one is given."""
        withheld = Secrets(self._job.withheld.values)
        for _, template, path in placeholders(step.input):
            if path and (output := self._outputs.get(path[0])):
                real, shown = (fill(template, {path[0]: each}, strict=False) for each in (output.real, output.shown))
                withheld.add(*set(leaves(real)).difference(leaves(shown)))
        return withheld
