"""Passes an MCP server's progress and questions to the caller's client, and brings back answers and a cancellation."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.conf import settings
from msgspec.structs import replace

from skills_app.calls.cancelling import cancelled_while_running
from skills_app.calls.checks.pipeline import CheckedCall, check_again
from skills_app.calls.errors import with_retry
from skills_app.calls.live import CLIENT_SESSION, CallResult, LiveCall, success
from skills_app.calls.queue.updates import Updates
from skills_app.calls.results.enforcing import apply_result_rules, result_rules_of
from skills_app.calls.runtime import Runtime
from skills_app.errors import SkillwardError
from skills_app.formats.jsontext import as_floats, checked_to_json, parsed
from skills_app.infra.encryption import sign
from skills_app.messages import shorten
from skills_app.models import CallKind
from skills_app.runners.mcp.features import PROGRESS, QUESTIONS, allowed_features, feature_for, is_answer_to
from skills_app.schemas.redaction import Redaction, Secrets, redact

_MAX_QUESTIONS, _MAX_QUESTION_BYTES, _MAX_KEY_LENGTH = 50, 64 * 1024, 100
_MAX_REPORTS, _MAX_MESSAGE_LENGTH = 16, 500
_SECONDS_BETWEEN_REPORTS = 0.05
# An announcement may be lost, so the store is also read this often.
_POLL_SECONDS = 1


class ClientOfCall:
    def __init__(self, runtime: Runtime, call: LiveCall, checked: CheckedCall, outermost: LiveCall) -> None:
        """`outermost` is the call that the client made. Its steps and fallbacks may ask questions, and do no more."""
        self._runtime, self._call, self._checked, self._outermost = runtime, call, checked, outermost
        features = [each for each in outermost.client_features if call is outermost or each in QUESTIONS]
        self.features = allowed_features(features, checked.version.manifest.execution.client_requests)
        self.id = ""
        if not self.features.isdisjoint(QUESTIONS):
            session = outermost.audit_trail[0].get(CLIENT_SESSION)
            self.id = sign("client", call.context_id, call.key_id, call.authorization_id, session)[:16]
        self.stop_reason: SkillwardError | None = None
        self._stop: Callable[[], None] | None = None
        self._reports: list[dict[str, Any]] = []
        self._reporting: asyncio.Task[None] | None = None
        self._keys: set[str] = set()
        self._asking, self._asking_since = 0, 0.0

    @contextlib.contextmanager
    def stopping(self, stop: Callable[[], None]) -> Iterator[None]:
        def cancel() -> None:
            if self._call.kind == CallKind.CALL:  # A shadow has the id of its original.
                self._stop_for(cancelled_while_running())

        self._stop, updates = stop, self._runtime.updates
        try:
            with updates.on_cancel(self._call.id_text, cancel):
                if updates.is_cancelled(self._call.id_text):
                    cancel()
                yield
        finally:
            self._stop = None

    def _stop_for(self, reason: SkillwardError) -> None:
        self.stop_reason = self.stop_reason or reason
        if self._stop:
            self._stop()

    def _hidden(self, text: str) -> str:
        credentials = self._checked.job.credentials
        return credentials.scrub_text(Redaction(None, Secrets(), for_caller=True, is_error=True).of(text))

    def report_progress(self, params: dict[str, Any]) -> None:
        if PROGRESS not in self.features:
            return
        numbers = {key: as_floats(params.get(key)) for key in ("progress", "total")}
        report = {key: value for key, value in numbers.items() if type(value) in (int, float)}
        # MCP requires that progress increases, and a retry starts again from zero.
        if report.get("progress", -math.inf) <= (self._reports[-1]["progress"] if self._reports else -math.inf):
            return
        # The text may quote what a rule would mask or withhold, and comes too often to be judged as a result is.
        if isinstance(text := params.get("message"), str) and not result_rules_of(self._runtime, self._checked):
            report["message"] = shorten(self._hidden(text[:_MAX_QUESTION_BYTES]), _MAX_MESSAGE_LENGTH)
        self._reports = [*self._reports[1 - _MAX_REPORTS :], report]
        if self._reporting is None:
            self._reporting = asyncio.create_task(self._write_reports())

    async def _write_reports(self) -> None:
        while True:
            written = self._reports
            await self._runtime.updates.write(self._call.id_text, Updates(progress=written))
            if written is self._reports:
                self._reporting = None
                return
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)

    async def flush(self) -> None:
        """Waits until the last progress is stored, so that it reaches the client before the result."""
        if self._reporting:
            await self._reporting

    async def report_task(self) -> None:
        await self._runtime.updates.write(self._call.id_text, Updates(is_task=True))

    async def ask(self, questions: dict[str, dict[str, Any]], *, before_task: bool = False) -> dict[str, Any] | None:
        if len(self._keys) + len(questions) > _MAX_QUESTIONS:
            return None
        keys, shown = {self._new_key(key): key for key in questions}, {}
        for own_key, key in keys.items():
            if (question := await self._as_shown(questions[key])) is None:
                return None
            shown[own_key] = question | {"before_task": before_task}
        with self._waiting():
            answers = await self._answers_to(shown)
        # A grant or a consent may have been revoked while the user was thinking.
        try:
            snapshot = await with_retry(self._runtime.catalog.current)
            await with_retry(partial(check_again, self._runtime, snapshot, self._call, self._checked.job))
        except SkillwardError as refusal:
            self._stop_for(refusal)
            return {}
        redact(answers, None, self._checked.job.sensitive)  # This finds any secret in them, which records then mask.
        return {keys[key]: answer for key, answer in answers.items() if is_answer_to(shown[key], answer)}

    def _new_key(self, key: str) -> str:
        """Keeps the server's key if it is new. Otherwise an earlier answer would be taken for this question's."""
        key = key[:_MAX_KEY_LENGTH]
        if self._call is not self._outermost or self._call.attempt:
            key = f"{key}#{self._call.id.hex[-8:]}.{self._call.attempt}"
        self._keys.add(key := f"{key}#{len(self._keys)}" if key in self._keys else key)
        return key

    async def _as_shown(self, question: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the question as a client may see it, or None if it cannot be asked. Result rules judge it."""
        if feature_for(question) not in self.features or len(checked_to_json(question)) > _MAX_QUESTION_BYTES:
            return None
        given = question.get("params") or {}
        params = {key: value for key, value in given.items() if key not in ("_meta", "task")}
        params = self._checked.job.credentials.scrub(params)
        if isinstance(params.get("message"), str):
            params["message"] = self._hidden(params["message"])
        copy = replace(self._call, rules=dict(self._call.rules), audit_trail=[])
        judged = await apply_result_rules(
            self._runtime, copy, self._checked, CallResult.plain(success(params)), masks_real=False
        )
        shown = {"method": question["method"], "params": parsed(judged.outcome["data"])}
        is_usable = not judged.outcome["error"] and feature_for(shown) in self.features
        # A link of which a part has been masked would lead somewhere else.
        return shown if is_usable and shown["params"].get("url") == given.get("url") else None

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """Keeps the user's time out of the call's duration, by which its version is judged."""
        if not self._asking:
            self._asking_since = time.monotonic()
        self._asking += 1
        try:
            yield
        finally:
            self._asking -= 1
            if not self._asking:
                self._call.note("ask_client", "ok", seconds := time.monotonic() - self._asking_since)
                for call in {id(each): each for each in (self._call, self._outermost)}.values():
                    call.answering_ms += max(round(seconds * 1000), 1)

    async def _answers_to(self, questions: dict[str, dict[str, Any]]) -> dict[str, Any]:
        updates, call_id, changed = self._runtime.updates, self._outermost.id_text, asyncio.Event()
        deadline = self._asking_since + settings.MCP_ANSWER_SECONDS - self._call.answering_ms / 1000
        answers: dict[str, Any] = {}
        try:
            with updates.on_change(call_id, changed.set):
                is_asked = await updates.write(call_id, Updates(questions=questions))
                while is_asked and len(answers) < len(questions) and (left := deadline - time.monotonic()) > 0:
                    try:
                        await asyncio.wait_for(changed.wait(), min(left, _POLL_SECONDS))
                    except TimeoutError:
                        await updates.announce_change(call_id)
                    changed.clear()
                    stored = (await updates.read(call_id)).answers
                    answers = {key: stored[key] for key in questions if key in stored}
        finally:
            # This withdraws the open questions, and leaves neither a question nor an answer in the store.
            erased = Updates(questions={key: {} for key in questions}, answers=dict.fromkeys(questions))
            await asyncio.shield(updates.write(call_id, erased))
        return answers
