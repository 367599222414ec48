"""Times a request to an MCP server, and passes the server's progress and questions to the caller's client."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from django.conf import settings

from skills_app.errors import Code
from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, BeforeSend, CallerClient, UpstreamEffect
from skills_app.runners.mcp.features import QUESTIONS, feature_for
from skills_app.runners.timing import Attempt, timed_attempt

NOT_ASKED = msg("The question was not asked, because a rule withholds it or it is over a limit.")


class AttemptHandler:
    def __init__(self, execution: Execution, client: CallerClient | None = None) -> None:
        self._timeout_ms, self._longest = execution.timeout_ms, execution.longest_attempt_ms / 1000
        self._client, self.features = client, client.features if client else frozenset[str]()
        self.client_id, self.is_read = client.id if client else "", execution.read_only
        # How long a request can last if the server keeps reporting progress, and the user takes their time.
        self.longest_seconds = self._longest + (
            0 if self.features.isdisjoint(QUESTIONS) else settings.MCP_ANSWER_SECONDS
        )
        # The time that progress has added to the timeout.
        self.extra_seconds = 0.0
        self._attempt: Attempt | None = None
        self._open_questions, self._seconds_left = 0, 0.0

    @property
    def is_stopped(self) -> bool:
        return bool(self._client and self._client.stop_reason)

    @contextlib.asynccontextmanager
    async def timing(self, before_send: BeforeSend | None = None, timeout_ms: int = 0) -> AsyncIterator[Attempt]:
        """Like `timed_attempt`. It also ends, with the client's reason, when the client stops the call."""
        client = self._client
        try:
            async with timed_attempt(timeout_ms or self._timeout_ms, before_send) as self._attempt:
                with client.stopping(self._attempt.stop) if client else contextlib.nullcontext():
                    if client and client.stop_reason:
                        raise AttemptError(client.stop_reason, UpstreamEffect.NONE, is_version_fault=False)
                    yield self._attempt
        except AttemptError as failure:
            if failure.error.code is Code.TIMEOUT and client and client.stop_reason:
                raise AttemptError(client.stop_reason, failure.effect, is_version_fault=False) from None
            if failure.error.code is Code.TIMEOUT and self.extra_seconds:
                ms = round(self._timeout_ms + self.extra_seconds * 1000)
                failure.error.message = msg("The tool reported progress, but did not finish within {ms} ms.", ms=ms)
            raise
        finally:
            self._attempt = None

    def on_progress(self, params: dict[str, Any]) -> None:
        if self._attempt:
            timeout = self._timeout_ms / 1000
            gained = min(timeout - self._attempt.seconds_left(), self._longest - timeout - self.extra_seconds)
            if gained > 0:
                self._attempt.extend(gained)
                self.extra_seconds += gained
        if self._client:
            self._client.report_progress(params)

    async def answer(self, question: RpcMessage) -> dict[str, Any]:
        if feature_for(question) not in self.features:
            return mcp.unasked(question)
        if (answers := await self.ask({(key := f"question-{question['id']}"): question})) is None:
            return mcp.refused(NOT_ASKED)
        return {"result": answers[key]} if key in answers else mcp.unanswered(question)

    async def ask(self, questions: dict[str, Any], *, before_task: bool = False) -> dict[str, Any] | None:
        """Asks the client. The timeout is the server's, so it does not run meanwhile."""
        if not (self._client and (attempt := self._attempt)):
            return {}
        if not self._open_questions:
            self._seconds_left = attempt.seconds_left()
            attempt.extend(settings.MCP_ANSWER_SECONDS)
        self._open_questions += 1
        try:
            return await self._client.ask(questions, before_task=before_task)
        finally:
            self._open_questions -= 1
            if not self._open_questions and attempt is self._attempt:
                attempt.extend(self._seconds_left - attempt.seconds_left())

    async def report_task(self) -> None:
        if self._client:
            await self._client.report_task()
