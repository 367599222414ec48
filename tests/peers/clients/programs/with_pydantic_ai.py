"""pydantic-ai."""

from lines import ask_model, serve
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, RetryPromptPart, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel


async def model(messages, info):
    last, text = messages[-1].parts[-1], None
    if isinstance(last, ToolReturnPart):
        text = last.model_response_str()
    elif isinstance(last, RetryPromptPart):
        text = last.model_response()
    call = ask_model({tool.name: tool.parameters_json_schema for tool in info.function_tools}, text)
    return ModelResponse([ToolCallPart(call["name"], call["arguments"]) if call else TextPart("Done.")])


def run(url, headers):
    Agent(FunctionModel(model), toolsets=[MCPToolset(url, headers=headers)]).run_sync("Go on.")


serve(run)
