"""Recognizes a tool call when LangGraph runs its node again, as it does after a pause, a retry or a crash.

LangGraph gives a tool no public way to reach the graph's state or checkpointer, so this reads two private keys.
"""

import asyncio
import contextlib
import itertools
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.runtime import ExecutionInfo, get_runtime

_READ_STATE, _CHECKPOINTER = "__pregel_read", "__pregel_checkpointer"
_CHANNEL = "skillward_call"


def identity_of(tool_call_id: str | None, request: str, config: RunnableConfig) -> str:
    """Returns text that is the same each time this tool call is run, and differs for any other with the same request.

    It is empty if there is nothing to recognize the call by.
    """
    if tool_call_id:
        return f"{_message_with(tool_call_id, config)}/{tool_call_id}"
    if attempt := _node_attempt():
        # The node's own code made this call, and will make its calls in the same order the next time.
        return f"{attempt.task_id}/{next(_counters(attempt)[request])}"
    return ""


def _message_with(tool_call_id: str, config: RunnableConfig) -> str:
    """Names the model's message that has this tool call, because some models use the same id in every turn."""
    messages = None
    with contextlib.suppress(KeyError):  # The tool runs outside a graph, or the state has no messages.
        messages = config["configurable"][_READ_STATE]("messages")
    for position, message in reversed(list(enumerate(messages if isinstance(messages, list) else []))):
        if isinstance(message, AIMessage) and any(call["id"] == tool_call_id for call in message.tool_calls):
            return str(message.id or position)
    return ""


def _node_attempt() -> ExecutionInfo | None:
    runtime = get_runtime()
    return runtime.execution_info if runtime else None


@lru_cache(maxsize=4096)
def _counters(attempt: ExecutionInfo) -> defaultdict[str, Iterator[int]]:
    """Counts the equal requests of one run of a node. Each run has its own start time, so it counts from zero."""
    return defaultdict(itertools.count)


@contextlib.asynccontextmanager
async def raising_after_other_calls() -> AsyncIterator[None]:
    """Holds back a tool call's pause or error until the other tool calls of its node have ended.

    An async node ends at its first exception. A call that was still running would never save its id, and could be
    made again when the graph is resumed.
    """
    loop, attempt = asyncio.get_running_loop(), _node_attempt()
    running = _running_calls(attempt, loop) if attempt else set()
    running.add(ended := loop.create_future())
    try:
        try:
            yield
        finally:
            running.remove(ended)
            ended.set_result(None)
    except Exception:
        while running:
            await asyncio.wait(running)
        raise


@lru_cache(maxsize=4096)
def _running_calls(attempt: ExecutionInfo, loop: asyncio.AbstractEventLoop) -> set[asyncio.Future[None]]:
    return set()


@dataclass(frozen=True)
class SavedCall:
    """The id of the call that a tool call made, kept with the graph's checkpoint.

    The idempotency key is not enough: it is free a day after its call ends, or once the call is cancelled.
    """

    checkpointer: BaseCheckpointSaver[Any]
    checkpoint: RunnableConfig
    task_id: str
    user: str

    @classmethod
    def in_run(cls, config: RunnableConfig, key: str, user: str) -> "SavedCall | None":
        """Returns None unless the tool runs in a graph that has a checkpointer."""
        checkpointer, attempt = config["configurable"].get(_CHECKPOINTER), _node_attempt()
        if not (isinstance(checkpointer, BaseCheckpointSaver) and attempt):
            return None
        # The node's namespace is that of its graph, followed by the node's own name.
        place = {"checkpoint_ns": attempt.checkpoint_ns.rpartition("|")[0], "checkpoint_id": attempt.checkpoint_id}
        # The id belongs to none of the graph's tasks, so LangGraph keeps this write and never applies it.
        return cls(checkpointer, {"configurable": config["configurable"] | place}, str(uuid.UUID(key[:32])), user)

    def read(self) -> str | None:
        return self._found_in(self.checkpointer.get_tuple(self.checkpoint))

    async def aread(self) -> str | None:
        return self._found_in(await self.checkpointer.aget_tuple(self.checkpoint))

    def write(self, call_id: str) -> None:
        self.checkpointer.put_writes(self.checkpoint, [(_CHANNEL, [call_id, self.user])], self.task_id)

    async def awrite(self, call_id: str) -> None:
        await self.checkpointer.aput_writes(self.checkpoint, [(_CHANNEL, [call_id, self.user])], self.task_id)

    def _found_in(self, saved: CheckpointTuple | None) -> str | None:
        writes = (saved and saved.pending_writes) or []
        call_id, user = next((value for task_id, _, value in writes if task_id == self.task_id), (None, self.user))
        if user != self.user:
            # Another user cannot collect the call, and the model would be told that it was never made.
            raise ValueError(f"This thread's call was made for the user_id {user!r}. Resume it with that user_id.")
        return call_id
