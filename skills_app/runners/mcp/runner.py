import secrets
from typing import Any

from skills_app.formats import mcp
from skills_app.formats.jsontext import as_text
from skills_app.infra import large_payloads
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.manifests.placement import place_input
from skills_app.runners.base import BeforeSend, Job, Pools
from skills_app.runners.mcp.handler import AttemptHandler
from skills_app.runners.mcp.reads import read_data, read_request
from skills_app.runners.mcp.server import McpServer
from skills_app.runners.mcp.tool_results import read_result
from skills_app.runners.targets import DestinationAccess
from skills_app.schemas.schema import properties_of, types_of


class McpRunner:
    def __init__(self, manifest: Manifest, job: Job, access: DestinationAccess) -> None:
        self._manifest, self._job = manifest, job
        self._placement = place_input(manifest, job.input, job.context)
        if manifest.kind is SkillKind.TOOL:
            self._method, self._params = (
                "tools/call",
                {"name": manifest.execution.tool, "arguments": self._placement.fields},
            )
        else:
            self._method, self._params = read_request(manifest.execution, self._placement.fields)
        self._server = McpServer(
            manifest.execution, access, job.credentials, job.session_key, job.sensitive, job.connection
        )

    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        job = self._job
        context_id, call_id = str(job.context["context_id"]), str(job.context["call_id"])
        meta = {"skillward/context-id": context_id, "skillward/idempotency-key": call_id, **job.trace_headers}
        # The token is new for each attempt, since an earlier one may still be running.
        meta["progressToken"] = secrets.token_hex(8)
        params = self._params | {"_meta": meta}
        headers = job.trace_headers | self._placement.headers | self._param_headers()
        headers |= {"X-Skill-Context-ID": context_id, "Idempotency-Key": call_id}
        handler = AttemptHandler(self._manifest.execution, job.client)
        try:
            result = await self._server.call(
                pools, self._method, params, headers, before_send, handler, gives_an_object=self._gives_an_object()
            )
        finally:
            job.extra_seconds = handler.extra_seconds
            job.server_output = self._server.output or job.server_output
        if self._manifest.kind is not SkillKind.TOOL:
            return await large_payloads.process(result, read_data, result, self._manifest, job)
        return await large_payloads.process(result, lambda: read_result(self._unwrapped(result), self._manifest, job))

    def _gives_an_object(self) -> bool:
        schema = self._manifest.output_schema
        return schema is None or "object" in (types_of(schema.at(certain=True)) or ["object"])

    def _unwrapped(self, result: dict[str, Any]) -> dict[str, Any]:
        """Before the stateless revision, a server had to send any value but an object as {"result": VALUE}."""
        schema, given = self._manifest.output_schema, result.get("structuredContent")
        if schema is None or schema.root.get("type") == "object" or not isinstance(given, dict):
            return result
        is_wrapper = list(given) == ["result"] and "result" not in properties_of(schema.at())
        if is_wrapper and not schema.accepts(given):
            return result | {"structuredContent": given["result"]}
        return result

    def _param_headers(self) -> dict[str, str]:
        headers = {}
        for name, path in self._manifest.execution.param_headers.items():
            value: Any = self._placement.fields
            for step in path:
                value = value.get(step) if isinstance(value, dict) else None
            if value is not None:
                headers[f"Mcp-Param-{name}"] = mcp.header_value(as_text(value))
        return headers
