"""Celery's pool for tasks that return a future. A task stays active until its future is done, and holds no thread."""

import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.concurrency.base import BasePool

# Celery's callback for a task that has ended. It takes whether the task failed, its result and its run time.
Report = Callable[[tuple[bool, Any, float]], None]


class TaskFailedError(Exception):
    """Stands for a task's exception in Celery's events. The real one may quote a payload, so only its type is kept."""


class EventLoopPool(BasePool):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._ended: deque[tuple[Report, BaseException | None, float]] = deque()

    def register_with_event_loop(self, loop: Any) -> None:
        # Celery's state may be changed only on its own thread. Waking that thread for each task would slow calls.
        loop.on_tick.add(self._report_ended)

    def on_apply(
        self, target: Any, args: Any, kwargs: Any, *, accept_callback: Any, callback: Report, **_: Any
    ) -> None:
        name, _id, request, *_body = args
        accept_callback(os.getpid(), started := time.monotonic())
        try:
            future = self.app.tasks[name].run(*request["args"], **request["kwargs"])
            future.add_done_callback(partial(self._note_ended, callback, started))
        except Exception as error:
            self._ended.append((callback, error, 0))

    def _note_ended(self, report: Report, started: float, future: Future[None]) -> None:
        self._ended.append((report, None if future.cancelled() else future.exception(), time.monotonic() - started))

    def _report_ended(self) -> None:
        while self._ended:
            report, error, seconds = self._ended.popleft()
            report((bool(error), error and _without_text(error), seconds))

    def on_stop(self) -> None:
        self._report_ended()

    def grow(self, n: int = 1) -> None:
        self.limit += n

    def shrink(self, n: int = 1) -> None:
        if n >= self.limit:
            raise ValueError("A worker must be able to run at least one call.")
        self.limit -= n

    def terminate_job(self, pid: int, signal: Any = None) -> None:
        """Does nothing, because stopping a write halfway would leave its outcome unknown."""


def _without_text(error: BaseException) -> ExceptionInfo:
    try:
        raise TaskFailedError(type(error).__name__) from None
    except TaskFailedError:
        return ExceptionInfo()
