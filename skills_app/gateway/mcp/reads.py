"""The steps that the methods for resources and for prompts share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from msgspec import Raw

from skills_app.calls.results.size_budget import within_budget
from skills_app.discovery.skills import MAX_LIMIT, SkillQuery
from skills_app.formats.content_blocks import Block
from skills_app.formats.jsontext import checked_to_json, parsed
from skills_app.gateway.mcp.content import notes_on
from skills_app.gateway.mcp.context import McpContext
from skills_app.gateway.mcp.tools import VERSION_META_KEY
from skills_app.infra import large_payloads
from skills_app.manifests.manifest import Manifest, SkillKind

# It takes a call's data, and the text blocks that say how that data is unreal or incomplete. It gives the MCP result.
BuildResult = Callable[[Any, list[Block]], dict[str, Any]]


async def list_page(
    context: McpContext, field: str, query: SkillQuery, describe: Callable[[Manifest], dict[str, Any]]
) -> dict[str, Any]:
    # Pages are as large as possible, because many clients read only the first.
    page = await context.page(replace(query, limit=MAX_LIMIT, cursor=context.rpc.cursor))
    entries = [_common_fields(version.manifest) | describe(version.manifest) for version in page.versions]
    return {field: entries} | ({"nextCursor": page.next} if page.next else {})


def _common_fields(manifest: Manifest) -> dict[str, Any]:
    texts = {"name": manifest.name, "title": manifest.title, "description": manifest.text_for_models}
    return texts | {"_meta": {VERSION_META_KEY: manifest.version}}


async def read_result(
    context: McpContext, name: str, kind: SkillKind, given: dict[str, Any], build: BuildResult
) -> dict[str, Any]:
    """Makes the call, and returns its result. Raises RpcError."""
    reply = await context.read(name, kind, given)
    reply = await within_budget(context.identity.snapshot, reply, context.budget(context.options()))
    metadata = reply["execution_metadata"]

    def encoded() -> dict[str, Raw]:
        result = build(parsed(reply["data"]), notes_on(metadata))
        return {key: Raw(checked_to_json(value)) for key, value in result.items()}

    facts = {"status_code": reply["status_code"], "error": None, "execution_metadata": metadata}
    return {**await large_payloads.process(reply["data"], encoded), "_meta": {"skillward/reply": facts}}
