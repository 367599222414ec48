"""The official Python client uses server-everything. The argument is the client's mode."""

import asyncio
import sys

from lines import serve
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from mcp_types import ElicitResult


async def run(url, headers, prefix, uris):
    questions, progress = [], []

    async def answer(context, params):
        questions.append(params.message)
        return ElicitResult(action="accept", content={"name": "李雷"})

    async def note(done, total, message):
        progress.append([done, total])

    async with (
        create_mcp_http_client(headers) as http,
        Client(streamable_http_client(url, http_client=http), mode=sys.argv[1], elicitation_callback=answer) as client,
    ):
        results = {
            "resources": await client.list_resources(),
            "templates": await client.list_resource_templates(),
            "prompts": await client.list_prompts(),
            "prompt": await client.get_prompt(f"{prefix}_args-prompt", {"city": "上海"}),
            "long": await client.call_tool(
                f"{prefix}_trigger-long-running-operation", {"duration": 1, "steps": 4}, progress_callback=note
            ),
            "asked": await client.call_tool(f"{prefix}_trigger-elicitation-request", {}),
        } | {uri: await client.read_resource(uri) for uri in uris}
    seen = {name: result.model_dump(mode="json", by_alias=True) for name, result in results.items()}
    return seen | {"questions": questions, "progress": progress}


serve(lambda **request: asyncio.run(run(**request)))
