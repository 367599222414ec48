"""Turns an MCP tool's result into a skill's data or error."""

import contextlib
from typing import Any

from django.conf import settings

from skills_app.formats import mcp
from skills_app.formats.content_blocks import pack
from skills_app.formats.jsontext import JsonError, as_text, parse_json
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, Job
from skills_app.runners.mcp.failures import refusal, unusable_result
from skills_app.schemas.redaction import Redaction, Secrets, redact


def read_result(result: dict[str, Any], manifest: Manifest, job: Job) -> Any:
    if result.get("resultType", "complete") != "complete":
        raise _unusable(msg("its resultType is not known"))
    blocks, structured = result.get("content") or [], result.get("structuredContent")
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise _unusable(msg("its content is not a list of blocks"))
    if result.get("isError"):
        raise refusal(_reason(blocks, structured, job))
    if structured is None and manifest.output_schema and manifest.execution.on_invalid_output == "fail":
        raise _unusable(msg("it has no structured content, and the output schema promises some"))
    if structured is None and not (len(blocks) == 1 and _is_text(blocks[0])):
        return {"content": blocks} if blocks else None
    texts = [(block, _parse_if_json(block["text"]) if _is_text(block) else None) for block in blocks]
    data = texts[0][1] if structured is None else structured
    job.content = [dict(pack(block, parsed, data)) for block, parsed in texts if mcp.is_content_block(block)]
    return data


def _reason(blocks: list[dict[str, Any]], structured: Any, job: Job) -> str:
    texts = [block["text"] for block in blocks if _is_text(block)]
    job.source_value = [structured, *texts]
    hidden = Secrets(job.sensitive.values | job.credentials.values)
    adds_to_texts = structured is not None and structured not in map(_parse_if_json, texts)
    texts = Redaction(None, hidden, for_caller=True, is_error=True).of(texts)
    if adds_to_texts:
        texts.append(as_text(redact(structured, None, hidden)))
    return hidden.scrub_text("\n".join(texts)) or msg("it gave no reason.")


def _is_text(block: dict[str, Any]) -> bool:
    return block.get("type") == "text" and isinstance(block.get("text"), str)


def _parse_if_json(text: str) -> Any:
    """Parses text that holds a JSON object or array, which is how servers without structured content send them."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(JsonError):
            return parse_json(text, settings.LIMITS.nesting, lenient=True)
    return text


def _unusable(cause: str) -> AttemptError:
    return unusable_result(msg("The tool's result cannot be used: {cause}.", cause=cause))
