"""Runs a workflow's steps. Reads run in parallel, and each write runs alone after all earlier steps have ended."""

import asyncio
from dataclasses import replace
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import pointer
from skills_app.manifests.composition import workflow_result
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import INPUT_KEYS, Step, template_scope
from skills_app.manifests.templates import MissingValueError, fill, lacks_value, placeholders
from skills_app.messages import as_sentence, msg, shorten
from skills_app.runners.base import (
    AttemptError,
    BeforeSend,
    Job,
    MustWaitError,
    Pools,
    ResultFlag,
    StepOutput,
    UpstreamEffect,
    error_at_step,
)
from skills_app.schemas.paths import schemas_at
from skills_app.schemas.redaction import Secrets, leaf_texts
from skills_app.schemas.schema import Schema, properties_of


def step_input(workflow: Manifest, step: Step, given: Any, outputs: dict[str, Any]) -> Any:
    """Builds a step's input. An optional input that the caller omitted is omitted; other missing values raise."""
    # A step whose result is null, as with the fallback return_empty, counts as having given no value.
    scope = template_scope(given, {key: output for key, output in outputs.items() if output is not None})
    for location, text, path in placeholders(step.input):
        if not (path and lacks_value(text, scope)):
            continue
        if path[0] not in INPUT_KEYS:
            cause = msg("The earlier step gave no value for {template}.", template=shorten(text, 100))
            suggestion = msg("Tell the user that an earlier step did not find what this one needs.")
            raise SkillwardError(Code.OUTPUT_INVALID, cause, suggestion)
        # A list item cannot be omitted, because the items after it would move.
        is_list_item = location and isinstance(location[-1], int)
        if is_list_item or not _is_omitted_optional(workflow.input_schema, given, path[1:]):
            cause = msg("The input has no value for {template}.", template=shorten(text, 100))
            raise SkillwardError(Code.VALIDATION_FAILED, cause, msg("Add {name}.", name=".".join(path[1:])))
    try:
        return fill(step.input, scope, strict=True)
    except MissingValueError as missing:
        key, *path = next(placeholders(str(missing)))[2] or [""]
        error = _missing_value_error(missing)
        if key in INPUT_KEYS:
            error = SkillwardError(Code.VALIDATION_FAILED, error.message, msg("Add {name}.", name=".".join(path)))
        raise error from None


def _is_omitted_optional(schema: Schema, given: Any, path: list[str]) -> bool:
    """Returns whether the first missing part of `path` is an optional field, not a list item or an unknown field."""
    for depth, name in enumerate(path):
        if isinstance(given, list) and name.isdecimal() and int(name) < len(given):
            given = given[int(name)]
        elif isinstance(given, dict) and name in given:
            given = given[name]
        else:
            return depth == 0 or (
                not isinstance(given, list) and name in properties_of(schemas_at(schema, path[:depth]))
            )
    return False


def _missing_value_error(missing: MissingValueError) -> SkillwardError:
    cause = msg("{template} has no value, so its text would have a gap.", template=shorten(str(missing), 100))
    suggestion = msg("Tell the user that it failed. Its author can give that template a default.")
    return SkillwardError(Code.OUTPUT_INVALID, cause, suggestion)


def _blame_workflow(step: Step, error: SkillwardError) -> SkillwardError:
    """Reports a step's invalid input as the workflow's own failure, unless the caller supplied it and can fix it."""
    if error.code is not Code.VALIDATION_FAILED:
        return error
    invalid, is_from_caller = [f"{detail['path']}/" for detail in error.details if "path" in detail], False
    for location, text, path in placeholders(step.input):
        place = f"{pointer(location)}/"
        if path and path[0] in step.reads and any(field.startswith(place) for field in invalid):
            reason = as_sentence(error.message)
            cause = msg("{cause} That is from {template}.", cause=reason, template=shorten(text, 100))
            suggestion = msg("Tell the user that an earlier step did not find what this one needs.")
            return SkillwardError(Code.OUTPUT_INVALID, cause, suggestion, details=error.details)
        if path and path[0] in INPUT_KEYS:
            is_from_caller |= any(field.startswith(place) or place.startswith(field) for field in invalid)
    if is_from_caller or not invalid:
        return error
    suggestion = msg("No other input will help. Tell the user that it is broken: its author must correct that step.")
    details = [detail for detail in error.details if "path" not in detail]
    return SkillwardError(Code.EXECUTION_FAILED, error.message, suggestion, details=details)


