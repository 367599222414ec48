"""The readiness checks that need nothing but the manifest."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from skills_app.formats.jsontext import Path
from skills_app.manifests.checks.injection_hints import hidden_character, instruction_to_model
from skills_app.manifests.documents import Document
from skills_app.manifests.endpoints import origin_of, variables_in
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.schemas.fields import MAX_FIELDS, Field, fields_of
from skills_app.schemas.schema import Schema, properties_of, required_of, subschemas

MIN_BACKOFF_FACTOR = 1.2
_MAX_PER_CHECK = 20
# Only this many output fields are checked. They get nothing but advice, and a real API has thousands.
_MAX_OUTPUTS = 100
_BLOCKER, _ADVICE = Severity.BLOCKER, Severity.ADVICE


def check_readiness(
    source: Document, schemas: dict[str, Document], manifest: Manifest, *, is_quick: bool = False
) -> list[Finding]:
    """With `is_quick` it skips the slow checks that only give advice, which take as long as all the rest of loading."""
    inputs = _Fields(schemas["input_schema"], manifest.input_schema)
    checks = (
        _declarations(source, manifest),
        _undescribed_inputs(inputs),
        () if is_quick else _loose_inputs(inputs, manifest),
        () if is_quick else _vague_outputs(source, schemas, manifest),
        _execution(source, manifest),
        _fallback(source, manifest),
        () if is_quick else _injection_hints(source, schemas),
    )
    return [finding for check in checks for finding in islice(check, _MAX_PER_CHECK)]


class _Fields:
    """A schema's fields, with the lines on which they were written."""

    def __init__(self, document: Document, schema: Schema, max_fields: int = MAX_FIELDS) -> None:
        self.document, self.all, self._schema = document, fields_of(schema, max_fields), schema

    @cached_property
    def _paths(self) -> dict[int, Path]:
        return {id(node): path for path, node in subschemas(self._schema.root)}

    def finding(self, field: Field, code: str, message: str, fix: str, severity: Severity = _ADVICE) -> Finding:
        path = self._paths.get(id(field.nodes[0]), ()) if field.nodes else ()
        return self.document.finding(code, path, message, fix, severity)


def _has(field: Field, *keywords: str) -> bool:
    return any(keyword in node for node in field.nodes for keyword in keywords)


def _declarations(source: Document, manifest: Manifest) -> Iterator[Finding]:
    # A workflow inherits its requirements and side effects from its steps.
    if "security_requirements" not in manifest.document and not manifest.steps:
        fix = msg("Add security_requirements. If it needs none, write security_requirements: [].")
        path = ("security_requirements",)
        if manifest.execution.read_only:
            yield source.finding("undeclared", path, msg("security_requirements is missing."), fix, _ADVICE)
        else:
            cause = msg("The skill writes, and has no security_requirements.")
            yield source.finding("undeclared_write", path, cause, fix, _BLOCKER)
    if not manifest.execution.side_effects and not manifest.steps:
        cause = msg("side_effects is missing, so the skill is taken to write.")
        fix = msg("List them under execution, such as [reads_external_api] or [sends_email].")
        yield source.finding("undeclared", ("execution", "side_effects"), cause, fix, _ADVICE)
    if not manifest.examples:
        fix = msg("Add examples, each with an input and its output.")
        yield source.finding("no_examples", ("contract", "examples"), msg("There are no examples."), fix, _ADVICE)


def _undescribed_inputs(inputs: _Fields) -> Iterator[Finding]:
    for field in inputs.all:
        if field.required and not field.description.strip():
            cause = msg("The required input {field} has no description.", field=field.name)
            fix = msg("Give it a description that tells a model what to send.")
            yield inputs.finding(field, "undescribed_input", cause, fix, _BLOCKER)


def _loose_inputs(inputs: _Fields, manifest: Manifest) -> Iterator[Finding]:
    top = manifest.input_schema.at()
    if properties_of(top) and not required_of(top) and not any("required" in node for node in top):
        fix = msg("List the inputs that must be given. If there are none, write required: [].")
        yield inputs.document.finding("no_required", (), msg("The input schema has no required."), fix, _ADVICE)
    for field in inputs.all:
        if "string" in field.types and not _has(field, "minLength", "pattern", "enum", "const", "format"):
            cause = msg("The input {field} takes any text, even none.", field=field.name)
            yield inputs.finding(field, "free_string", cause, msg("Give it a minLength and a pattern, or an enum."))


def _vague_outputs(source: Document, schemas: dict[str, Document], manifest: Manifest) -> Iterator[Finding]:
    if manifest.output_schema is None:
        cause, fix = msg("There is no output schema."), msg("Add output_schema, so that results are checked.")
        yield source.finding("vague_output", ("contract", "output_schema"), cause, fix, _ADVICE)
        return
    outputs = _Fields(schemas["output_schema"], manifest.output_schema, _MAX_OUTPUTS)
    examples = [example["output"] for example in manifest.examples if "output" in example]
    for field in outputs.all:
        is_leaf = not (properties_of(field.nodes) or _has(field, "items"))
        if not _has(field, "type", "enum", "const"):
            cause = msg("The output {field} has no type.", field=field.name)
            yield outputs.finding(field, "vague_output", cause, msg("Give it a type."))
        elif is_leaf and not _has_example(field, manifest.output_schema, examples):
            cause = msg("The output {field} has no example.", field=field.name)
            fix = msg("Give it examples, or show it in the output of one of the manifest's examples.")
            yield outputs.finding(field, "vague_output", cause, fix)


