"""Turns an MCP tool's result into a skill's data or error."""

import contextlib
from typing import Any

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import JsonError, as_text, parse_json
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, Job, UpstreamEffect
from skills_app.runners.mcp.server import refusal
from skills_app.schemas.redaction import Secrets, redact


def read_result(result: dict[str, Any], manifest: Manifest, job: Job) -> Any:
    if result.get("resultType", "complete") != "complete":
        raise refusal(msg("it asks for more input, which cannot be given through this gateway."))
    blocks, structured = result.get("content") or [], result.get("structuredContent")
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise _unusable(msg("its content is not a list of blocks"))
    if result.get("isError"):
        raise refusal(_reason(blocks, structured, job))
    if structured is not None:
        job.content = [_masked(block, job) for block in blocks if not _is_redundant(block, structured)]
        return structured
    if manifest.output_schema:
        raise _unusable(msg("it has no structured content, and the output schema promises some"))
    if len(blocks) == 1 and _is_text(blocks[0]):
        return _parse_if_json(blocks[0]["text"])
    return {"content": [_masked(block, job) for block in blocks]} if blocks else None


def _masked(block: dict[str, Any], job: Job) -> dict[str, Any]:
    """Redacts JSON that is embedded in a block's text. Redaction works by key, and would otherwise miss it."""
    if isinstance(block.get("resource"), dict):
        return block | {"resource": _masked(block["resource"], job)}
    if isinstance(block.get("text"), str) and not isinstance(value := _parse_if_json(block["text"]), str):
        shown = redact(value, None, job.sensitive, for_caller=True)
        return block if shown == value else block | {"text": as_text(shown)}
    return block


def _reason(blocks: list[dict[str, Any]], structured: Any, job: Job) -> str:
    texts = [_masked(block, job)["text"] for block in blocks if _is_text(block)]
    hidden = Secrets(job.sensitive.values | job.credentials.values)
    if not texts and structured is not None:
        texts = [as_text(redact(structured, None, hidden))]
    return hidden.scrub_text("\n".join(texts)) or msg("it gave no reason.")


def _is_text(block: dict[str, Any]) -> bool:
    return block.get("type") == "text" and isinstance(block.get("text"), str)


def _parse_if_json(text: str) -> Any:
    """Parses text that holds a JSON object or array, which is how servers without structured content send them."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(JsonError):
            return parse_json(text, settings.LIMITS.nesting, lenient=True)
    return text


def _is_redundant(block: dict[str, Any], structured: Any) -> bool:
    """Returns whether a block is invalid, or only repeats the structured result (or an item of it) for old clients."""
    if not _is_text(block):
        return not mcp.is_content_block(block)
    inner = structured["result"] if isinstance(structured, dict) and list(structured) == ["result"] else structured
    value = _parse_if_json(block["text"])
    return value in (structured, inner, as_text(inner)) or (isinstance(inner, list) and value in inner[:1000])


def _unusable(cause: str) -> AttemptError:
    suggestion = msg("Tell the user that the skill failed. Its author must correct the upstream or the contract.")
    message = msg("The tool's result cannot be used: {cause}.", cause=cause)
    return AttemptError(SkillwardError(Code.OUTPUT_INVALID, message, suggestion), UpstreamEffect.ANSWERED)
