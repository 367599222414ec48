"""The client of one MCP request: what it can do, and how questions and progress reach it.

A stateless client names its capabilities in each request, and answers a question by sending its request again. An
earlier client names them once, so they are written in its session id. It answers in a POST, which any process may get.
"""

import hashlib
import secrets
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request

from skills_app.calls.checks.identity import Identity
from skills_app.calls.queue.updates import Updates
from skills_app.calls.runtime import Runtime
from skills_app.formats import mcp
from skills_app.gateway.authentication import authenticate
from skills_app.gateway.mcp.streams import ResponseStream
from skills_app.gateway.mcp.wire import Rpc, RpcError, id_of
from skills_app.infra.encryption import is_signed, sign
from skills_app.messages import msg
from skills_app.runners.mcp.features import PROGRESS, QUESTIONS, TASKS, URL, feature_for, features_of, is_answer_to

SESSION_HEADER = "mcp-session-id"
# Only this revision has tasks of its own. The stateless revision has them as an extension.
TASKS_REVISION = "2025-11-25"
RELATED_TASK_KEY = "io.modelcontextprotocol/related-task"
_QUESTION_PURPOSE = "mcp question"
# A session id ends in one hex digit, which has a bit for each of QUESTIONS.
_FEATURES_BY_DIGIT = {
    f"{bits:x}": frozenset(name for place, name in enumerate(QUESTIONS) if bits >> place & 1) for bits in range(16)
}
_NO_FEATURES = frozenset[str]()


class UnfinishedResult(Exception):  # noqa: N818  It is no error.
    """Ends a request with a task, or with questions that the client must answer before it sends the request again."""

    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result


def new_session_id(capabilities: Any) -> str:
    """Nothing is stored for a session, so its id never expires and gives no access."""
    features = features_of(capabilities)
    return f"{secrets.token_hex(16)}{sum(1 << place for place, name in enumerate(QUESTIONS) if name in features):x}"


def request_name(identity: Identity, request: Request, request_id: Any) -> str | None:
    """Returns what identifies a request in all processes. Without a session, two clients could have the same id."""
    if session := request.headers.get(SESSION_HEADER):
        return hashlib.blake2b(f"{identity.caller.id} {session} {request_id!a}".encode(), digest_size=16).hexdigest()
    return None


class McpClient:
    def __init__(
        self, runtime: Runtime, identity: Identity, request: Request, rpc: Rpc, stream: ResponseStream | None
    ) -> None:
        """`stream` is None in a batch, or if the client accepts no event stream."""
        self.runtime, self.identity, self.request, self.rpc, self.stream = runtime, identity, request, rpc, stream
        if rpc.is_stateless:
            self.features = features_of(rpc.meta[mcp.CAPABILITIES_KEY])
        else:
            session = request.headers.get(SESSION_HEADER, "") if stream else ""
            self.features = _FEATURES_BY_DIGIT.get(session[-1:], _NO_FEATURES)
            if isinstance(rpc.params.get("task"), dict) and self.has_older_tasks:
                self.features |= {TASKS}
        self._progress_token = rpc.meta.get("progressToken") if stream else None
        if type(self._progress_token) in (str, int):
            self.features |= {PROGRESS}

    @property
    def has_older_tasks(self) -> bool:
        return not self.rpc.is_stateless and self.request.headers.get("mcp-protocol-version") == TASKS_REVISION

    async def authenticate_again(self) -> None:
        self.identity = await authenticate(self.request)

    async def until_disconnected(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    def answerable(self, questions: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {key: each for key, each in questions.items() if feature_for(each) in self.features}

    def given_answers(self, questions: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
        """Returns the request's own answers to any of these questions."""
        given = self.rpc.params.get("inputResponses", {}) if self.rpc.is_stateless else {}
        if isinstance(given, dict):
            answers = {key: given[key] for key in questions if key in given}
            if all(is_answer_to(questions[key], answer) for key, answer in answers.items()):
                return answers
        raise RpcError(mcp.INVALID_PARAMS, msg("inputResponses must hold a result for the key of each question."))

    async def send_progress(self, report: dict[str, Any]) -> None:
        if self.stream and PROGRESS in self.features:
            params = report | {"progressToken": self._progress_token}
            await self.stream.send({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})

    async def ask(self, call_id: str, questions: Mapping[str, dict[str, Any]], state: str = "") -> None:
        """Sends questions, whose answers will be among the call's updates. For a stateless client, it raises."""
        if self.rpc.is_stateless or not self.stream:
            result = {"resultType": "input_required", "inputRequests": input_requests(questions)}
            raise UnfinishedResult(result | ({"requestState": state} if state else {}))
        for key, question in questions.items():
            signature = sign(_QUESTION_PURPOSE, self.identity.caller.id, call_id, key)
            params = ({"elicitationId": signature[:32]} if feature_for(question) == URL else {}) | question["params"]
            if self.rpc.method == "tasks/result":
                params["_meta"] = {RELATED_TASK_KEY: {"taskId": call_id}}
            request_id = f"{signature}.{call_id}.{key}"
            await self.stream.send({"jsonrpc": "2.0", "id": request_id, "method": question["method"], "params": params})


def input_requests(questions: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {key: {"method": each["method"], "params": each["params"]} for key, each in questions.items()}


async def receive(runtime: Runtime, identity: Identity, request: Request, message: dict[str, Any]) -> None:
    """Takes a notification or a response. One that names nothing of this caller's is ignored, as MCP prescribes."""
    if message.get("method") == "notifications/cancelled":
        if name := request_name(identity, request, (message.get("params") or {}).get("requestId")):
            await runtime.updates.cancel(name)
    elif "method" not in message and len(parts := str(id_of(message)).split(".", 2)) == 3:
        signature, call_id, key = parts
        is_asked = is_signed(signature, _QUESTION_PURPOSE, identity.caller.id, call_id, key)
        if is_asked and key not in (await runtime.updates.read(call_id)).answers:
            await runtime.updates.write(call_id, Updates(answers={key: message.get("result")}))
