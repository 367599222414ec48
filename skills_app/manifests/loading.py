"""Loads an author's files as a checked manifest."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from skills_app.formats.mcp import BUILT_IN_TOOLS
from skills_app.limits import Limits
from skills_app.manifests.checks.content import (
    check_error_condition,
    check_examples,
    check_requirements,
    check_schema,
    check_templates,
)
from skills_app.manifests.checks.guarantees import check_guarantees
from skills_app.manifests.checks.http import check_http
from skills_app.manifests.checks.methods import check_method
from skills_app.manifests.checks.readiness import check_readiness
from skills_app.manifests.checks.structure import check_structure
from skills_app.manifests.checks.workflows import check_workflow, workflow_part
from skills_app.manifests.documents import Document, SourceFile, read_document
from skills_app.manifests.findings import Finding, ManifestError, Severity
from skills_app.manifests.forms import contract_part, data_schema, execution_of, main_form
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import implied_input_schema, read_steps
from skills_app.messages import msg

SCHEMA_KEYS = ("input_schema", "output_schema")

# Takes a schema's key and its path in the manifest, if any, and returns the file. Raises OSError if that is missing.
FindSchema = Callable[[str, str | None], SourceFile | None]


@dataclass(frozen=True)
class LoadedManifest:
    manifest: Manifest
    findings: list[Finding]
    source: Document
    # For a package, the bytes of each file.
    contents: dict[str, bytes] = field(default_factory=dict, repr=False)

    def with_location(self, finding: Finding) -> Finding:
        """Returns the finding with its file and line. Its path is in the main form, which the file may not use."""
        path = [int(step) if step.isdecimal() else step for step in finding.path.split("/")[1:]]
        at = workflow_part(self.source) if path[:1] == ["execution"] else self.source
        written = tuple(path[1:] if path[:1] == ["execution"] else path)
        return replace(finding, file=at.file, line=at.finding("", written, "", "").line)


def load_manifest(file: SourceFile, find_schema: FindSchema, limits: Limits) -> LoadedManifest:
    """Reads and checks a manifest. Raises ManifestError with all the errors of the first stage that finds any."""
    return load_document(read_document(file, limits), find_schema, limits)


def load_document(
    source: Document, find_schema: FindSchema, limits: Limits, *, is_quick: bool = False
) -> LoadedManifest:
    if isinstance(source.value, dict) and "package" in source.value:
        cause = msg("A package is registered from its files, and not from a manifest.")
        raise ManifestError(
            [source.finding("unknown_key", ("package",), cause, msg("Register its folder or its ZIP archive."))]
        )
    _raise_on_errors(check_structure(source))

    contract: dict[str, Any] = {}
    schemas: dict[str, Document] = {}
    findings: list[Finding] = []
    for key in SCHEMA_KEYS:
        if schema := _read_schema(source, key, find_schema, limits):
            schema = data_schema(source, schema) if key == "output_schema" else schema
            findings += check_schema(schema, is_input=key == "input_schema")
            schemas[key], contract[key] = schema, schema.value
    if "input_schema" not in contract and (execution := execution_of(source))["method"] == "workflow":
        implied = implied_input_schema(read_steps(execution.get("steps", [])), execution.get("output"))
        schemas["input_schema"], contract = Document(source.file, implied), {"input_schema": implied, **contract}
    if "input_schema" not in contract:
        fix = msg("Add input_schema. For a skill with no input, write input_schema: {{type: object}}.")
        findings.append(source.finding("missing_key", ("input_schema",), msg("input_schema is missing."), fix))
    _raise_on_errors(findings)

    if examples := contract_part(source, "examples"):
        contract["examples"] = examples.value
    if guarantees := contract_part(source, "guarantees"):
        contract["guarantees"] = guarantees.value
    manifest = Manifest(main_form(source, contract))
    findings += check_examples(examples, manifest) if examples else ()
    findings += check_guarantees(guarantees, examples, manifest) if guarantees else ()
    findings += [*check_http(source, manifest), *check_templates(source, manifest)]
    findings += [*check_method(source, manifest), *check_workflow(source, manifest, limits)]
    findings += [*check_error_condition(source, manifest), *check_requirements(source, manifest)]
    if manifest.name in BUILT_IN_TOOLS:
        cause = msg("{name} is one of the gateway's own MCP tools.", name=manifest.name)
        findings.append(source.finding("bad_value", ("name",), cause, msg("Choose another name.")))
    _raise_on_errors(findings)
    return LoadedManifest(manifest, findings + check_readiness(source, schemas, manifest, is_quick=is_quick), source)


def uploaded_schemas(uploads: dict[str, SourceFile]) -> FindSchema:
    """Returns a `FindSchema` that reads only the request's uploads, and never the server's disk."""

    def find(key: str, path: str | None) -> SourceFile | None:
        if path is not None and key not in uploads:
            raise OSError(0, msg("it was not uploaded"))
        return uploads.get(key)

    return find


def _raise_on_errors(findings: Iterable[Finding]) -> None:
    if errors := [finding for finding in findings if finding.severity is Severity.ERROR]:
        raise ManifestError(errors)


def _read_schema(source: Document, key: str, find_schema: FindSchema, limits: Limits) -> Document | None:
    written = contract_part(source, key)
    path = written.value if written and isinstance(written.value, str) else None
    try:
        file = find_schema(key, path)
    except OSError as error:
        cause = msg("The schema file {path} cannot be read: {cause}.", path=path, cause=error.strerror)
        fix = msg("Keep the file beside the manifest and upload it as {key}, or write the schema inline.", key=key)
        raise ManifestError([(written or source).finding("missing_file", (), cause, fix)]) from None
    if file is None:
        return written
    if written and path is None:
        cause = msg("{key} is both written in the manifest and uploaded.", key=key)
        raise ManifestError([written.finding("given_twice", (), cause, msg("Keep one of the two."))])
    schema = read_document(file, limits)
    if not isinstance(schema.value, dict):
        fix = msg('Write a JSON Schema, such as {{"type": "object"}}.')
        raise ManifestError([schema.finding("bad_schema", (), msg("The file does not hold a schema."), fix)])
    return schema
