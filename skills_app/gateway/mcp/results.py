"""Turns a call's reply into an MCP tool result. `isError` is false only if the call has succeeded."""

from typing import Any

from skills_app.formats import mcp
from skills_app.gateway.mcp.content import ToolResult, succeeded, text_block
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg

_JOINED = msg("An identical call was already under way, so this one joined it. No second call was made.")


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
        result = succeeded(reply, manifest)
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
