"""What a skill inherits from the skills that it calls, and checks that its steps fit those skills."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from typing import Any

from skills_app.formats.jsontext import pointer
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.footprints import Footprint
from skills_app.manifests.manifest import UNDECLARED, Manifest
from skills_app.manifests.steps import Step, caret_range, template_scope
from skills_app.manifests.templates import fill, is_one_placeholder, placeholders
from skills_app.messages import msg, shorten
from skills_app.schemas.paths import find_path_problem, schemas_at
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.schema import required_of, types_of
from skills_app.schemas.violations import find_violations

# Takes a skill's name and a version range, and returns the versions that a call could reach.
FindVersions = Callable[[str, str], list[Manifest]]


def inherited_by(manifest: Manifest, find: FindVersions) -> dict[str, Any] | None:
    """Returns the `inherited` argument of `Manifest`. A required skill that is missing counts as a write."""
    if not manifest.calls_others:
        return None
    reached, unknown, ranges = [], Footprint(), {}
    # This reads the document, since `manifest.dependencies` already has the default ranges that were inherited earlier.
    for needed in manifest.document["dependencies"]:
        wanted = needed.get("version", "*")
        carried = manifest.carried_ranges.get(needed["name"]) if wanted == "*" else None
        reached += (found := find(needed["name"], carried or wanted))
        if carried or (found and wanted == "*"):
            ranges[needed["name"]] = carried or caret_range([other.version for other in found])
        if not found and needed.get("required", True):
            unknown = Footprint(frozenset({UNDECLARED}))
    retention = min((other.retention_seconds for other in reached), default=None)
    footprint = reduce(or_, map(Footprint.of, reached), unknown)
    inherited = footprint.as_stored() | {"retention_seconds": retention, "ranges": ranges}
    return inherited | ({"carried_ranges": manifest.carried_ranges} if manifest.carried_ranges else {})


def with_carried_ranges(manifest: Manifest, ranges: dict[str, str]) -> Manifest:
    """Returns a manifest to register. Registration works out the rest of what it inherits."""
    return Manifest(manifest.document, {"side_effects": [], "ranges": ranges, "carried_ranges": ranges})


def find_cycle(manifest: Manifest, find: FindVersions) -> list[str] | None:
    """Returns a chain of dependencies that leads from this version back to its own skill, if there is one."""
    seen, pending = set(), [([manifest.name], manifest)]
    for chain, current in pending:
        for needed in current.dependencies:
            if needed["name"] == manifest.name:
                return [*chain, manifest.name]
            for other in find(needed["name"], needed.get("version", "*")):
                if str(other) not in seen:
                    seen.add(str(other))
                    pending.append(([*chain, other.name], other))
    return None


def check_composition(manifest: Manifest, find: FindVersions) -> Iterator[Finding]:
    if cycle := find_cycle(manifest, find):
        cause = msg("Its dependencies form a cycle: {chain}.", chain=" → ".join(cycle))
        severity = Severity.ERROR if manifest.steps else Severity.BLOCKER
        yield Finding(severity, "dependency_cycle", "/dependencies", cause, msg("Remove one of them."))
    yield from check_steps_fit(manifest, find)


def check_steps_fit(manifest: Manifest, find: FindVersions) -> Iterator[Finding]:
    targets = {step.key: find(step.skill, step.range) for step in manifest.steps}
    for step in manifest.steps:
        location = ("execution", "steps", step.number - 1, "input")
        yield from _check_paths(step.input, location, targets)
        for target in targets[step.key]:
            if target.is_package:
                cause = msg("{name} is a package, which cannot be a step.", name=target.name)
                yield Finding(Severity.ERROR, "bad_step_input", pointer(location[:-1]), cause, msg("Remove it."))
                continue
            for field, why, fix in _mismatches(step, target, manifest, targets):
                cause = msg("The input of {step} does not fit {target}: {why}.", step=step, target=target, why=why)
                yield Finding(Severity.ERROR, "bad_step_input", pointer((*location, *field)), cause, fix)
    yield from _check_paths(manifest.execution.output, ("execution", "output"), targets)


def _check_paths(template: Any, base: tuple[Any, ...], targets: dict[str, list[Manifest]]) -> Iterator[Finding]:
    for location, text, path in placeholders(template, base):
        for source in targets.get(path[0], ()) if path else ():
            if problem := find_path_problem(source.output_schema, (path or [])[1:]):
                facts = {"text": shorten(text, 80), "source": source, "doubt": problem.cause}
                cause = msg("{text} reads the output of {source}, {doubt}.", **facts)
                severity = Severity.ERROR if problem.certain else Severity.ADVICE
                yield Finding(severity, "bad_path", pointer(location), cause, problem.fix)


def _mismatches(
    step: Step, target: Manifest, workflow: Manifest, targets: dict[str, list[Manifest]]
) -> Iterator[tuple[tuple[str, ...], str, str]]:
    """Yields the path, cause and fix of each mismatch with `target` that would occur whatever the workflow's input."""
    if not isinstance(step.input, dict):
        return
    schema = target.input_schema
    for name in required_of(schema.at(certain=True)):
        if name not in step.input:
            yield (), msg("{name} is required", name=name), msg("Add {name} to the step's input.", name=name)
    constants = {name: value for name, value in step.input.items() if not any(placeholders(value))}
    for name, value in step.input.items():
        wanted = types_of(schemas_at(schema, [name]))
        if (problem := find_path_problem(schema, [name])) and problem.certain:
            yield (name,), msg("it takes no {name}", name=name), problem.fix
        elif name in constants:
            if not all(schema.part_accepts(node, value) for node in schemas_at(schema, [name])):
                found = find_violations(schema, {name: value}, {name: value}, Secrets())
                yield from (((name,), str(each), each.suggestion) for each in found if each.path[:1] == (name,))
        elif wanted and (given := _types_given(value, workflow, targets)) and not _overlap(given, wanted):
            cause = msg("{name} must be {wanted}, and is {given}", name=name, wanted=wanted[0], given=given[0])
            yield (name,), cause, msg("Give it a value of that type. A template keeps its type only on its own.")


