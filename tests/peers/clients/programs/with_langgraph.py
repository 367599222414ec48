"""LangGraph, with langchain-mcp-adapters."""

import asyncio
import uuid

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_function
from langchain_mcp_adapters.client import MultiServerMCPClient
from lines import ask_model, serve


class RemoteChatModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "remote"

    def bind_tools(self, tools, **options):
        return self.bind(tools={tool.name: convert_to_openai_function(tool)["parameters"] for tool in tools})

    def _generate(self, messages, *arguments, tools=None, **options):
        call = ask_model(tools or {}, messages[-1].text if isinstance(messages[-1], ToolMessage) else None)
        calls = [{"id": uuid.uuid4().hex, "name": call["name"], "args": call["arguments"]}] if call else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


async def run(url, headers):
    client = MultiServerMCPClient({"skillward": {"transport": "streamable_http", "url": url, "headers": headers}})
    await create_agent(RemoteChatModel(), await client.get_tools()).ainvoke({"messages": [("user", "Go on.")]})


serve(lambda **request: asyncio.run(run(**request)))
