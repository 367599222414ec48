"""Makes the call of one MCP request, and waits for it in the way that its client allows."""

import contextlib
import secrets
import time
from dataclasses import replace
from typing import Any

from skills_app.calls.admission.stages import Admission
from skills_app.calls.checks.identity import user_for_reading
from skills_app.calls.collecting import as_call_id
from skills_app.calls.errors import DATABASE_UNAVAILABLE
from skills_app.calls.live import CLIENT_FEATURES, CLIENT_SESSION, LiveCall
from skills_app.calls.requests import CallRequest, new_call
from skills_app.errors import Code
from skills_app.formats import mcp
from skills_app.gateway.mcp.cancellation import Cancellation
from skills_app.gateway.mcp.client import SESSION_HEADER, McpClient, UnfinishedResult
from skills_app.gateway.mcp.links import with_links
from skills_app.gateway.mcp.pending_calls import PendingCall, Reply
from skills_app.gateway.mcp.tasks import created_task
from skills_app.gateway.mcp.wire import RpcError
from skills_app.infra.encryption import is_signed, sign
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg
from skills_app.runners.mcp.features import PROGRESS, TASKS, URL, allowed_features

# A shorter call gives its result at once, which saves the client from polling.
_SECONDS_BEFORE_A_TASK = 0.8
_STATE_PURPOSE = "mcp request state"


class McpCall:
    def __init__(self, client: McpClient, request: CallRequest) -> None:
        self._client, self._runtime, self._request = client, client.runtime, request
        self._cancellation = Cancellation(client, has_key=bool(request.idempotency_key))
        self._is_task = TASKS in client.features and request.kind is SkillKind.TOOL
        self._began = time.monotonic()
        # The user whom the call turned out to be for.
        self.user_id = ""

    async def reply(self) -> Reply:
        """Returns the call's reply, which may be pending. Raises UnfinishedResult for a task, or for questions."""
        client = self._client
        with self._cancellation:
            if client.rpc.is_stateless and "requestState" in client.rpc.params:
                reply = await self._resume(client.rpc.params["requestState"])
            elif URL in client.features:
                # Admission changes its request, so each call gets a copy.
                reply = await with_links(client, self._cancellation, lambda: self._admit(replace(self._request)))
            else:
                reply, _ = await self._admit(self._request)
        if self._is_task and not client.rpc.is_stateless and reply["error"]:
            raise RpcError.of_reply(reply)
        if self._is_task and (reply["status_code"] == 202 or not client.rpc.is_stateless):
            raise UnfinishedResult(created_task(client, reply))
        if reply["error"] and client.rpc.is_stateless:
            self._check_capabilities(reply)
        return reply

    async def _admit(self, request: CallRequest) -> tuple[Reply, LiveCall]:
        client, call, has_changed = self._client, new_call(request), False
        call.note("authenticate", "ok")
        self._cancellation.call_id, self._began = call.id, time.monotonic()
        admission = Admission(self._runtime, client.identity, request, call)

        def stop_waiting() -> None:
            nonlocal has_changed
            has_changed = True
            self._runtime.waiters.release_submitter(call.id_text)

        if client.features:
            self._note_features(request, call)
            with self._runtime.updates.on_change(call.id_text, stop_waiting):
                answer = await admission.answer()
        else:
            answer = await admission.answer()
        reply, self.user_id = answer.reply, call.user_id
        if reply["error"] and reply["error"]["code"] == Code.IN_PROGRESS:
            self._cancellation.call_id = None
            reply = await self._wait_for(reply["execution_metadata"]["call_id"])
        elif has_changed or (client.features and reply["status_code"] == 202):
            # The call has been accepted, so an error here would invite a second one.
            with contextlib.suppress(*DATABASE_UNAVAILABLE):
                reply = await self._wait_for(call.id_text)
        if answer.has_joined:
            reply["execution_metadata"]["joined"] = True
        return reply, call

    def _note_features(self, request: CallRequest, call: LiveCall) -> None:
        features = self._client.features - {TASKS}
        if self._is_task:
            features |= {TASKS, PROGRESS}  # A task shows its progress in its status.
            request.wait_seconds, request.respond_async = _SECONDS_BEFORE_A_TASK, not self._client.rpc.is_stateless
        call.audit_trail[0][CLIENT_FEATURES] = sorted(features)
        if session := self._client.request.headers.get(SESSION_HEADER):
            call.audit_trail[0][CLIENT_SESSION] = sign("client", session)[:8]

    async def _wait_for(self, call_id: str) -> Reply:
        pending = PendingCall(self._client, self.user_id, call_id, self._state_for)
        pending.active_at = self._began
        task_after = _SECONDS_BEFORE_A_TASK if self._client.rpc.is_stateless else 0
        reply = await pending.wait(task_after=task_after if self._is_task else None)
        if self._is_task and pending.is_upstream_task:
            # It is a task even if it has ended already, so that the client's answer does not depend on timing.
            raise UnfinishedResult(created_task(self._client, reply))
        return reply

    def _signed_parts(self, call_id: str, nonce: str) -> tuple[Any, ...]:
        rpc = self._client.rpc
        asked = [rpc.params.get(key) for key in ("name", "uri", "arguments")]
        return self._client.identity.caller.id, call_id, nonce, rpc.method, asked

    def _state_for(self, call_id: str) -> str:
        nonce = secrets.token_hex(4)
        return f"{call_id}.{nonce}.{sign(_STATE_PURPOSE, *self._signed_parts(call_id, nonce))}"

    async def _resume(self, state: Any) -> Reply:
        """Goes on with the call whose questions this request answers. No new call is made."""
        call_id, nonce, signature = [*str(state).split(".", 2), "", ""][:3]
        if not is_signed(signature, _STATE_PURPOSE, *self._signed_parts(call_id, nonce)):
            raise RpcError(mcp.INVALID_PARAMS, msg("requestState is not one that was given for this request."))
        if self._request.malformed:
            raise self._request.malformed
        named_user = self._request.named_user
        self.user_id = await user_for_reading(self._runtime, self._client.identity, named_user, skips_ended=True)
        self._cancellation.call_id = as_call_id(call_id)
        return await self._wait_for(call_id)

    def _check_capabilities(self, reply: Reply) -> None:
        """Passes on an upstream's demand for a capability, if declaring that would let the call through."""
        metadata = reply["execution_metadata"]
        needed = {name for detail in reply["error"]["details"] for name in detail.get("client_needs", ())}
        version = needed and self._client.identity.snapshot.version(metadata["skill_name"], metadata["skill_version"])
        is_allowed = version and needed == allowed_features(needed, version.manifest.execution.client_requests)
        if is_allowed and (missing := needed - self._client.features):
            raise RpcError.missing_capabilities(missing)
