"""What a running call and its MCP client tell each other: progress, questions, answers and a cancellation.

The two may be in different processes, so the updates are kept in the store, encrypted. They last only minutes, and the
call's outcome does not depend on them: a question that is lost is like one that nobody answered.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cachetools import TTLCache
from django.conf import settings

from skills_app.formats.jsontext import checked_to_json, from_json
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.store.base import Store

_CHANGED, _CANCELLED = UPDATE_KINDS = "changed", "cancelled"
_PROGRESS, _TASK, _QUESTION, _ANSWER = "progress", "task", "question", "answer"
_EXTRA_SECONDS_KEPT = 300
_MAX_CANCELLED, _SECONDS_CANCELLED = 10_000, 60


@dataclass
class Updates:
    # The latest reports, as the params of MCP's progress notification.
    progress: list[dict[str, Any]] = field(default_factory=list)
    # True if the call has become a task at its upstream.
    is_task: bool = False
    # The questions and their answers, by key. A question that was withdrawn has the answer None.
    questions: dict[str, dict[str, Any]] = field(default_factory=dict)
    answers: dict[str, Any] = field(default_factory=dict)

    @property
    def open_questions(self) -> dict[str, dict[str, Any]]:
        return {key: question for key, question in self.questions.items() if key not in self.answers}


class UpdateStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._listeners: dict[str, list[Callable[[], None]]] = {}
        # A cancellation may be announced just before its call starts to listen.
        self._cancelled = TTLCache[str, bool](_MAX_CANCELLED, _SECONDS_CANCELLED)

    async def read(self, call_id: str) -> Updates:
        updates = Updates()
        for name, encrypted in (await self._store.get_fields(call_id)).items():
            (kind, _, key), value = name.partition(":"), from_json(decrypt(encrypted))
            if kind == _PROGRESS:
                updates.progress = value
            elif kind == _TASK:
                updates.is_task = True
            else:
                (updates.questions if kind == _QUESTION else updates.answers)[key] = value
        return updates

    async def write(self, call_id: str, updates: Updates) -> bool:
        """Adds to a call's updates, and wakes its listeners. Returns False if the store is unavailable."""
        fields: dict[str, Any] = {f"{_QUESTION}:{key}": each for key, each in updates.questions.items()}
        fields |= {f"{_ANSWER}:{key}": each for key, each in updates.answers.items()}
        fields |= {name: value for name, value in ((_PROGRESS, updates.progress), (_TASK, updates.is_task)) if value}
        encrypted = {name: encrypt(checked_to_json(value)) for name, value in fields.items()}
        is_stored = await self._store.set_fields(call_id, encrypted, settings.MCP_ANSWER_SECONDS + _EXTRA_SECONDS_KEPT)
        await self.announce_change(call_id)
        return is_stored

    async def announce_change(self, call_id: str) -> None:
        await self._announce(f"{_CHANGED}:{call_id}")

    async def cancel(self, name: str) -> None:
        """Tells whichever process has the call, or the client's request, that `name` identifies."""
        await self._announce(f"{_CANCELLED}:{name}")

    async def _announce(self, announcement: str) -> None:
        if settings.REDIS_URL:
            self.receive(announcement)  # A result may reach this process's waiters before Redis has delivered this.
        await self._store.announce([announcement])

    def receive(self, announcement: str) -> None:
        kind, _, name = announcement.partition(":")
        if kind == _CANCELLED:
            self._cancelled[name] = True
        for listener in self._listeners.get(announcement, ()):
            listener()

    def is_cancelled(self, name: str) -> bool:
        return name in self._cancelled

    def on_change(self, call_id: str, listener: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        return self._listening(f"{_CHANGED}:{call_id}", listener)

    def on_cancel(self, name: str, listener: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        return self._listening(f"{_CANCELLED}:{name}", listener)

    @contextlib.contextmanager
    def _listening(self, announcement: str, listener: Callable[[], None]) -> Iterator[None]:
        (listeners := self._listeners.setdefault(announcement, [])).append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[announcement]
