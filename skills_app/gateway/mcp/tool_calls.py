"""The MCP methods that list and call tools."""

from dataclasses import replace
from functools import partial
from typing import Any

from django.conf import settings

from policies.models import Phase
from skills_app.calls.checks.identity import user_for_reading
from skills_app.calls.checks.rules import covering_rules
from skills_app.calls.collecting import as_call_id
from skills_app.calls.errors import as_refusal
from skills_app.calls.results.size_budget import result_part, within_budget
from skills_app.calls.snapshot.entries import VersionEntry
from skills_app.discovery import skills as discovery
from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import to_json
from skills_app.gateway.mcp import results
from skills_app.gateway.mcp.client import UnfinishedResult
from skills_app.gateway.mcp.content import ToolResult, text_block
from skills_app.gateway.mcp.context import McpContext
from skills_app.gateway.mcp.packages import file_read_by
from skills_app.gateway.mcp.pending_calls import PendingCall, holds_of_reply
from skills_app.gateway.mcp.tasks import TaskMethods
from skills_app.gateway.mcp.tools import BUILT_IN, DEFAULT_APPROVAL_WAIT, DEFAULT_SEARCH_LIMIT, encoded_tools, tool_for
from skills_app.gateway.mcp.unparsed_calls import UnparsedInput
from skills_app.gateway.mcp.wire import RpcError
from skills_app.infra import large_payloads
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg, shorten
from skills_app.schemas.input_reading import reader_of
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.violations import find_violations, invalid_input

_BUILT_IN_INPUTS = {name: InputSchema(tool["inputSchema"]) for name, tool in BUILT_IN.items()}