class WorkflowRunner:
    """Stores no progress itself. When a workflow runs again, `run_step` returns the results of its finished steps."""

    def __init__(self, manifest: Manifest, job: Job) -> None:
        self._manifest, self._job = manifest, job
        self._outputs: dict[str, StepOutput] = {}
        self._failures: dict[int, SkillwardError] = {}

    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        job, steps = self._job, self._manifest.steps
        await self._run_steps()
        for output in self._outputs.values():
            job.sensitive.add(*output.sensitive)
            job.flags.update(output.flags)
        job.source_value = [output.real for output in self._outputs.values()]
        if self._failures:
            effect = UpstreamEffect.ANSWERED if job.step_executor.any_step_ran else UpstreamEffect.NONE
            failure = AttemptError(self._failures[first := min(self._failures)], effect, is_version_fault=False)
            failure.recorded |= {"failed_step": first, "skill": steps[first - 1].skill}
            raise failure
        if len(self._outputs) < len(steps):
            raise MustWaitError
        outputs = {step.key: self._outputs[step.key] for step in steps}
        real, shown = ({key: getattr(each, part) for key, each in outputs.items()} for part in ("real", "shown"))
        job.masked_results, job.step_results = [workflow_result(self._manifest, job.input, shown)], shown
        try:
            return workflow_result(self._manifest, job.input, real, strict=True)
        except MissingValueError as missing:
            raise AttemptError(_missing_value_error(missing), UpstreamEffect.ANSWERED, is_version_fault=False) from None

    async def _run_steps(self) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        last_write: list[str] = []
        try:
            for step in self._manifest.steps:
                only_reads = await self._job.step_executor.only_reads(step)
                awaited = {key: tasks[key] for key in ([*step.reads, *last_write] if only_reads else tasks)}
                tasks[step.key] = asyncio.create_task(self._run_step(step, awaited, only_reads))
                last_write = last_write if only_reads else [step.key]
            await asyncio.gather(*tasks.values())
        finally:
            for task in tasks.values():
                task.cancel()

    async def _run_step(self, step: Step, awaited: dict[str, asyncio.Task[None]], only_reads: bool) -> None:
        if awaited:
            await asyncio.wait(awaited.values())
        maker = self._job.step_executor
        if self._failures or not awaited.keys() <= self._outputs.keys():
            return maker.note(step, "skipped")
        try:
            earlier = {key: self._outputs[key].for_later_steps for key in step.reads}
            given = step_input(self._manifest, step, self._job.input, earlier)
        except SkillwardError as error:
            self._failures[step.number] = error_at_step(step, error)
            return maker.note(step, "failed")
        try:
            is_partial = any(ResultFlag.PARTIAL in self._outputs[key].flags for key in step.reads)
            withheld = self._withheld(step)
            if output := await maker.run_step(step, given, withheld, as_a_read=only_reads, is_partial=is_partial):
                self._job.sensitive.add(*output.masked_in_records)
                # A result that is computed from a partial result is partial too.
                self._outputs[step.key] = replace(output, flags=output.flags + [ResultFlag.PARTIAL] * is_partial)
        except SkillwardError as error:
            self._failures[step.number] = _blame_workflow(step, error)
        return None

    def _withheld(self, step: Step) -> Secrets:
        """Returns the values in this step's input that earlier steps masked."""
        withheld = Secrets(self._job.withheld.values)
        for _, template, path in placeholders(step.input):
            if path and (output := self._outputs.get(path[0])):
                real, shown = (fill(template, {path[0]: each}, strict=False) for each in (output.real, output.shown))
                withheld.add(*set(leaf_texts(real)).difference(leaf_texts(shown)), *output.masked_texts)
        return withheld
