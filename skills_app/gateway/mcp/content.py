"""Turns the reply of a call that succeeded into the content of an MCP tool result."""

from typing import Any

from skills_app.formats import mcp
from skills_app.formats.jsontext import as_text
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.schemas.schema import types_of

ToolResult = dict[str, Any]

# The note to show the model for each metadata flag that marks a result as unreal or incomplete.
_NOTES = {
    "dry_run": msg("This was a dry run: nothing was done, and the result is only an example."),
    "degraded": msg("The skill is failing, so this is a fallback's result: perhaps old, or empty."),
    "mock": msg("A mock answered this call or one of its steps. It did nothing, and its data is made up."),
    "partial": msg("This result is incomplete: there was more than could be returned."),
}


def text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def wraps_result(manifest: Manifest) -> bool:
    """Returns whether the result goes inside {"result": ...}, since clients before 2026-07-28 accept only objects."""
    return manifest.output_schema is not None and types_of(manifest.output_schema.at(certain=True)) != ["object"]


def declares_output_schema(manifest: Manifest) -> bool:
    """Returns False if the skill has no output schema, or a fallback could give a result that clients would refuse."""
    execution = manifest.execution
    may_differ = execution.fallback_skill or execution.fallback_strategy == "return_empty"
    return bool(manifest.output_schema) and not may_differ


def succeeded(reply: dict[str, Any], manifest: Manifest | None) -> ToolResult:
    data, metadata = reply["data"], reply["execution_metadata"]
    notes = [text_block(note) for key, note in _NOTES.items() if metadata.get(key)]
    if manifest and manifest.execution.method == "mcp" and not manifest.output_schema and _holds_blocks(data):
        return {"content": [*data["content"], *notes], "isError": False}

    result = {"content": [text_block(as_text(data)), *reply.get("content", ()), *notes], "isError": False}
    if manifest and manifest.output_schema and declares_output_schema(manifest):
        if not manifest.output_schema.validator.is_valid(data):
            # A client would discard a result that breaks the schema, and the model would think that nothing was done.
            note = msg("The call succeeded, so do not repeat it. Its result is masked, and no longer fits its schema.")
            return {"content": [*(notes or [text_block(note)]), text_block(as_text(data))], "isError": True}
        return result | {"structuredContent": {"result": data} if wraps_result(manifest) else data}
    return result | {"structuredContent": data if isinstance(data, dict) else {"result": data}}


def _holds_blocks(data: Any) -> bool:
    is_listed = isinstance(data, dict) and list(data) == ["content"] and isinstance(data["content"], list)
    return is_listed and all(map(mcp.is_content_block, data["content"]))