class ToolMethods:
    def __init__(self, context: McpContext) -> None:
        self._context, self._runtime, self._identity = context, context.runtime, context.identity
        self._scope, self._rpc = context.scope, context.rpc

    def _is_masked_read(self, version: VersionEntry) -> bool:
        """Such a tool lists no output schema, which a masked result may not fit.

        A write keeps its schema. A client that listed it earlier would refuse the result, and the model might resend.
        """
        snapshot, agent = self._identity.snapshot, self._identity.caller.name
        if not (snapshot.has_rules_for_workers and version.manifest.execution.read_only):
            return False
        return any(
            rule.masks and rule.enforced for rule in covering_rules(snapshot, agent, version, Phase.RESULT).rules
        )

    async def list_tools(self) -> ToolResult:
        if self._scope.search_mode:
            return {"tools": list(BUILT_IN.values())}
        cursor = self._rpc.cursor
        # Pages are as large as possible, because many clients read only the first.
        page = await self._context.page(discovery.SkillQuery(limit=discovery.MAX_LIMIT, cursor=cursor))
        if not (page.versions or cursor) and await self._has_reads():
            return {"tools": [BUILT_IN[mcp.RESULT_TOOL]]}
        if self._context.budget(self._context.options()):
            without_output = None
        elif self._identity.snapshot.has_rules_for_workers:
            without_output = frozenset(each.manifest.name for each in page.versions if self._is_masked_read(each))
        else:
            without_output = frozenset[str]()
        revision = {"is_stateless": self._rpc.is_stateless, "lists_tasks": self._context.client.has_older_tasks}
        tools = encoded_tools(page, without_output, is_first=not cursor, **revision)
        return {"tools": tools} | ({"nextCursor": page.next} if page.next else {})

    async def _has_reads(self) -> bool:
        """A read that is pending or was cut short is collected with a tool, even by a client that has no others."""
        queries = (discovery.SkillQuery(kind=kind, limit=1) for kind in SkillKind if kind is not SkillKind.TOOL)
        return any([(await self._context.page(query)).versions for query in queries])

    async def call_tool(self) -> ToolResult:
        name, given = self._rpc.params.get("name"), self._rpc.params.get("arguments")
        given = {} if given is None else given
        if not isinstance(name, str) or not isinstance(given, dict):
            raise RpcError(mcp.INVALID_PARAMS, msg("params must hold a tool's name, and its arguments as an object."))
        try:
            if name == mcp.RESULT_TOOL or (self._scope.search_mode and name in BUILT_IN):
                return await self._call_built_in(name, given)
            if not self._scope.search_mode:
                return await self._call_skill(name, given)
            cause = msg("There is no tool named {name!r}.", name=shorten(name, 64))
            raise SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("Use {known}.", known=mcp.CALL_TOOL))
        except (RpcError, UnfinishedResult):
            raise
        except Exception as error:
            # Even an unknown tool gives a result. A grant can be revoked in mid-run, and a protocol error ends the run.
            refusal = as_refusal(error)
            refusal.suggestion = self._context.suggestion(refusal.as_body())
            return results.refused(refusal)

    async def answer_for_task(self) -> dict[str, Any]:
        options = self._context.options()
        user_id = await user_for_reading(self._runtime, self._identity, options.named_user, skips_ended=True)
        result_of = partial(self._result, user_id=user_id, budget=self._context.budget(options))
        return await TaskMethods(self._context.client, user_id, result_of).answer()

    async def _call_built_in(self, name: str, given: dict[str, Any]) -> ToolResult:
        schema, unparsed = _BUILT_IN_INPUTS[name], given.get("arguments")
        given, is_valid = reader_of(schema).read(given, settings.LIMITS.nesting + 1, parses_text=True)
        if not is_valid:
            raise invalid_input(find_violations(schema, given, given, Secrets()))
        if name == mcp.CALL_TOOL:
            return await self._call_skill(
                given["name"], unparsed if isinstance(unparsed, UnparsedInput) else given.get("arguments", {})
            )
        if name == mcp.RESULT_TOOL:
            return await self._read_result(given)
        limit = int(given.get("limit", DEFAULT_SEARCH_LIMIT))
        page = await self._context.page(discovery.SkillQuery(sentence=given["query"].strip(), limit=limit))
        found = {"skills": [_search_result(version) for version in page.versions]}
        text = to_json(found) if page.versions else msg("No skill matches. Try other words, or tell the user.")
        return {"content": [text_block(text)], "structuredContent": found, "isError": False}

    async def _read_result(self, given: dict[str, Any]) -> ToolResult:
        options, cursor, select = self._context.options(), given.get("cursor", ""), given.get("select", "")
        user_id = await user_for_reading(self._runtime, self._identity, options.named_user, skips_ended=True)
        pending = PendingCall(self._context.client, user_id, str(as_call_id(given["call_id"])))
        reply = await pending.wait(seconds_if_held=int(given.get("wait", DEFAULT_APPROVAL_WAIT)))
        if reply["status_code"] == 200 and (cursor or select):
            part = await result_part(self._identity.snapshot, reply, self._context.budget(options), cursor, select)
            return await large_payloads.process(part, results.part_of_result, reply, part)
        result = await self._result(reply, user_id, self._context.budget(options), is_collecting=True)
        metadata = reply["execution_metadata"]
        skill, is_real = self._identity.snapshot.skills.get(metadata["skill_name"]), not metadata.get("dry_run")
        if skill and skill.kind is SkillKind.PACKAGE and is_real and (path := (reply["data"] or {}).get("path")):
            file = await file_read_by(self._context, replace(options, name=skill.name, user_id=user_id), reply, path)
            return {"content": [{"type": "resource", "resource": file}], "isError": False, "_meta": result["_meta"]}
        return result

    async def _call_skill(self, name: str, given: dict[str, Any]) -> ToolResult:
        reply, call_request = await self._context.call(name, SkillKind.TOOL, given)
        return await self._result(reply, call_request.user_id, self._context.budget(call_request))

    async def _result(
        self, reply: dict[str, Any], user_id: str, budget: int | None, *, is_collecting: bool = False
    ) -> ToolResult:
        reply = await within_budget(self._identity.snapshot, reply, budget)
        metadata = reply["execution_metadata"]
        if reply["status_code"] == 202:
            holds = await holds_of_reply(self._runtime, reply)
            return results.pending(reply, holds, self._runtime.catalog.latest.rules, is_collecting=is_collecting)
        if reply["error"] and (suggestion := self._context.suggestion(reply)) != reply["suggestion"]:
            reply = await self._runtime.translate(user_id, reply | {"suggestion": suggestion})
        version = self._identity.snapshot.version(metadata["skill_name"], metadata["skill_version"])
        manifest = version.manifest if version else None
        may_have_schema = not (budget or (version and self._is_masked_read(version)))
        if large_payloads.is_large(reply["data"]):
            return await large_payloads.run(results.ended_as_text, reply, manifest, may_have_schema)
        return results.ended(reply, manifest, may_have_schema)


def _search_result(version: VersionEntry) -> dict[str, Any]:
    tool = tool_for(version.manifest)
    facts = {"input_schema": tool["inputSchema"], "read_only": tool["annotations"]["readOnlyHint"]}
    return {"name": tool["name"], "description": tool["description"], **facts}
