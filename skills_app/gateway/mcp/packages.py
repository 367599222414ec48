"""MCP's skills extension, which serves packages."""

from typing import Any

from skills_app.gateway.mcp.context import McpContext

SETTINGS: dict[str, Any] = {}


async def list_packages(context: McpContext) -> dict[str, Any]:
    return {"skills": []}


async def as_resources(context: McpContext) -> list[dict[str, Any]]:
    return []


async def get_package(context: McpContext) -> dict[str, Any]:
    raise NotImplementedError


async def read_file(context: McpContext) -> dict[str, Any]:
    raise NotImplementedError


async def read_directory(context: McpContext) -> dict[str, Any]:
    raise NotImplementedError
