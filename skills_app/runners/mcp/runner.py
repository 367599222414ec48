from typing import Any

from skills_app.formats import mcp
from skills_app.formats.jsontext import as_text
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.placement import place_input
from skills_app.runners.base import BeforeSend, Connections, Job
from skills_app.runners.mcp.server import McpServer
from skills_app.runners.mcp.tool_results import read_result
from skills_app.runners.targets import DestinationAccess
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
        return read_result(result, self._manifest, job)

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
