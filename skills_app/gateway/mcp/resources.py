"""The MCP methods that list and read resources."""

from typing import Any

from skills_app.gateway.mcp.context import McpContext


async def list_resources(context: McpContext) -> dict[str, Any]:
    return {"resources": []}


async def list_templates(context: McpContext) -> dict[str, Any]:
    return {"resourceTemplates": []}


async def read_resource(context: McpContext) -> dict[str, Any]:
    raise NotImplementedError


async def subscribe(context: McpContext) -> dict[str, Any]:
    raise NotImplementedError
