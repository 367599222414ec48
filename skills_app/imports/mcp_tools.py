"""Converts an MCP server's tools to draft manifests, and judges whether a change to one is safe for its callers.

A resource or a prompt is converted as a tool that only reads.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from skills_app.imports.drafts import Draft, SkipError, describe_required, tags_of, text_of
from skills_app.imports.mcp_inputs import prompt_inputs, resource_inputs
from skills_app.manifests.checks.content import check_schema
from skills_app.manifests.diff import diff_manifests
from skills_app.manifests.documents import Document
from skills_app.manifests.endpoints import origin_of
from skills_app.manifests.findings import Severity
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.messages import msg
from skills_app.schemas.differences import DifferenceKind
from skills_app.schemas.exporting import copied, drop_keywords
from skills_app.schemas.schema import Node, Schema, subschemas

# Tools tend to do more than one request's worth of work, and a stdio server may have to start first.
_TIMEOUT_MS = 30_000
_MAX_SOURCE_LENGTH = 300
# A resource's size and annotations change with its content, so they are no part of its definition.
_DEFINITION_KEYS = {
    SkillKind.TOOL: ("title", "description", "inputSchema", "outputSchema", "annotations"),
    SkillKind.RESOURCE: ("name", "title", "description", "mimeType"),
    SkillKind.PROMPT: ("title", "description", "arguments"),
}
# MCP's default is 2020-12, but many servers use an older draft without naming it.
_DRAFTS = (
    "https://json-schema.org/draft/2020-12/schema",
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-04/schema#",
)
_MAY_BE_EMPTY = ("properties", "required", "items", "additionalProperties")


@dataclass(frozen=True)
class McpEntry:
    """One entry of a server's lists: a tool, a resource, a resource template or a prompt."""

    kind: SkillKind
    # For a resource, this is its URI or URI template.
    name: str
    fields: dict[str, Any]

    @property
    def definition(self) -> dict[str, Any]:
        return {key: self.fields[key] for key in _DEFINITION_KEYS[self.kind] if self.fields.get(key) is not None}

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.definition, sort_keys=True).encode()).hexdigest()

    def as_tool(self) -> dict[str, Any]:
        """Raises SkipError."""
        if self.kind is SkillKind.TOOL:
            return self.fields | {"name": self.name}
        is_prompt = self.kind is SkillKind.PROMPT
        return {
            "name": self.own_name,
            "title": self.fields.get("title"),
            "description": self.fields.get("description"),
            "inputSchema": prompt_inputs(self.fields) if is_prompt else resource_inputs(self.name, self.fields),
            "annotations": {"readOnlyHint": True},
        }

    @property
    def own_name(self) -> str:
        return (self.kind is SkillKind.RESOURCE and text_of(self.fields.get("name"), 200)) or self.name


def unsafe_change(approved: Manifest, was: dict[str, Any] | None, entry: McpEntry) -> str | None:
    """Returns why a call that was right for the approved version may be wrong for `entry`, or None if that is safe.

    `was` is the approved definition. It is None if no check ever saw it, and then the manifest is compared.
    """
    new = _as_manifest(entry)
    old = approved if was is None else _as_manifest(replace(entry, fields=was)) or approved
    if new is None:
        return msg("Its schema can no longer be used.")
    claims = [(each.execution.side_effects, each.execution.repeatable) for each in (old, new)]
    annotations = entry.definition.get("annotations") or {}
    annotations_differ = was is not None and (was.get("annotations") or {}) != annotations
    if claims[0] != claims[1] or annotations_differ:
        return msg("Its annotations have changed.")
    changes = diff_manifests(_with_properties(old), _with_properties(new))
    return next((change.message for change in changes if change.kind is DifferenceKind.BREAKING), None)


def _with_properties(manifest: Manifest) -> Manifest:
    """Gives the input schema a `properties` key, so that a tool's first optional input is not a breaking change."""
    contract = manifest.document["contract"] | {"input_schema": {"properties": {}} | manifest.input_schema.root}
    return Manifest(manifest.document | {"contract": contract})


def _as_manifest(entry: McpEntry) -> Manifest | None:
    draft = draft_of(entry, "", {}, "")
    return None if draft.reason else Manifest(draft.document | {"name": "tool", "version": "1.0.0"})


