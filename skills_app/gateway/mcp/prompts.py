"""The MCP methods that list and get prompts."""

from typing import Any

from skills_app.discovery.skills import SkillQuery
from skills_app.formats import mcp
from skills_app.formats.content_blocks import Block, holds_messages
from skills_app.formats.jsontext import as_text
from skills_app.gateway.mcp.content import text_block
from skills_app.gateway.mcp.context import McpContext
from skills_app.gateway.mcp.reads import list_page, read_result
from skills_app.gateway.mcp.wire import RpcError
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.messages import msg
from skills_app.schemas.schema import first_of, properties_of, required_of


async def list_prompts(context: McpContext) -> dict[str, Any]:
    return await list_page(context, "prompts", SkillQuery(kind=SkillKind.PROMPT), _arguments)


def _arguments(manifest: Manifest) -> dict[str, Any]:
    schema, arguments = manifest.input_schema, []
    required = required_of(schema.at(certain=True))
    for name in properties_of(schema.at()):
        texts = {key: text for key in ("title", "description") if (text := first_of(schema.at([name]), key))}
        arguments.append({"name": name, **texts, "required": name in required})
    return {"arguments": arguments}


async def get_prompt(context: McpContext) -> dict[str, Any]:
    name, given = context.rpc.params.get("name"), context.rpc.params.get("arguments")
    given = {} if given is None else given
    if not isinstance(name, str) or not isinstance(given, dict):
        raise RpcError(mcp.INVALID_PARAMS, msg("params must hold a prompt's name, and its arguments as an object."))
    try:
        return await read_result(context, name, SkillKind.PROMPT, given, _result)
    except RpcError as error:
        if error.code == 404:
            error.code = mcp.INVALID_PARAMS
        raise


def _result(data: Any, notes: list[Block]) -> dict[str, Any]:
    """A fallback, a dry run or a mask can give data of another shape, which is then sent as its JSON."""
    if not holds_messages(data):
        data = {"messages": [{"role": "user", "content": text_block(as_text(data))}]}
    described = {"description": data["description"]} if isinstance(data.get("description"), str) else {}
    return described | {"messages": [*data["messages"], *({"role": "user", "content": note} for note in notes)]}
