"""One LangGraph agent that serves several users. It pauses while a call waits for approval, and then resumes.

    pip install './client[langchain]' langchain
    export SKILLWARD_KEY=...      # an agent's key, such as the one that `make run` prints
    python docs/examples/langgraph_agent.py 'ada: air_quality {"city": "Oslo"}' 'li: air_quality {"city": "Paris"}'

Each argument is a user and their question. With MODEL set, as in `anthropic:NAME`, that model answers, and questions
may be in plain words. Without it, a stand-in makes the call that the question spells out.
"""

import asyncio
import json
import os
import sys
import uuid
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from skills_app.client import Agent
from skills_app.client.langchain import langchain_tools


class StandInModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def bind_tools(self, tools: Any, **options: Any) -> "StandInModel":
        return self

    def _generate(self, messages: list[Any], *arguments: Any, **options: Any) -> ChatResult:
        if isinstance(messages[-1], ToolMessage):
            answer = AIMessage(messages[-1].text)
        else:
            name, _, given = messages[-1].text.partition(" ")
            answer = AIMessage("", tool_calls=[{"id": "1", "name": name, "args": json.loads(given or "{}")}])
        return ChatResult(generations=[ChatGeneration(message=answer)])


async def answer(graph: Any, agent: Agent, user: str, question: str) -> None:
    # A real application takes the user from its own sign-in, and keeps one thread for each conversation.
    config = {"configurable": {"user_id": user, "thread_id": str(uuid.uuid4())}}
    state = await graph.ainvoke({"messages": [("user", question)]}, config)
    while pauses := state.get("__interrupt__"):
        for pause in pauses:
            print(f"{user}: {pause.value['skill']} is waiting for approval.", flush=True)
            # With a checkpointer on a database, this process could exit here, and another could resume later.
            await asyncio.to_thread(agent.for_user(user).wait, pause.value["call_id"])
        state = await graph.ainvoke(Command(resume={pause.id: True for pause in pauses}), config)
    print(f"{user}: {state['messages'][-1].text}", flush=True)


async def main(requests: list[str]) -> None:
    agent = Agent(os.environ.get("SKILLWARD_URL", "http://127.0.0.1:8000"), os.environ["SKILLWARD_KEY"])
    model = os.environ.get("MODEL") or StandInModel()
    graph = create_agent(model, langchain_tools(agent), checkpointer=InMemorySaver())
    await asyncio.gather(*(answer(graph, agent, *request.split(": ", 1)) for request in requests))


if __name__ == "__main__":
    if len(sys.argv) < 2 or not all(": " in request for request in sys.argv[1:]) or "SKILLWARD_KEY" not in os.environ:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1:]))