def draft_of(entry: McpEntry, url: str, auth: dict[str, Any], prefix: str) -> Draft:
    source = text_of(entry.name, _MAX_SOURCE_LENGTH)
    if entry.kind is SkillKind.RESOURCE and len(entry.name) > _MAX_SOURCE_LENGTH:
        # Long URIs often differ only at the end, and the next import finds a skill by its source.
        source = f"{text_of(entry.name, _MAX_SOURCE_LENGTH - 8)}{hashlib.sha256(entry.name.encode()).hexdigest()[:8]}"
    draft = Draft(source, entry.name, entry.own_name, kind=entry.kind)
    try:
        draft.document = _document(entry, url, auth, prefix, draft.notes)
    except SkipError as skip:
        draft.reason = str(skip)
    return draft


def _document(entry: McpEntry, url: str, auth: dict[str, Any], prefix: str, notes: list[str]) -> dict[str, Any]:
    tool = entry.as_tool()
    hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    if isinstance(tool.get("execution"), dict) and tool["execution"].get("taskSupport") == "required":
        raise SkipError(msg("It runs only as an MCP task, which is not supported."))
    given = _schema(tool.get("inputSchema") or {"type": "object"}, notes, is_input=True)
    headers = dict(_param_headers(given, []))
    contract = {"input_schema": drop_keywords(given, "x-mcp-header".__eq__)}
    notes += describe_required(given)
    if tool.get("outputSchema") is not None:
        try:
            contract["output_schema"] = _schema(tool["outputSchema"], notes, is_input=False)
        except SkipError as unusable:
            notes.append(msg("Its output schema cannot be used, and is left out. {why}", why=str(unusable)))
    title = text_of(tool.get("title"), 200) or text_of(hints.get("title"), 200) or text_of(tool["name"], 200)
    reads = hints.get("readOnlyHint") is True
    optional = {
        "auth": auth,
        "param_headers": headers,
        "mime_type": text_of(entry.definition.get("mimeType"), 200),
        "on_invalid_output": "pass" * ("output_schema" in contract),
        "max_retries": int(reads),
        "idempotent": not reads and hints.get("idempotentHint") is True,
    }
    return {
        "title": title,
        "description": text_of(tool.get("description"), 4000) or title,
        "tags": tags_of(prefix.strip("_-")),
        "security_requirements": [{"network_access": origin_of(url)}],
        "contract": contract,
        "execution": {
            "method": "mcp",
            "endpoint": url,
            entry.kind.value: entry.name,
            "tool_digest": entry.digest,
            "timeout_ms": _TIMEOUT_MS,
            "side_effects": [_side_effect(hints)],
            **{key: value for key, value in optional.items() if value},
            # The server fills in its own defaults.
            **({"send_defaults": False} if "default" in Schema(given).keywords else {}),
        },
    }


def _schema(given: Any, notes: list[str], *, is_input: bool) -> Node:
    """Returns a copy of a usable schema. If it is invalid as written, it is read as its server probably meant it."""
    if not isinstance(given, dict):
        raise SkipError(msg("Its schema is not an object."))
    if (problem := _problem_in(given, is_input)) is None:
        return copied(given)
    tidied = _without_empty_keywords({key: value for key, value in copied(given).items() if key != "$schema"})
    for draft in _DRAFTS:
        if _problem_in(schema := {"$schema": draft} | tidied, is_input) is None:
            note = msg("A schema was invalid as written, and is read as {draft}. {why}", draft=draft, why=problem)
            notes.append(note)
            return schema
    raise SkipError(problem)


def _problem_in(schema: Node, is_input: bool) -> str | None:
    findings = check_schema(Document(None, schema), is_input=is_input)
    return next((finding.message for finding in findings if finding.severity is Severity.ERROR), None)


def _without_empty_keywords(schema: Node) -> Node:
    """Go and Java write a keyword that is not set as null, and PHP writes an empty object as []."""
    for _, node in list(subschemas(schema)):
        for keyword, value in list(node.items()):
            if (value is None and keyword not in ("const", "default")) or (value == [] and keyword in _MAY_BE_EMPTY):
                del node[keyword]
    return schema


def _side_effect(hints: dict[str, Any]) -> str:
    """Returns the side effect that a tool's hints imply. As MCP prescribes, a missing hint means the riskier answer."""
    if hints.get("readOnlyHint") is True:
        return "reads_local_data" if hints.get("openWorldHint") is False else "reads_external_api"
    verb = "creates" if hints.get("destructiveHint") is False else "changes"
    return f"{verb}_{'local' if hints.get('openWorldHint') is False else 'external'}_data"


def _param_headers(node: Any, path: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields (header name, path) for each input that the server requires to be repeated in an HTTP header."""
    if isinstance(node, dict):
        if path and isinstance(node.get("x-mcp-header"), str):
            yield node["x-mcp-header"], path
        for name, child in node.get("properties", {}).items():
            yield from _param_headers(child, [*path, name])
