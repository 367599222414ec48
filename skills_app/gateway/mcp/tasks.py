"""Shows a call as an MCP task. The task's id is the call's, and nothing else is stored for it."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Any

from skills_app.calls.cancelling import withdraw
from skills_app.calls.collecting import as_call_id, collect
from skills_app.calls.live import timestamp
from skills_app.calls.queue.updates import Updates
from skills_app.calls.storage.payloads import MIN_TIME_KEPT
from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.gateway.mcp.client import RELATED_TASK_KEY, McpClient, input_requests
from skills_app.gateway.mcp.pending_calls import PendingCall, Reply, is_held, open_questions
from skills_app.gateway.mcp.wire import RpcError
from skills_app.infra.clock import now
from skills_app.messages import joined, msg
from skills_app.runners.mcp.failures import RPC_CODE
from skills_app.runners.mcp.features import TASKS

_SHORTEST_POLL_MS, _LONGEST_POLL_MS = 250, 5000
_SECONDS_TO_CANCEL = 3


def created_task(client: McpClient, reply: Reply) -> dict[str, Any]:
    task = _task(client, reply) | {"status": "working"}
    return task | {"resultType": "task"} if client.rpc.is_stateless else {"task": task}


def _task(client: McpClient, reply: Reply) -> dict[str, Any]:
    metadata, suffix = reply["execution_metadata"], "Ms" if client.rpc.is_stateless else ""
    created = datetime.fromisoformat(metadata["executed_at"])
    ended_ms = max(stage["start_ms"] + stage["duration_ms"] for stage in metadata["audit_trail"])
    updated = now() if reply["status_code"] == 202 else created + timedelta(milliseconds=ended_ms)
    age = max(updated - created, timedelta())
    return {
        "taskId": metadata["call_id"],
        "createdAt": metadata["executed_at"],
        "lastUpdatedAt": timestamp(created + age),
        f"ttl{suffix}": round((age + MIN_TIME_KEPT).total_seconds() * 1000),
        f"pollInterval{suffix}": min(max(round(age.total_seconds() * 250), _SHORTEST_POLL_MS), _LONGEST_POLL_MS),
    }


def _is_cancelled(reply: Reply) -> bool:
    """A write that was cancelled after it had been sent has the same status, and an unknown outcome."""
    is_withdrawn = reply["error"] and reply["error"]["code"] in (Code.CANCELLED, Code.OUTCOME_UNKNOWN)
    return bool(is_withdrawn and reply["status_code"] == Code.CANCELLED.status)


class TaskMethods:
    def __init__(
        self, client: McpClient, user_id: str, result_of: Callable[[Reply], Awaitable[dict[str, Any]]]
    ) -> None:
        self._client, self._runtime, self._user_id, self._result_of = client, client.runtime, user_id, result_of
        self._id = str(as_call_id(str(client.rpc.params.get("taskId"))))

    async def answer(self) -> dict[str, Any]:
        client = self._client
        if client.rpc.is_stateless and TASKS not in client.features:
            raise RpcError.missing_capabilities([TASKS])
        try:
            reply = await self._latest()
        except SkillwardError as error:
            if error.code in (Code.NOT_FOUND, Code.RESULT_EXPIRED):
                raise RpcError(mcp.INVALID_PARAMS, msg("You have no task with that id for this user.")) from None
            raise
        match client.rpc.method:
            case "tasks/get":
                return await self._describe(reply)
            case "tasks/update":
                return await self._update(reply)
            case "tasks/cancel":
                return await self._cancel(reply)
        return await self._wait_for_result()

    async def _latest(self, seconds: float = 0) -> Reply:
        return (await collect(self._runtime, self._client.identity, self._user_id, self._id, seconds)).reply

    async def _describe(self, reply: Reply) -> dict[str, Any]:
        task, is_inline = _task(self._client, reply), self._client.rpc.is_stateless
        if reply["status_code"] == 202:
            updates = await self._runtime.updates.read(self._id)
            questions = await open_questions(self._client, self._user_id, reply, updates)
            task |= {"status": "input_required" if questions else "working"} | _status_message(reply, updates)
            return task | ({"inputRequests": input_requests(questions)} if questions and is_inline else {})
        if reply["error"]:
            task["statusMessage"] = joined((reply["error_message"], reply["suggestion"]))
        if _is_cancelled(reply):
            return task | {"status": "cancelled"}
        if not is_inline:
            return task | {"status": "failed" if reply["error"] else "completed"}
        # In the extension only a JSON-RPC error fails a task. A tool's own error is its result.
        if reply["error"] and any(RPC_CODE in detail for detail in reply["error"]["details"]):
            return task | {"status": "failed", "error": RpcError.of_reply(reply).reply(None, None)["error"]}
        return task | {"status": "completed", "result": await self._result_of(reply) | {"resultType": "complete"}}

    async def _update(self, reply: Reply) -> dict[str, Any]:
        updates = await self._runtime.updates.read(self._id)
        questions = await open_questions(self._client, self._user_id, reply, updates)
        answers = self._client.given_answers(questions)
        if answers and not await self._runtime.updates.write(self._id, Updates(answers=answers)):
            raise RpcError(mcp.INTERNAL_ERROR, self._runtime.store.problem)
        return {}

    async def _cancel(self, reply: Reply) -> dict[str, Any]:
        if is_pending := reply["status_code"] == 202:
            await withdraw(self._runtime, as_call_id(self._id))
        if self._client.rpc.is_stateless:
            return {}
        # The older revision answers only once the task has been cancelled.
        if is_pending and _is_cancelled(reply := await self._latest(_SECONDS_TO_CANCEL)):
            return await self._describe(reply)
        raise RpcError(mcp.INVALID_PARAMS, msg("The task has ended, or has gone too far to be cancelled."))

    async def _wait_for_result(self) -> dict[str, Any]:
        reply = await PendingCall(self._client, self._user_id, self._id).wait(is_patient=True)
        if reply["status_code"] == 202:
            raise RpcError(mcp.INTERNAL_ERROR, msg("This server cannot wait for the task now. Ask again."))
        result = await self._result_of(reply)
        return result | {"_meta": result["_meta"] | {RELATED_TASK_KEY: {"taskId": self._id}}}


def _status_message(reply: Reply, updates: Updates) -> dict[str, str]:
    if is_held(reply):
        text = msg("It waits for a person's approval at {url}", url=reply["execution_metadata"]["url"])
        return {"statusMessage": text}
    if not updates.progress:
        return {}
    latest = updates.progress[-1]
    amount = "/".join(f"{latest[key]:g}" for key in ("progress", "total") if key in latest)
    return {"statusMessage": latest.get("message") or amount}
