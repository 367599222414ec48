"""A client for agents. It lists skills as tools, calls them, and waits for their results."""

import math
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from skills_app.client.http import Client, Response, UnreachableError, route
from skills_app.formats.exact_numbers import dumps

_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30
_POLL_SECONDS = 30
# The note to show the model for each metadata flag that marks a result as unreal or incomplete.
_NOTES = {
    "degraded": "This is a fallback's result.",
    "mock": "A mock answered this call or one of its steps. It did nothing, and its data is made up.",
    "partial": "This result is incomplete: there was more than could be returned.",
}


class RefusedError(Exception):
    """The server refused to list the skills."""


@dataclass(frozen=True)
class Reply:
    body: dict[str, Any]

    @property
    def ok(self) -> bool:
        return bool(self.body["status_code"] == 200)

    @property
    def pending(self) -> bool:
        return bool(self.body["status_code"] == 202)

    @property
    def data(self) -> Any:
        return self.body["data"]

    @property
    def code(self) -> str | None:
        return self.body["error"] and self.body["error"]["code"]

    @property
    def call_id(self) -> str:
        return str(self.body["execution_metadata"]["call_id"])

    @property
    def text(self) -> str:
        """The result or the error, as text to show the model."""
        if self.pending:
            return "The call has not ended, and may be waiting for a person's approval. Do not make it again."
        if not self.ok:
            return f"{self.code}: {self.body['error_message']}\nSuggestion: {self.body['suggestion']}"
        notes = [note for key, note in _NOTES.items() if self.body["execution_metadata"].get(key)]
        return "\n".join([dumps(self.data, ensure_ascii=False), *notes])


class Agent:
    """One agent working on one task for one user. It keeps no connection open, so threads may share it."""

    def __init__(
        self, url: str, key: str, *, user: str = "", consent_token: str = "", context: str = "", attempts: int = 5
    ) -> None:
        self.context = context or str(uuid.uuid4())
        self._client, self._attempts = Client(url, key), max(attempts, 1)
        self._headers = {"X-Skill-Context-ID": self.context, "X-User-ID": user, "X-User-Consent-Token": consent_token}

    def tools(self, vendor: str, *, query: str = "", tags: Iterable[str] = (), limit: int | None = None) -> list[Any]:
        """Returns the `tools` argument for openai, openai-responses, anthropic or gemini. A `query` ranks the tools."""
        pages = [self._list(vendor, query, tags := list(tags), limit)]
        while pages[-1]["next"] and limit is None:
            pages.append(self._list(vendor, query, tags, limit, pages[-1]["next"]))
        return [tool for page in pages for tool in page["tools"]]

    def prompt(self, *, query: str = "", tags: Iterable[str] = (), limit: int | None = None) -> str:
        """Returns text that describes the skills, for the system prompt of a model that does not support tools."""
        return str(self._list("prompt", query, tags, limit)["prompt"])

    def _list(self, form: str, query: str, tags: Iterable[str], limit: int | None, cursor: str = "") -> Any:
        asked = {"as": form, "q": query, "tags": ",".join(tags), "limit": limit or 1000, "cursor": cursor}
        response = self._send("GET", f"/skills?{urlencode(asked)}")
        if not response.ok:
            raise RefusedError(Reply(response.body).text)
        return response.body

    def call(
        self,
        name: str,
        given: Mapping[str, Any] | str,
        *,
        version: str = "",
        idempotency_key: str = "",
        dry_run: bool = False,
        wait: float = 120,
    ) -> Reply:
        """Calls a skill with a mapping or JSON text. Retries share an idempotency key, so at most one takes effect.

        A failed call is returned as a Reply, because its suggestion is meant for the model. UnreachableError means that
        the outcome is unknown. To be able to repeat the call safely later, pass your own `idempotency_key`.
        """
        headers = {
            "Idempotency-Key": idempotency_key or str(uuid.uuid4()),
            "X-Execution-Mode": "dry-run" if dry_run else "execute",
            # Without this header, the server waits up to two minutes before it replies.
            "Prefer": "respond-async" if wait < 120 else "",
        }
        body = (given or "{}" if isinstance(given, str) else dumps(dict(given))).encode(errors="replace")
        started = time.monotonic()
        reply = Reply(self._send("POST", route("skills", name, *filter(None, [version])), body, headers).body)
        if reply.pending or reply.code == "IN_PROGRESS":
            return self.wait(reply.call_id, wait - (time.monotonic() - started))
        return reply

    def wait(self, call_id: str, seconds: float = math.inf) -> Reply:
        """Waits for a call to end, and returns its reply. The reply is still pending if `seconds` run out first."""
        until = time.monotonic() + seconds
        while True:
            asked = time.monotonic()
            poll = math.ceil(min(max(until - asked, 0), _POLL_SECONDS))
            response = self._send("GET", f"{route('calls', call_id)}?wait={poll}", accepted=True)
            if response.status != 202 or time.monotonic() >= until:
                return Reply(response.body)
            time.sleep(max(asked + 1 - time.monotonic(), 0))  # A busy server answers without waiting.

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
                error, metadata = response.body.get("error") or {}, response.body.get("execution_metadata") or {}
                is_unavailable = error.get("code") == "UNAVAILABLE" and not metadata.get("skill_version")
                is_transient = error.get("code") == "UNAVAILABLE" or (response.status == 429 and error["retryable"])
                pause = max(pause, error.get("retry_after", 0))
                if not is_unavailable:
                    unknown_outcome = None  # The server has checked the idempotency key, so its answer is certain.
                    if accepted or not is_transient or pause > _MAX_PAUSE_SECONDS:
                        return response
            time.sleep(pause if attempt < self._attempts else 0)
        if unknown_outcome:
            raise unknown_outcome
        return response

    def _exchange(self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]) -> Response:
        response = self._client.send(method, path, body, {**self._headers, **headers})
        if not isinstance(response.body, dict) or not (response.ok or "status_code" in response.body):
            raise UnreachableError(f"something in front of it answered {response.status}")
        return response
