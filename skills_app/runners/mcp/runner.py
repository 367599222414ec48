import contextlib
from typing import Any

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import JsonError, as_text, parse_json
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.placement import place_input
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, BeforeSend, Connections, Job, UpstreamEffect
from skills_app.runners.mcp.server import McpServer, refusal
from skills_app.runners.targets import DestinationAccess
from skills_app.schemas.redaction import Secrets, redact
from skills_app.schemas.schema import types_of


class McpRunner:
    def __init__(self, manifest: Manifest, job: Job, access: DestinationAccess) -> None:
        self._manifest, self._job = manifest, job
        self._placement = place_input(manifest, job.input, job.context)
        self._server = McpServer(manifest.execution, access, job.credentials, job.session_key)

    async def run(self, connections: Connections, before_send: BeforeSend) -> Any:
        job = self._job
        context_id, call_id = str(job.context["context_id"]), str(job.context["call_id"])
        params = {
            "name": self._manifest.execution.tool,
            "arguments": self._placement.fields,
            "_meta": {"skillward/context-id": context_id, "skillward/idempotency-key": call_id, **job.trace_headers},
        }
        headers = job.trace_headers | self._placement.headers | self._param_headers()
        headers |= {"X-Skill-Context-ID": context_id, "Idempotency-Key": call_id}
        result = await self._server.ask(
            connections,
            "tools/call",
            params,
            sensitive=job.sensitive,
            headers=headers,
            before_send=before_send,
            wants_session=self._wants_session(),
        )
        return self._data(result)

    def _wants_session(self) -> bool:
        """A session keeps callers' state apart, but only the stateless revision allows a non-object result."""
        schema = self._manifest.output_schema
        return schema is None or "object" in (types_of(schema.at(certain=True)) or ["object"])

    def _param_headers(self) -> dict[str, str]:
        headers = {}
        for name, path in self._manifest.execution.param_headers.items():
            value: Any = self._placement.fields
            for step in path:
                value = value.get(step) if isinstance(value, dict) else None
            if value is not None:
                headers[f"Mcp-Param-{name}"] = mcp.header_value(as_text(value))
        return headers

    def _data(self, result: dict[str, Any]) -> Any:
        if result.get("resultType", "complete") != "complete":
            raise refusal(msg("it asks for more input, which cannot be given through this gateway."))
        blocks, structured = result.get("content") or [], result.get("structuredContent")
        if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
            raise _unusable(msg("its content is not a list of blocks"))
        if result.get("isError"):
            raise refusal(self._reason(blocks, structured))
        if structured is not None:
            self._job.content = [self._masked(block) for block in blocks if not _is_redundant(block, structured)]
            return structured
        if self._manifest.output_schema:
            raise _unusable(msg("it has no structured content, and the output schema promises some"))
        if len(blocks) == 1 and _is_text(blocks[0]):
            return _parse_if_json(blocks[0]["text"])
        return {"content": list(map(self._masked, blocks))} if blocks else None

    def _masked(self, block: dict[str, Any]) -> dict[str, Any]:
        """Redacts JSON that is embedded in a block's text. Redaction works by key, and would otherwise miss it."""
        if isinstance(block.get("resource"), dict):
            return block | {"resource": self._masked(block["resource"])}
        if isinstance(block.get("text"), str) and not isinstance(value := _parse_if_json(block["text"]), str):
            shown = redact(value, None, self._job.sensitive, for_caller=True)
            return block if shown == value else block | {"text": as_text(shown)}
        return block

    def _reason(self, blocks: list[dict[str, Any]], structured: Any) -> str:
        texts = [self._masked(block)["text"] for block in blocks if _is_text(block)]
        hidden = Secrets(self._job.sensitive.values | self._job.credentials.values)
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
