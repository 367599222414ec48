"""Skills, and the three tools of the gateway's own, as MCP describes tools."""

from functools import lru_cache
from typing import Any

from msgspec import Raw

from skills_app.discovery.skills import MAX_SENTENCE_LENGTH, Page
from skills_app.formats import mcp
from skills_app.formats.jsontext import checked_to_json
from skills_app.manifests.manifest import Execution, Manifest
from skills_app.schemas.exporting import copied, drop_keywords, wrapped
from skills_app.schemas.schema import Node, types_of

_READS = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True, "openWorldHint": False}
DEFAULT_FINDS = 5
VERSION_META_KEY = "skillward/version"


def _built_in(name: str, title: str, description: str, hints: dict[str, bool], /, **inputs: Node) -> dict[str, Any]:
    """The first input is the required one."""
    schema = {"type": "object", "properties": inputs, "required": list(inputs)[:1], "additionalProperties": False}
    return {"name": name, "title": title, "description": description, "inputSchema": schema, "annotations": hints}


BUILT_IN = {
    tool["name"]: tool
    for tool in (
        _built_in(
            mcp.FIND_TOOL,
            "Find a skill",
            f"Finds the skills that can do a task, with their input schemas. Then call one with {mcp.CALL_TOOL}.",
            _READS,
            query={"type": "string", "maxLength": MAX_SENTENCE_LENGTH, "description": "The task, in a sentence."},
            limit={"type": "integer", "minimum": 1, "maximum": 50, "default": DEFAULT_FINDS},
        ),
        _built_in(
            mcp.CALL_TOOL,
            "Call a skill",
            f"Calls a skill that {mcp.FIND_TOOL} has found.",
            {hint: not value for hint, value in _READS.items()},
            name={"type": "string", "description": "The skill's name."},
            arguments={"type": "object", "description": "Its input, as its input_schema describes."},
        ),
        _built_in(
            mcp.RESULT_TOOL,
            "Collect a result",
            "Waits a while for a pending call, and gives its result. Use it again if the call is still pending.",
            _READS,
            call_id={"type": "string", "description": "From the result that said that the call was pending."},
        ),
    )
}


def wraps_result(manifest: Manifest) -> bool:
    """Clients before 2026-07-28 take only an object as structured content."""
    return manifest.output_schema is not None and types_of(manifest.output_schema.at(certain=True)) != ["object"]


def promises_structure(manifest: Manifest) -> bool:
    """Not if a fallback may answer with something else, which a client would refuse."""
    execution = manifest.execution
    may_differ = execution.fallback_skill or execution.fallback_strategy == "return_empty"
    return bool(manifest.output_schema) and not may_differ


def _as_object(schema: Node) -> Node:
    """It would bind callers to send headers that nothing here reads, so x-mcp-header goes."""
    exported: Node = drop_keywords(copied(schema), "x-mcp-header".__eq__) | {"type": "object"}
    for name, part in exported.get("properties", {}).items():
        if isinstance(part, bool):  # Older clients refuse the whole list over one of these.
            exported["properties"][name] = {} if part else {"not": {}}
    return exported


def _annotations(execution: Execution) -> dict[str, bool]:
    effects = execution.side_effects
    adds_only = bool(effects) and all(effect.startswith(("creates_", "appends_", "reads_")) for effect in effects)
    stays_local = bool(effects) and all(effect in ("none", "writes_cache") or "_local" in effect for effect in effects)
    return {
        "readOnlyHint": execution.read_only,
        "destructiveHint": not (execution.read_only or adds_only),
        "idempotentHint": execution.repeatable,
        "openWorldHint": not stays_local,
    }


@lru_cache(maxsize=8192)
def tool_for(manifest: Manifest) -> dict[str, Any]:
    tool = {
        "name": manifest.name,
        "title": manifest.title,
        "description": manifest.text_for_models,
        "inputSchema": _as_object(manifest.input_schema.root),
        "annotations": _annotations(manifest.execution),
        "_meta": {VERSION_META_KEY: manifest.version},
    }
    if manifest.output_schema and promises_structure(manifest):
        schema = manifest.output_schema.root
        tool["outputSchema"] = _as_object(wrapped(schema, "result") if wraps_result(manifest) else schema)
    return tool


@lru_cache(maxsize=32)
def encoded_tools(page: Page, *, is_first: bool) -> Raw:
    tools = [tool_for(version.manifest) for version in page.versions]
    return Raw(checked_to_json([*tools, BUILT_IN[mcp.RESULT_TOOL]] if tools and is_first else tools))
