"""The two results of MCP's stateless revision that do not end a request: one asks for input, and one names a task."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import as_floats
from skills_app.formats.mcp import RpcMessage
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, UpstreamEffect
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.failures import refusal
from skills_app.runners.mcp.features import QUESTIONS, TASKS, feature_for, features_of
from skills_app.runners.mcp.handler import NOT_ASKED, AttemptHandler
from skills_app.runners.mcp.http_client import in_background

# Sends a request that is no call, and returns its response. Raises AttemptError.
Send = Callable[[str, dict[str, Any]], Awaitable[RpcMessage]]

MAX_ROUNDS = 20
_FASTMCP_ERROR = re.compile(r"Tool '[^']*' returned an InputRequiredResult ")
_SDK_ERROR = "Handler returned an invalid result"
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 5


def needs_stateless(response: RpcMessage, handler: AttemptHandler) -> bool:
    """Returns whether the server failed as it does in a session, for a tool that gives one of these two results."""
    error = messages.error_in(response)
    if error.get("code") == mcp.MISSING_CAPABILITY and isinstance(data := error.get("data"), dict):
        return TASKS in features_of(data.get("requiredCapabilities")) & handler.features
    reason = str(error.get("message")) if not handler.features.isdisjoint(QUESTIONS) else ""
    return reason == _SDK_ERROR or bool(_FASTMCP_ERROR.match(reason))


def require_safe_to_resend(response: RpcMessage, execution: Execution) -> None:
    """The SDK gives the same error for any result that it cannot send, so a write may already have been done."""
    if not execution.repeatable and messages.error_in(response).get("message") == _SDK_ERROR:
        cause = msg("The upstream could not send its result, which is probably a question that a session cannot carry.")
        suggestion = msg(
            "If it did not take effect, call it again, and it will be asked without a session. "
            "Its author can make that permanent with execution.mcp_revision: {revision}.",
            revision=mcp.STATELESS_REVISION,
        )
        error = SkillwardError(Code.UPSTREAM_REJECTED, cause, suggestion, status=422)
        raise AttemptError(error, UpstreamEffect.ANSWERED)


async def params_with_input(result: dict[str, Any], handler: AttemptHandler) -> dict[str, Any]:
    """Returns the params to add when the request is sent again."""
    questions = result.get("inputRequests") or {}
    added = {"requestState": result["requestState"]} if "requestState" in result else {}
    is_valid = isinstance(questions, dict) and (questions or added)
    if not is_valid or any(feature_for(each) not in handler.features for each in questions.values()):
        raise refusal(msg("it asks for more input, which this client cannot give."))
    async with handler.timing():
        if not questions:  # The server is shedding load, and wants the same request a little later.
            await asyncio.sleep(_SHORTEST_POLL_SECONDS)
            return added
        answers = await handler.ask(questions, before_task=True)
        await asyncio.sleep(0)  # If the call was stopped meanwhile, this raises its reason.
    if answers is None:
        raise refusal(NOT_ASKED)
    if len(answers) < len(questions):
        cause = msg("The upstream asked the user a question, and no answer came.")
        error = SkillwardError(Code.CANCELLED, cause, msg("Call again if it is still wanted."))
        raise AttemptError(error, UpstreamEffect.ANSWERED, is_version_fault=False)
    return added | {"inputResponses": answers}


async def response_of_task(task: dict[str, Any], send: Send, handler: AttemptHandler, timeout_ms: int) -> RpcMessage:
    """Polls a task until it ends, and returns its result or error as a response. Cancels a task that is given up."""
    named = {"taskId": task.get("taskId")}
    answering: dict[str, asyncio.Task[None]] = {}

    async def answer(key: str, question: Any) -> None:
        given = (await handler.ask({key: question}) or {}).get(key)
        is_elicited = isinstance(question, dict) and question.get("method") == mcp.ELICIT
        with contextlib.suppress(AttemptError):
            if given or is_elicited:
                await send("tasks/update", named | {"inputResponses": {key: given or {"action": "cancel"}}})
            else:
                await send("tasks/cancel", named)

    await handler.report_task()
    try:
        async with handler.timing(timeout_ms=timeout_ms):
            while True:
                task = await _polled(send, named) or task
                if task.get("status") in ("completed", "failed", "cancelled"):
                    break
                questions = task.get("inputRequests")
                for key, question in questions.items() if isinstance(questions, dict) else ():
                    if key not in answering:
                        answering[key] = asyncio.create_task(answer(key, question))
                await asyncio.sleep(_seconds_between_polls(task))
    except BaseException as failure:
        if isinstance(failure, AttemptError):
            failure.effect = UpstreamEffect.UNKNOWN
        in_background(_cancel(send, named))
        raise
    finally:
        for each in answering.values():
            each.cancel()
    if task["status"] == "completed":
        return {"result": task.get("result")}
    return {"error": task.get("error") or {"message": task.get("statusMessage") or task["status"]}}


async def _polled(send: Send, named: dict[str, Any]) -> dict[str, Any] | None:
    """Returns None if the server could not be asked. The task may still be running there."""
    try:
        response = await send("tasks/get", named)
    except AttemptError as failure:
        if failure.error.retryable:
            return None
        raise
    if not (task := messages.result_in(response)):
        raise messages.not_mcp(msg("it no longer knows the task that it began"))
    return task


async def _cancel(send: Send, named: dict[str, Any]) -> None:
    await send("tasks/cancel", named)


def _seconds_between_polls(task: dict[str, Any]) -> float:
    wanted = as_floats(task.get("pollIntervalMs"))
    seconds: float = wanted / 1000 if type(wanted) in (int, float) else 1
    return min(max(seconds, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)
