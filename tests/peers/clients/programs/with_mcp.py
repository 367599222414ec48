"""The official Python client."""

import asyncio

from lines import ask_model, serve
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client


async def run(url, headers):
    async with create_mcp_http_client(headers) as http, Client(streamable_http_client(url, http_client=http)) as client:
        tools, text = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}, None
        while call := ask_model(tools, text):
            result = await client.call_tool(call["name"], call["arguments"])
            text = "\n".join(block.text for block in result.content)


serve(lambda **request: asyncio.run(run(**request)))