def _types_given(template: Any, workflow: Manifest, targets: dict[str, list[Manifest]]) -> list[str]:
    """Returns the JSON types that a template can produce, or an empty list if they are not known."""
    if not isinstance(template, str):
        return ["object" if isinstance(template, dict) else "array"]
    if not is_one_placeholder(template):
        return ["string"]
    key, *path = next(placeholders(template))[2] or [""]
    schemas = [source.output_schema for source in targets[key]] if key in targets else [workflow.input_schema]
    kinds = [types_of(schemas_at(schema, path)) if schema else [] for schema in schemas]
    return [kind for each in kinds for kind in each] if all(kinds) else []


def _overlap(given: list[str], wanted: list[str]) -> bool:
    accepted = {kind.replace("integer", "number") for kind in wanted}
    return any(kind.replace("integer", "number") in accepted for kind in given)


def workflow_result(manifest: Manifest, given: Any, outputs: dict[str, Any], *, strict: bool = False) -> Any:
    template = manifest.execution.output
    return outputs if template is None else fill(template, template_scope(given, outputs), strict=strict)


def has_own_example(manifest: Manifest) -> bool:
    """Returns False for a workflow with no output schema or example output. Its steps' examples are used instead."""
    return not manifest.steps or bool(manifest.output_schema) or any("output" in each for each in manifest.examples)


def simulated_output(manifest: Manifest, given: Any, find: FindVersions, levels: int) -> Any:
    if has_own_example(manifest) or not levels:
        return manifest.example_output(given)
    outputs: dict[str, Any] = {}
    for step in manifest.steps:
        sent = fill(step.input, template_scope(given, outputs), strict=False)
        found = find(step.skill, step.range)
        outputs[step.key] = simulated_output(found[0], sent, find, levels - 1) if found else {}
    return workflow_result(manifest, given, outputs)
