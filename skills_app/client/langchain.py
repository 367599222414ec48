"""Skills as tools for LangChain and LangGraph. This module needs the extra `skillward-client[langchain]`."""

import asyncio
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.types import interrupt

from skills_app.client.agent import Agent
from skills_app.client.graph_runs import SavedCall, identity_of, raising_after_other_calls
from skills_app.client.replies import Reply

# Model vendors refuse a whole request that has an image of another type, or a longer one.
_IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")
_MAX_IMAGE_LENGTH = 5 * 1024 * 1024


def langchain_tools(
    agent: Agent,
    *,
    query: str = "",
    tags: Iterable[str] = (),
    toolset: str = "",
    limit: int | None = None,
    wait: float = 120,
    images: bool = True,
) -> list[BaseTool]:
    """Returns a tool for each of the agent's skills. A run's config names the user as `user_id`.

    `wait` is how long a tool waits for its call to end. Turn `images` off for a model that cannot read them.
    """
    functions = (
        tool["function"] for tool in agent.tools("openai", query=query, tags=tags, toolset=toolset, limit=limit)
    )
    options = {"agent": agent, "wait": wait, "images": images}
    return [
        SkillTool(name=each["name"], description=each["description"], args_schema=each["parameters"], **options)
        for each in functions
    ]


class SkillTool(BaseTool):
    agent: Agent
    wait: float
    images: bool

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Keeps the input in one piece. As keywords, an input named `config` or `self` would clash with LangChain's."""
        return (tool_input, tool_call_id), {}

    def _run(self, given: Any, tool_call_id: str | None) -> Any:
        agent, identity, saved = self._prepare(given, tool_call_id)
        call_id = saved.read() if saved else None
        reply = self._reply(agent, given, identity, call_id, can_pause=bool(saved))
        if saved and not call_id and _may_take_effect(reply):
            saved.write(reply.call_id)
        return self._finish(reply, agent, tool_call_id, can_pause=bool(saved))

    async def _arun(self, given: Any, tool_call_id: str | None) -> Any:
        async with raising_after_other_calls():
            agent, identity, saved = self._prepare(given, tool_call_id)
            call_id = await saved.aread() if saved else None
            reply = await asyncio.to_thread(self._reply, agent, given, identity, call_id, can_pause=bool(saved))
            if saved and not call_id and _may_take_effect(reply):
                await saved.awrite(reply.call_id)
            return self._finish(reply, agent, tool_call_id, can_pause=bool(saved))

    def _prepare(self, given: Any, tool_call_id: str | None) -> tuple[Agent, str, SavedCall | None]:
        config = ensure_config()
        # The user comes only from the config, which the application writes and the model cannot.
        user, thread = (config["configurable"].get(name) for name in ("user_id", "thread_id"))
        agent = self.agent.for_user(
            self.agent.user if user is None else str(user),
            context=self.agent.context if thread is None else str(thread),
        )
        identity = identity_of(tool_call_id, agent.key_for(self.name, given, ""), config)
        return agent, identity, SavedCall.in_run(config, agent.key_for(self.name, given, identity), agent.user)

    def _reply(self, agent: Agent, given: Any, identity: str, call_id: str | None, can_pause: bool) -> Reply:
        if call_id:
            return agent.wait(call_id, self.wait, wait_for_approval=not can_pause)
        return agent.call(self.name, given, tool_call_id=identity, wait=self.wait, wait_for_approval=not can_pause)

    def _finish(self, reply: Reply, agent: Agent, tool_call_id: str | None, can_pause: bool) -> ToolMessage | str:
        # `interrupt` returns once for each time that the graph was resumed too early, and then pauses it again.
        while reply.pending and can_pause:
            interrupt({"skill": self.name, "call_id": reply.call_id, "user_id": agent.user, "held": reply.held})
        if tool_call_id is None:
            return reply.text
        files = reply.files
        images = [
            {"type": "image", "base64": file["base64"], "mime_type": file["media_type"]}
            for file in files
            if self.images and file["media_type"] in _IMAGE_TYPES and 0 < len(file["base64"]) <= _MAX_IMAGE_LENGTH
        ]
        return ToolMessage(
            [{"type": "text", "text": reply.text}, *images] if images else reply.text,
            name=self.name,
            tool_call_id=tool_call_id,
            status="error" if reply.code else "success",
            artifact={
                "call_id": reply.call_id,
                "code": reply.code,
                "consent_url": reply.consent_url,
                "connection_url": reply.connection_url,
                "files": files,
            },
        )


def _may_take_effect(reply: Reply) -> bool:
    """A refused call is not saved, so that it can be made again once its cause is gone."""
    if reply.code is None or reply.took_effect_in_part:
        return True
    return reply.body["status_code"] >= 500 and not reply.body["error"]["retryable"]
