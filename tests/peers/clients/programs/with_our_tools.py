"""Runs graphs that have the Python client's LangChain tools. Checkpoints are in SQLite, so they outlast the process."""

import asyncio
import contextlib
import json
import traceback

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from lines import serve

from skills_app.client import Agent
from skills_app.client.langchain import langchain_tools


class ObedientModel(BaseChatModel):
    """Makes the calls that the user lists. As some real models do, it uses the same ids in every turn."""

    @property
    def _llm_type(self):
        return "obedient"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        listed = [] if isinstance(messages[-1], ToolMessage) else json.loads(messages[-1].text)
        calls = [{"id": f"call_{number}", "name": name, "args": given} for number, (name, given) in enumerate(listed)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def loop_with(node, checkpointer):
    builder = StateGraph(MessagesState).add_node("tools", node)
    builder.add_node("model", lambda state: {"messages": ObedientModel().invoke(state["messages"])})
    builder.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    return builder.compile(checkpointer)


def build(shape, tools, checkpointer):
    def own_node(state):
        """Gives each tool only its input, so the tool never sees the call's id."""
        named = {tool.name: tool for tool in tools}
        texts = {call["id"]: named[call["name"]].invoke(call["args"]) for call in state["messages"][-1].tool_calls}
        return {"messages": [ToolMessage(text, tool_call_id=call_id) for call_id, text in texts.items()]}

    if shape == "subgraph":
        outer = StateGraph(MessagesState).add_node("inner", create_agent(ObedientModel(), tools))
        return outer.add_edge(START, "inner").compile(checkpointer)
    if shape == "create_agent":
        return create_agent(ObedientModel(), tools, checkpointer=checkpointer)
    return loop_with(ToolNode(tools) if shape == "ToolNode" else own_node, checkpointer)


def run(url, key, config, shape, is_async, database, calls=None, resume=None, edit=False, options=None):
    tools, config = langchain_tools(Agent(url, key), **options or {}), {"configurable": config}
    given = Command(resume=resume) if resume else calls and {"messages": [("user", json.dumps(calls))]}

    async def run_async():
        async with AsyncSqliteSaver.from_conn_string(database) if database else contextlib.nullcontext() as saver:
            return await build(shape, tools, saver).ainvoke(given, config)

    def run_sync():
        with SqliteSaver.from_conn_string(database) if database else contextlib.nullcontext() as saver:
            graph = build(shape, tools, saver)
            if edit:
                graph.update_state(config, {"messages": []})
            return graph.invoke(given, config)

    try:
        state = asyncio.run(run_async()) if is_async else run_sync()
    except Exception:
        return {"raised": traceback.format_exc()}
    return {
        "schemas": {tool.name: convert_to_openai_function(tool)["parameters"] for tool in tools},
        "pauses": {pause.id: pause.value for pause in state.get("__interrupt__", [])},
        "results": [message.model_dump() for message in state["messages"] if isinstance(message, ToolMessage)],
    }


serve(run)
