"""An agent made with the OpenAI Agents SDK, whose model says what it is told to."""

import asyncio


def run_agent(account, *calls, query=""):
    """The names of the tools that the model was offered, and the text that it got for each (tool, arguments)."""
    from agents import Agent, RunConfig, Runner
    from agents.mcp import MCPServerStreamableHttp
    from agents.testing import ScriptedModel, assistant_message, function_call

    turns = [[function_call(*call, call_id=f"call_{number}")] for number, call in enumerate(calls)]
    model = ScriptedModel([*turns, [assistant_message("Done.")]])

    async def run():
        params = {"url": f"{account.url}/mcp{query}", "headers": {"Authorization": f"Bearer {account.key}"}}
        async with MCPServerStreamableHttp(params, client_session_timeout_seconds=60) as skillward:
            agent = Agent("test", model=model, mcp_servers=[skillward])
            # Its traces would go to OpenAI.
            await Runner.run(agent, "Go on.", run_config=RunConfig(tracing_disabled=True))

    asyncio.run(run())
    outputs = [item["output"] for item in model.last_call.input if item.get("type") == "function_call_output"]
    return [tool.name for tool in model.first_call.tools], list(map(_text, outputs))


def _text(output):
    return output if isinstance(output, str) else "".join(part["text"] for part in output)
