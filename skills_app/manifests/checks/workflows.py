"""The checks of a workflow's steps that need only the workflow's own manifest."""

from collections.abc import Iterator
from typing import Any

from skills_app.limits import Limits
from skills_app.manifests.checks.content import check_range
from skills_app.manifests.documents import Document
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import INPUT_KEYS
from skills_app.manifests.templates import is_one_placeholder, placeholders
from skills_app.messages import msg, nearest, shorten
from skills_app.schemas.paths import find_path_problem


def workflow_part(source: Document) -> Document:
    """Returns the mapping that holds `steps`: either `execution` or the top level."""
    return source.at("execution") if "steps" in source.value.get("execution", ()) else source


def check_workflow(source: Document, manifest: Manifest, limits: Limits) -> Iterator[Finding]:
    if not manifest.steps:
        return
    at = workflow_part(source).at("steps")
    if len(manifest.steps) > limits.workflow_steps:
        cause = msg("It has more than the limit of {limit} steps.", limit=limits.workflow_steps)
        yield at.finding("too_large", (), cause, msg("Move some into a workflow of their own."))
        return
    known = list(INPUT_KEYS)
    for index, step in enumerate(manifest.steps):
        yield from check_range(at, (index, "version"), step.range)
        if step.skill == manifest.name:
            yield at.finding("dependency_cycle", (index, "skill_id"), msg("It calls itself."), msg("Remove the step."))
        if isinstance(step.input, str) and not is_one_placeholder(step.input):
            fix = msg('Write its fields, or one template such as "{{{{ $.input }}}}".')
            yield at.finding("bad_value", (index, "input"), msg("A step's input is an object, not text."), fix)
        yield from _check_templates(at, (index, "input"), step.input, known, manifest)
        if step.key in known:
            cause = msg("The key {key} is taken, by the input or an earlier step.", key=step.key)
            yield at.finding("repeated_key", (index, "output_key"), cause, msg("Choose another output_key."))
        known.append(step.key)
    holder = source if "output" in source.value else source.at("execution") if "execution" in source.value else source
    yield from _check_templates(holder, ("output",), manifest.execution.output, known, manifest)


def _check_templates(
    at: Document, base: tuple[Any, ...], template: Any, known: list[str], manifest: Manifest
) -> Iterator[Finding]:
    choices = msg("Start it with one of: {keys}.", keys=", ".join(f"$.{key}" for key in known))
    for location, text, path in placeholders(template, base):
        shown = shorten(text, 80)
        if path is None:
            fix = msg("Write {{{{ $.KEY.path }}}} or {{{{ $.KEY.path | default 'text' }}}}, with straight quotes.")
            yield at.finding("bad_template", location, msg("The template {text} cannot be read.", text=shown), fix)
        elif path[0] in INPUT_KEYS:
            if problem := find_path_problem(manifest.input_schema, path[1:]):
                cause = msg("{text} reads the input, {doubt}.", text=shown, doubt=problem.cause)
                severity = Severity.ERROR if problem.certain else Severity.ADVICE
                yield at.finding("bad_path", location, cause, problem.fix, severity)
        elif path[0] not in known and any(step.key == path[0] for step in manifest.steps):
            cause = msg("{text} reads a step that has not run by then, which makes a cycle.", text=shown)
            yield at.finding("step_cycle", location, cause, msg("Put the step {key} first.", key=path[0]))
        elif path[0] not in known:
            cause = msg("{text} reads {key}, which is no step's output_key.", text=shown, key=path[0])
            close = nearest(path[0], known)
            yield at.finding("unknown_key", location, cause, msg("Write $.{key}.", key=close[0]) if close else choices)
