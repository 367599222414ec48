"""The MCP methods that list and get prompts."""

from typing import Any

from skills_app.gateway.mcp.context import McpContext


async def list_prompts(context: McpContext) -> dict[str, Any]:
    return {"prompts": []}


async def get_prompt(context: McpContext) -> dict[str, Any]:
    raise NotImplementedError
