"""Turns a call's reply into an MCP tool result. `isError` is false only if the call has succeeded."""

from typing import Any

from skills_app.formats import mcp
from skills_app.formats.jsontext import as_text
from skills_app.gateway.mcp.tools import declares_output_schema, wraps_result
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg

ToolResult = dict[str, Any]

# The note to show the model for each metadata flag that marks a result as unreal or incomplete.
_NOTES = {
    "dry_run": msg("This was a dry run: nothing was done, and the result is only an example."),
    "degraded": msg("The skill is failing, so this is a fallback's result: perhaps old, or empty."),
    "mock": msg("A mock answered this call or one of its steps. It did nothing, and its data is made up."),
    "partial": msg("This result is incomplete: there was more than could be returned."),
}
_JOINED = msg("An identical call was already under way, so this one joined it. No second call was made.")


def text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def failure(text: str) -> ToolResult:
    """Builds an error result. It has no structured content, which some clients would check against the schema."""
    return {"content": [text_block(text)], "isError": True}


def result_of(reply: dict[str, Any], manifest: Manifest | None) -> ToolResult:
    metadata = reply["execution_metadata"]
    if reply["status_code"] == 202:
        result = failure(_pending(metadata))
    elif reply["error"]:
        result = failure(_failed(reply))
    else:
        result = _succeeded(reply, manifest)
    if metadata.get("joined"):
        result["content"].append(text_block(_JOINED))
    facts = {"status_code": reply["status_code"], "error": reply["error"], "execution_metadata": metadata}
    return result | {"_meta": {"skillward/reply": facts}}


def _pending(metadata: dict[str, Any]) -> str:
    awaits_approval = metadata["state"] == "awaiting_approval"
    return msg(
        'The call is pending: {why}. Do not make it again. Collect it with {tool}, giving {{"call_id": "{id}"}}.',
        why=msg("it waits for a person's approval") if awaits_approval else msg("it has not ended yet"),
        tool=mcp.RESULT_TOOL,
        id=metadata["call_id"],
    )


def _failed(reply: dict[str, Any]) -> str:
    error = reply["error"]
    text = f"{error['code']}: {reply['error_message']}\nSuggestion: {reply['suggestion']}"
    if "retry_after" in error:
        text += "\n" + msg("It may be tried again in {seconds} seconds.", seconds=error["retry_after"])
    return text


def _succeeded(reply: dict[str, Any], manifest: Manifest | None) -> ToolResult:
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
