"""Checks a manifest's schemas, examples, templates and requirements when it is loaded."""

from collections.abc import Iterator
from typing import Any

import jsonschema_rs
from semantic_version import NpmSpec

from skills_app.formats.jsontext import Path
from skills_app.formats.tolerances import WRITE_A_PATH, Tolerance, tolerance_problem
from skills_app.manifests.documents import Document
from skills_app.manifests.error_conditions import condition_problem, status_problem
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.requirements import intended_requirement
from skills_app.manifests.templates import placeholders
from skills_app.messages import msg, shorten
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.schema import Schema, compile_schema, subschemas, types_of
from skills_app.schemas.violations import field_name, find_violations

_RESPONSE_PATHS = (["response", "body"], ["response", "status_code"], ["response", "headers"], ["input"])
_TEMPLATE_PATHS = {
    "success_template": _RESPONSE_PATHS,
    "error_template": (*_RESPONSE_PATHS, ["error_message"], ["suggestion"]),
}
_OWN_KEYWORDS = (("x-sensitive", bool, msg("true or false")), ("x-suggestion", str, msg("text")))


def check_schema(schema: Document, *, is_input: bool) -> list[Finding]:
    if errors := [finding for path, node in subschemas(schema.value) for finding in _check_node(schema, path, node)]:
        return errors
    try:
        compile_schema(schema.value)
    except jsonschema_rs.ValidationError as error:
        return [_invalid_schema(schema, error)]
    except ValueError as error:
        cause = msg("The schema is invalid: {cause}.", cause=shorten(str(error), 200))
        return [schema.finding("bad_schema", (), cause, msg("Correct it to JSON Schema 2020-12."))]
    compiled = Schema(schema.value)
    if is_input and "object" not in (types_of(compiled.at()) or ["object"]):
        fix = msg("Write type: object, and make the value one of its properties.")
        return [schema.finding("bad_schema", ("type",), msg("The input must be an object."), fix)]
    return list(_unusable_defaults(schema, compiled)) if is_input else []


def _check_node(schema: Document, path: Path, node: dict[str, Any]) -> Iterator[Finding]:
    for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
        if isinstance(target := node.get(keyword), str) and not target.startswith("#"):
            cause = msg("{keyword} {target!r} leaves the document.", keyword=keyword, target=shorten(target, 100))
            fix = msg("Copy that schema into $defs, and refer to it as #/$defs/NAME.")
            yield schema.finding("outside_reference", (*path, keyword), cause, fix)
    for keyword, kind, wanted in _OWN_KEYWORDS:
        if keyword in node and not isinstance(node[keyword], kind):
            cause = msg("{keyword} must be {wanted}.", keyword=keyword, wanted=wanted)
            yield schema.finding("bad_schema", (*path, keyword), cause, msg("Write {wanted}.", wanted=wanted))


def _invalid_schema(schema: Document, error: Any) -> Finding:
    path = tuple(error.instance_path)
    fix = msg("Correct it to JSON Schema 2020-12, or to the draft that $schema names.")
    if path[-1:] == ("type",):
        fix = msg('Use object, array, string, integer, number, boolean or "null" (in quotes).')
    elif path[-1:] == ("required",):
        fix = msg("List the required fields beside properties, as required: [name].")
    elif "regex" in error.message:
        fix = msg("Correct the regular expression.")
    where = field_name(path) if path else msg("its top level")
    cause = msg("The schema is invalid at {where}: {cause}.", where=where, cause=shorten(error.message, 200))
    return schema.finding("bad_schema", path, cause, fix)


def _unusable_defaults(schema: Document, compiled: Schema) -> Iterator[Finding]:
    for path, node in subschemas(schema.value):
        if "default" in node and not compiled.part_accepts(node, node["default"]):
            cause = msg("The default at {where} fails its own schema, so it is not filled in.", where=field_name(path))
            fix = msg("Correct or remove it.")
            yield schema.finding("bad_default", (*path, "default"), cause, fix, Severity.ADVICE)


def check_examples(examples: Document, manifest: Manifest) -> Iterator[Finding]:
    for index, example in enumerate(examples.value):
        for key in Tolerance._fields:
            for position, path in enumerate(example.get(key, ())):
                if problem := tolerance_problem(key, path):
                    yield examples.finding("bad_example", (index, key, position), problem, WRITE_A_PATH)
        for key, schema in (("input", manifest.input_schema), ("output", manifest.output_schema)):
            if schema is None or key not in example:
                continue
            for violation in find_violations(schema, example[key], example[key], Secrets()):
                cause = msg("The {key} of example {n} is invalid: {why}.", key=key, n=index + 1, why=violation)
                yield examples.finding("bad_example", (index, key, *violation.path), cause, violation.suggestion)


def check_templates(source: Document, manifest: Manifest) -> Iterator[Finding]:
    for name, known in _TEMPLATE_PATHS.items():
        for path, text, steps in placeholders(getattr(manifest, name)):
            if steps is None or not any(steps[: len(start)] == start for start in known):
                cause = msg("The template {text} cannot be read.", text=shorten(text, 80))
                starts = ", ".join("." + ".".join(start) for start in known)
                fix = msg("Write {{{{ PATH }}}}, where PATH starts with one of: {starts}.", starts=starts)
                yield source.finding("bad_template", ("response", name, *path), cause, fix)


def check_error_condition(source: Document, manifest: Manifest) -> Iterator[Finding]:
    if manifest.error_status and not manifest.error_when:
        cause, fix = (
            msg("error_status has no effect without error_when."),
            msg("Add error_when, or remove error_status."),
        )
        yield source.finding("missing_key", ("response", "error_status"), cause, fix)
    for key, problem_in, fix in (
        ("error_when", condition_problem, msg("Write a CEL condition, such as response.body.errcode != 0.")),
        ("error_status", status_problem, msg("Write a status from 400 to 599, or a CEL expression that gives one.")),
    ):
        if (text := getattr(manifest, key)) and (problem := problem_in(text)):
            cause = msg("{key} cannot be used: {cause}.", key=key, cause=problem)
            yield source.finding("bad_expression", ("response", key), cause, fix)


def check_range(at: Document, path: Path, wanted: str) -> Iterator[Finding]:
    try:
        NpmSpec(wanted)
    except (ValueError, AttributeError):
        fix = msg('Write it like ">=1.0.0", "^1.2" or ">=1.0.0 <2.0.0": no commas, and no space after the sign.')
        yield at.finding("bad_range", path, msg("{range!r} is not a range of versions.", range=wanted), fix)


def check_requirements(source: Document, manifest: Manifest) -> Iterator[Finding]:
    for index, dependency in enumerate(source.value.get("dependencies", ())):
        yield from check_range(source, ("dependencies", index, "version"), dependency.get("version", "*"))
    for index, requirement in enumerate(manifest.security_requirements):
        for key in requirement:
            if (meant := intended_requirement(key)) not in (None, key):
                cause = msg("Unknown key {key!r}; did you mean {close!r}?", key=key, close=meant)
                fix = msg("Rename it to {close}.", close=meant)
                yield source.finding("unknown_key", ("security_requirements", index, key), cause, fix)
