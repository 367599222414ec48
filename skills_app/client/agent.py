"""A client for agents. It lists skills as tools, calls them, and waits for their results."""

import copy
import hashlib
import json
import math
import time
import uuid
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

from skills_app.client.consents import find_tokens
from skills_app.client.http import Client, Response, UnreachableError, route
from skills_app.client.replies import Reply
from skills_app.formats.exact_numbers import dumps

_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30
_POLL_SECONDS = 30


class RefusedError(Exception):
    """The server refused to list the skills, or to give a part of a result."""


class Agent:
    """One agent working on one task for one user. It keeps no connection open, so threads may share it.

    Unless it is given a `consent_token`, it finds the tokens of the consents that the user has given to this agent.
    A `user_token` is the user's JWT from the identity provider. With one, their consents need no tokens.
    With `max_chars`, a longer result is cut, and `read_result` gives the rest.
    """

    def __init__(
        self,
        url: str,
        key: str,
        *,
        user: str = "",
        user_token: str = "",
        consent_token: str = "",
        context: str = "",
        attempts: int = 5,
        max_chars: int | None = None,
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("The server's URL must begin with http:// or https://.")
        self.user, self.context, self._consent_token = user, context or str(uuid.uuid4()), consent_token
        # A key or a token that was read from a file often ends in a line break.
        self._user_token = user_token.strip()
        self._client, self._attempts = Client(url, key.strip()), max(attempts, 1)
        self._max_chars = "" if max_chars is None else str(max_chars)
        # The scopes that each skill has asked for, so that later calls are not refused first. Lists and polls use "".
        self._scopes: dict[str, frozenset[str]] = {}

    def for_user(self, user: str, *, user_token: str = "", context: str = "") -> "Agent":
        """Returns the same agent, working for this user in this context, or else in a new one."""
        other = copy.copy(self)
        other.user, other.context = user, context or str(uuid.uuid4())
        other._consent_token = self._consent_token if user == self.user else ""
        other._user_token = user_token.strip() or (self._user_token if user and user == self.user else "")
        return other

    def tools(
        self, vendor: str, *, query: str = "", tags: Iterable[str] = (), toolset: str = "", limit: int | None = None
    ) -> list[Any]:
        """Returns the `tools` argument for openai, openai-responses, anthropic or gemini. A `query` ranks the tools."""
        pages = [self._list(vendor, query, tags := list(tags), toolset, limit)]
        while pages[-1]["next"] and limit is None:
            pages.append(self._list(vendor, query, tags, toolset, limit, pages[-1]["next"]))
        return [tool for page in pages for tool in page["tools"]]

    def prompt(self, *, query: str = "", tags: Iterable[str] = (), toolset: str = "", limit: int | None = None) -> str:
        """Returns text that describes the skills, for the system prompt of a model that does not support tools."""
        return str(self._list("prompt", query, tags, toolset, limit)["prompt"])

    def _list(
        self, form: str, query: str, tags: Iterable[str], toolset: str, limit: int | None, cursor: str = ""
    ) -> Any:
        asked = {
            "as": form,
            "q": query,
            "tags": ",".join(tags),
            "limit": limit or 1000,
            "cursor": cursor,
        }
        asked |= {"toolset": toolset} if toolset else {}
        response = self._send_with_consents("GET", f"/skills?{urlencode(asked)}")
        if not response.ok:
            raise RefusedError(Reply(response.body).text)
        return response.body

    def call(
        self,
        name: str,
        given: Mapping[str, Any] | str,
        *,
        version: str = "",
        tool_call_id: str = "",
        idempotency_key: str = "",
        dry_run: bool = False,
        wait: float = 120,
        wait_for_approval: bool = True,
    ) -> Reply:
        """Calls a skill with a mapping or JSON text. Retries share an idempotency key, so at most one takes effect.

        A failed call is returned as a Reply, because its suggestion is meant for the model. UnreachableError means that
        the outcome is unknown. To be able to repeat the call safely later, pass the model's `tool_call_id`, or your own
        `idempotency_key`.
        """
        derived_key = tool_call_id and self.key_for(name, given, tool_call_id)
        headers = {
            "Idempotency-Key": idempotency_key or derived_key or str(uuid.uuid4()),
            "X-Execution-Mode": "dry-run" if dry_run else "execute",
            # Without this header, the server waits up to two minutes before it replies.
            "Prefer": "respond-async" if wait < 120 else "",
        }
        body = (given or "{}" if isinstance(given, str) else dumps(dict(given))).encode(errors="replace")
        started, path = time.monotonic(), route("skills", name, *filter(None, [version]))
        response = self._send_with_consents("POST", path, body, headers, skill=name)
        if tool_call_id and _is_unavailable(response):
            # An earlier run may have made this tool call, so the model must not be told to make it again.
            raise UnreachableError("it could not say whether the call had been made")
        reply = Reply(response.body)
        if reply.held and not wait_for_approval:
            return reply
        if reply.pending or reply.code == "IN_PROGRESS":
            return self.wait(reply.call_id, wait - (time.monotonic() - started), wait_for_approval=wait_for_approval)
        return reply

    def key_for(self, name: str, given: Mapping[str, Any] | str, tool_call_id: str) -> str:
        """Returns the idempotency key of a model's tool call, which is the same in every process."""
        # The skill and the input count too, because some models use an id more than once.
        given_text = given if isinstance(given, str) else dumps(dict(given), sort_keys=True)
        return hashlib.sha256(json.dumps([self.context, tool_call_id, name, given_text]).encode()).hexdigest()

    def wait(self, call_id: str, seconds: float = math.inf, *, wait_for_approval: bool = True) -> Reply:
        """Waits for a call to end, and returns its reply. The reply is still pending if `seconds` run out first."""
        until, path = time.monotonic() + seconds, route("calls", call_id)
        if not wait_for_approval:
            reply = Reply(self._send_with_consents("GET", path, accepted=True).body)
            if reply.held or not reply.pending:
                return reply
        while True:
            asked = time.monotonic()
            poll = math.ceil(min(max(until - asked, 0), _POLL_SECONDS))
            reply = Reply(self._send_with_consents("GET", f"{path}?wait={poll}", accepted=True).body)
            if not reply.pending or time.monotonic() >= until or (reply.held and not wait_for_approval):
                return reply
            time.sleep(max(asked + 1 - time.monotonic(), 0))  # A busy server answers without waiting.

    def read_result(self, call_id: str, *, cursor: str = "", select: str = "") -> dict[str, Any]:
        """Returns `data` and `next` for the part of a result that follows `cursor`, or for a JMESPath selection."""
        query = urlencode({"cursor": cursor, "select": select})
        response = self._send_with_consents("GET", f"{route('calls', call_id, 'result')}?{query}")
        if response.status != 200:
            raise RefusedError(Reply(response.body).text)
        return dict(response.body)

    def _send_with_consents(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] = {},
        *,
        accepted: bool = False,
        skill: str = "",
    ) -> Response:
        """Sends a request with the user's consent tokens. They are not cached, so the newest consent always applies."""

        def send(tokens: str) -> Response:
            named = {"X-Skill-Context-ID": self.context, "X-User-ID": self.user, "X-User-Consent-Token": tokens}
            named |= {"X-User-Token": self._user_token, "X-Max-Chars": self._max_chars}
            return self._send(method, path, body, named | dict(headers), accepted)

        if self._consent_token or self._user_token or not self.user:
            return send(self._consent_token)
        tokens_for = partial(find_tokens, partial(self._send, "GET"), self.user)
        scopes = self._scopes.get(skill)
        response = send(sent := "" if scopes is None else tokens_for(scopes))
        if response.ok or not Reply(response.body).consent_url:
            return response
        missing = {detail["scope"] for detail in response.body["error"]["details"] if "scope" in detail}
        self._scopes[skill] = scopes = frozenset(missing.union(scopes or ()))
        found = tokens_for(scopes)
        return send(found) if found not in ("", sent) else response

    def _send(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] = {}, accepted: bool = False
    ) -> Response:
        """Sends a request, with retries. Raises UnreachableError if the outcome of a call stays unknown."""
        # If the call may have been accepted, never return "try again": a model would repeat it under another key.
        unknown_outcome = UnreachableError("it could not say how the call ended") if accepted else None
        for attempt in range(1, self._attempts + 1):
            pause = _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)
            try:
                response = self._exchange(method, path, body, headers)
            except UnreachableError as lost:
                unknown_outcome = lost
            else:
                error = response.body.get("error") or {}
                is_transient = error.get("code") == "UNAVAILABLE" or (response.status == 429 and error["retryable"])
                pause = max(pause, error.get("retry_after", 0))
                if not _is_unavailable(response):
                    unknown_outcome = None  # The server has checked the idempotency key, so its answer is certain.
                    if accepted or not is_transient or pause > _MAX_PAUSE_SECONDS:
                        return response
            time.sleep(pause if attempt < self._attempts else 0)
        if unknown_outcome:
            raise unknown_outcome
        return response

    def _exchange(self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]) -> Response:
        response = self._client.send(method, path, body, headers)
        if not isinstance(response.body, dict) or not (response.ok or "status_code" in response.body):
            raise UnreachableError(f"something in front of it answered {response.status}")
        return response


def _is_unavailable(response: Response) -> bool:
    """Returns whether the server turned the request away before it could check the idempotency key."""
    error, metadata = response.body.get("error") or {}, response.body.get("execution_metadata") or {}
    return error.get("code") == "UNAVAILABLE" and not metadata.get("skill_version")
