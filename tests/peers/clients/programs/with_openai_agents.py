"""The OpenAI Agents SDK."""

import asyncio
import uuid

from agents import Agent, Model, ModelResponse, Runner, Usage
from agents.mcp import MCPServerStreamableHttp
from agents.testing import assistant_message, function_call
from lines import ask_model, serve


class RemoteOpenAIModel(Model):
    async def get_response(self, input, tools, **options):
        output = input[-1].get("output")
        if isinstance(output, list):
            output = "\n".join(part["text"] for part in output)
        call = ask_model({tool.name: tool.params_json_schema for tool in tools}, output)
        if call is None:
            return ModelResponse([assistant_message("Done.")], Usage(), None)
        return ModelResponse([function_call(call["name"], call["arguments"], call_id=uuid.uuid4().hex)], Usage(), None)

    def stream_response(self, *arguments, **options):
        raise NotImplementedError


async def run(url, headers):
    async with MCPServerStreamableHttp({"url": url, "headers": headers}) as skillward:
        await Runner.run(Agent("test", model=RemoteOpenAIModel(), mcp_servers=[skillward]), "Go on.")


serve(lambda **request: asyncio.run(run(**request)))
