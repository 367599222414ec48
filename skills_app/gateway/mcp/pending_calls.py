"""Waits for a call that has not ended, and meanwhile passes its progress and its questions to the client."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError

from policies.approvers import USER
from skills_app.calls.approvals import waiting_holds
from skills_app.calls.collecting import as_call_id, collect
from skills_app.calls.queue.updates import Updates
from skills_app.calls.runtime import Runtime
from skills_app.gateway.mcp.client import McpClient
from skills_app.gateway.mcp.links import is_accepted, link_for_user
from skills_app.messages import msg
from skills_app.models import CallState
from skills_app.models.holds import Hold
from skills_app.runners.mcp.features import URL

Reply = dict[str, Any]

_CONFIRMATION = "skillward/confirmation"
_KEEP_ALIVE_SECONDS = 10
_SECONDS_IN_A_DAY = 86_400


def is_held(reply: Reply) -> bool:
    return bool(reply["execution_metadata"].get("state") == CallState.AWAITING_APPROVAL)


async def holds_of_reply(runtime: Runtime, reply: Reply) -> list[Hold]:
    if is_held(reply):
        # The call has been accepted, so an error here would invite a second one.
        with contextlib.suppress(DatabaseError):
            return await runtime.database.run(waiting_holds, reply["execution_metadata"]["call_id"])
    return []


async def open_questions(client: McpClient, user_id: str, reply: Reply, updates: Updates) -> dict[str, dict[str, Any]]:
    """Returns what a pending call wants of this client: its upstream's questions, and its user's confirmation."""
    questions = client.answerable(updates.open_questions)
    may_confirm = URL in client.features and _CONFIRMATION not in updates.answers
    if may_confirm and any(USER in hold.approvers for hold in await holds_of_reply(client.runtime, reply)):
        metadata = reply["execution_metadata"]
        text = msg("Open this page to confirm the call to {name}.", name=metadata["skill_name"])
        questions[_CONFIRMATION] = await link_for_user(client.runtime, user_id, text, metadata["url"])
    return questions


class PendingCall:
    def __init__(
        self, client: McpClient, user_id: str, call_id: str, state_for: Callable[[str], str] | None = None
    ) -> None:
        """`state_for` gives the `requestState` with which a stateless client comes back to this call."""
        self._client, self._runtime, self._user_id, self._call_id = client, client.runtime, user_id, call_id
        self._state_for = state_for
        # When the client last got progress or gave an answer. The wait begins again from then.
        self.active_at = time.monotonic()
        self.is_upstream_task = False
        self._progress, self._asked = -math.inf, set[str]()

    async def wait(
        self, *, seconds_if_held: float = 0, task_after: float | None = None, is_patient: bool = False
    ) -> Reply:
        """Returns the call's reply, which is pending if the wait has run out. Raises if the client must answer first.

        With `task_after`, it stops waiting as soon as the call should become a task, and with 0 it asks nothing first.
        If `is_patient`, it waits until the call has ended.
        """
        runtime, changed, began = self._runtime, asyncio.Event(), self.active_at
        with contextlib.ExitStack() as stack:
            stack.enter_context(runtime.updates.on_change(self._call_id, changed.set))
            ended = stack.enter_context(runtime.waiters.expecting(as_call_id(self._call_id), _SECONDS_IN_A_DAY))
            ended.add_done_callback(lambda _: changed.set())
            if self._client.stream and not self._client.rpc.is_stateless:
                # Such a client cancels nothing by hanging up, but then nobody is left to wait for.
                stack.callback((gone := asyncio.create_task(self._client.until_disconnected())).cancel)
                gone.add_done_callback(lambda _: ended.cancel())
            has_ended, reply = ended.done(), await self._latest()
            if has_room := runtime.waiting.has_room(name := reply["execution_metadata"]["skill_name"] or ""):
                stack.enter_context(runtime.waiting.holding(name))
            while True:
                updates = await self._updates()
                if reply["status_code"] != 202:
                    return reply
                questions = await self._unanswered(reply, updates)
                if task_after == 0 or (task_after and _is_for_a_task(reply, updates, questions)):
                    return reply
                await self._ask(questions)
                deadline = math.inf if is_patient else self._deadline(reply, updates, questions, seconds_if_held)
                left = (deadline if task_after is None else began + task_after) - time.monotonic()
                if left <= 0 or has_ended or not has_room:
                    return reply
                is_quiet = not await _is_set(changed, min(left, _KEEP_ALIVE_SECONDS))
                if is_quiet and self._client.stream:
                    if is_patient:
                        await self._client.stream.open()
                    await self._client.stream.keep_alive()
                if (has_ended := ended.done()) or is_quiet or is_held(reply):
                    with contextlib.suppress(DatabaseError):
                        reply = await self._latest()

    async def _latest(self) -> Reply:
        return (await collect(self._runtime, self._client.identity, self._user_id, self._call_id, 0)).reply

    async def _updates(self) -> Updates:
        """Reads the call's updates, and sends the progress that is new."""
        updates = await self._runtime.updates.read(self._call_id) if self._client.features else Updates()
        self.is_upstream_task = updates.is_task
        for report in updates.progress:
            if report["progress"] > self._progress:
                self._progress, self.active_at = report["progress"], time.monotonic()
                await self._client.send_progress(report)
        if answered := self._asked & updates.answers.keys():
            self._asked, self.active_at = self._asked - answered, time.monotonic()
        return updates

    async def _unanswered(self, reply: Reply, updates: Updates) -> dict[str, dict[str, Any]]:
        """Returns the open questions, after passing on any answers that came with this request."""
        questions = await open_questions(self._client, self._user_id, reply, updates)
        if questions and (answers := self._client.given_answers(questions)):
            await self._runtime.updates.write(self._call_id, Updates(answers=answers))
            updates.answers |= answers
        return {key: question for key, question in questions.items() if key not in updates.answers}

    async def _ask(self, questions: dict[str, dict[str, Any]]) -> None:
        if new := {key: question for key, question in questions.items() if key not in self._asked}:
            await self._client.ask(self._call_id, new, self._state_for(self._call_id) if self._state_for else "")
            self._asked |= new.keys()

    def _deadline(self, reply: Reply, updates: Updates, questions: dict[str, Any], seconds_if_held: float) -> float:
        if questions.keys() - {_CONFIRMATION}:
            return math.inf  # The worker stops waiting for an answer in time.
        is_confirming = questions or is_accepted(updates.answers.get(_CONFIRMATION))
        limit = seconds_if_held if is_held(reply) and not is_confirming else math.inf
        return self.active_at + min(limit, settings.MCP_WAIT_SECONDS)


def _is_for_a_task(reply: Reply, updates: Updates, questions: dict[str, dict[str, Any]]) -> bool:
    return is_held(reply) or updates.is_task or not all(each.get("before_task") for each in questions.values())


async def _is_set(event: asyncio.Event, seconds: float) -> bool:
    """Waits for the event, and clears it."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    is_set = event.is_set()
    event.clear()
    return is_set