def _has_example(field: Field, schema: Schema, examples: list[Any]) -> bool:
    above = (node for length in range(len(field.path) + 1) for node in schema.at(field.path[:length]))
    if _has(field, "enum", "const") or any("examples" in node or "example" in node for node in above):
        return True
    return any(_has_path(example, field.path) for example in examples)


def _has_path(value: Any, path: Path) -> bool:
    if not path:
        return True
    if isinstance(path[0], int):
        return isinstance(value, list) and any(_has_path(item, path[1:]) for item in value)
    return isinstance(value, dict) and path[0] in value and _has_path(value[path[0]], path[1:])


def _execution(source: Document, manifest: Manifest) -> Iterator[Finding]:
    execution = manifest.execution
    if execution.method == "mock":
        cause = msg("The skill is a mock: it answers from its examples and does nothing.")
        fix = msg("Give it an execution with a method and an endpoint.")
        yield source.finding("mock", ("execution", "method"), cause, fix, _BLOCKER)
        return
    if manifest.steps:
        return
    if execution.read_only and not execution.max_retries and execution.side_effects != ["none"]:
        cause, fix = msg("The skill only reads, and never retries."), msg("Set max_retries to 1 or 2.")
        yield source.finding("weak_retries", _setting_path(source, "max_retries"), cause, fix, _ADVICE)
    if execution.backoff_factor < MIN_BACKOFF_FACTOR:
        cause = msg("With a backoff_factor of {factor}, retries hardly slow down.", factor=execution.backoff_factor)
        fix = msg("Set it to {least} or more.", least=MIN_BACKOFF_FACTOR)
        yield source.finding("weak_retries", _setting_path(source, "backoff_factor"), cause, fix, _ADVICE)
    if execution.speaks_http and not variables_in(origin := origin_of(execution.endpoint)):
        cause = msg("The host is written into the endpoint, so moving it takes a new version.")
        fix = msg("Put {origin} in a variable, and start the endpoint with ${{NAME}}.", origin=origin)
        yield source.finding("fixed_host", ("execution", "endpoint"), cause, fix, _ADVICE)
    if "error_template" in source.value.get("response", ()):
        for key in ("error_message", "suggestion"):
            if not manifest.error_template.get(key):
                cause = msg("The error template has no {key}.", key=key)
                fix = msg("Add it, so that a model can recover from the error.")
                yield source.finding("partial_error_template", ("response", "error_template"), cause, fix, _ADVICE)


def _setting_path(source: Document, key: str) -> Path:
    return ("runtime_policy" if key in source.value.get("runtime_policy", ()) else "execution", key)


def _texts_for_models(source: Document, schemas: dict[str, Document]) -> Iterator[tuple[Document, Path, Any]]:
    for key in ("name", "title", "description", "intent"):
        yield source, (key,), source.value.get(key)
    for key, text in source.value.get("response", {}).get("error_template", {}).items():
        yield source, ("response", "error_template", key), text
    for schema in schemas.values():
        for path, node in subschemas(schema.value):
            for key in ("title", "description", "x-suggestion"):
                yield schema, (*path, key), node.get(key)


def _fallback(source: Document, manifest: Manifest) -> Iterator[Finding]:
    execution = manifest.execution
    path = ("runtime_policy" if "runtime_policy" in source.value else "execution", "fallback_strategy")
    is_write = not (execution.read_only or manifest.steps)
    if execution.fallback_skill == manifest.name:
        cause, fix = msg("It falls back to itself."), msg("Name another skill.")
        yield source.finding("bad_fallback", path, cause, fix, _BLOCKER)
    elif execution.fallback_strategy in ("return_empty", "return_cached") and is_write:
        cause = msg("A write never gets an empty or cached success, so this fallback has no effect.")
        yield source.finding("bad_fallback", path, cause, msg("Use return_error, or another skill."), _ADVICE)
    elif execution.fallback_strategy == "return_cached" and not manifest.retention_seconds:
        cause = msg("Its data_retention keeps no result, so there is never a cached one.")
        yield source.finding("bad_fallback", path, cause, msg("Keep results, or choose another fallback."), _ADVICE)


def _injection_hints(source: Document, schemas: dict[str, Document]) -> Iterator[Finding]:
    for document, path, text in _texts_for_models(source, schemas):
        if not isinstance(text, str):
            continue
        if hidden := hidden_character(text):
            cause = msg("The {key} holds {what}, which a reviewer cannot see.", key=path[-1], what=hidden)
            yield document.finding("suspect_wording", path, cause, msg("Type the text again without it."), _ADVICE)
        if order := instruction_to_model(text):
            cause = msg('The {key} gives the model an order: "{order}".', key=path[-1], order=order)
            yield document.finding("suspect_wording", path, cause, msg("Say only what the skill does."), _ADVICE)
