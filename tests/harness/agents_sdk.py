"""An agent built with the OpenAI Agents SDK, whose model follows a script."""

import asyncio


def run_agent(account, *calls, query=""):
    """Makes each (tool, arguments) call. Returns the tool names that the model saw, and the text of each result."""
    from agents import Agent, RunConfig, Runner
    from agents.mcp import MCPServerStreamableHttp
    from agents.testing import ScriptedModel, assistant_message, function_call

    turns = [[function_call(*call, call_id=f"call_{number}")] for number, call in enumerate(calls)]
    model = ScriptedModel([*turns, [assistant_message("Done.")]])

    async def run():
        params = {"url": f"{account.url}/mcp{query}", "headers": {"Authorization": f"Bearer {account.key}"}}
        async with MCPServerStreamableHttp(params, client_session_timeout_seconds=60) as skillward:
            agent = Agent("test", model=model, mcp_servers=[skillward])
            # Tracing is off, because the SDK would send traces to OpenAI.
            await Runner.run(agent, "Go on.", run_config=RunConfig(tracing_disabled=True))

    asyncio.run(run())
    outputs = [item["output"] for item in model.last_call.input if item.get("type") == "function_call_output"]
    return [tool.name for tool in model.first_call.tools], list(map(_text, outputs))


def _text(output):
    return output if isinstance(output, str) else "".join(part["text"] for part in output)
