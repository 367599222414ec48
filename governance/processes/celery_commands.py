"""What `celery -A governance worker` and `beat` add to Celery. Its command keeps the main thread and the signals."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from itertools import filterfalse
from typing import Any

from celery import bootsteps, signals
from celery.concurrency import get_implementation
from django.db import connection

from governance.celery import app, refuse_to_start
from governance.home import StartupError
from governance.logs import JsonLines
from governance.processes import lifecycle
from governance.processes.celery_parts import dispatching, scheduler, stop_consumer
from governance.processes.celery_pool import EventLoopPool
from governance.processes.heartbeats import heartbeats
from policies.destinations import QUEUE_NAME


class _LoopThread(threading.Thread):
    """Runs the parts of this process on an event loop."""

    def __init__(self, *parts: lifecycle.Part, on_failure: Callable[[], None]) -> None:
        super().__init__(name="event loop", daemon=True)
        self._parts, self._on_failure, self._ready = parts, on_failure, threading.Event()
        self._process: lifecycle.RunningProcess | None = None
        self.has_failed = False

    def run(self) -> None:
        try:
            lifecycle.run(self._keep_process, *self._parts, when_ready=self._ready.set)
        except BaseException as error:
            self.has_failed = True
            self._on_failure()
            if not isinstance(error, StartupError):
                raise
            print(f"Error: {error}", file=sys.stderr)
        finally:
            self._ready.set()

    def _keep_process(self, process: lifecycle.RunningProcess) -> Any:
        self._process = process
        return contextlib.nullcontext()

    def start_and_wait(self) -> None:
        self.start()
        self._ready.wait()

    def begin_stopping(self) -> None:
        if self._process and self.is_alive():
            self._process.stop()

    def stop(self) -> None:
        self.begin_stopping()
        self.join()


class _EventLoop(bootsteps.StartStopStep):
    """Starts the event loop before the consumer. On a warm shutdown, lets the running calls end after it."""

    requires = ("celery.worker.components:Pool",)

    def create(self, worker: Any) -> _LoopThread:
        parts: list[lifecycle.Part] = [lifecycle.call_runtime, partial(dispatching, worker)]
        parts += [scheduler] if worker.with_scheduler else []
        return _LoopThread(*parts, heartbeats, on_failure=partial(stop_consumer, 1))

    def start(self, worker: Any) -> None:
        self.obj.start_and_wait()

    def close(self, worker: Any) -> None:
        self.obj.begin_stopping()

    def terminate(self, worker: Any) -> None:
        """A cold shutdown waits for nothing. The sweeper takes the running calls over, as it does a lost worker's."""


@signals.celeryd_init.connect
def _add_event_loop(**_: Any) -> None:
    # Only Celery's command sends this signal. In `skillward up` the event loop is already running.
    app.steps["worker"].add(_EventLoop)
    logging.captureWarnings(True)


@signals.worker_init.connect
def _adapt_options(sender: Any, **_: Any) -> None:
    if get_implementation(sender.pool_cls) is not EventLoopPool:
        refuse_to_start("Skillward has its own pool, in which waiting holds no thread. Leave out --pool.")
    if not (queues := app.amqp.queues.consume_from):
        refuse_to_start("This worker would serve no queue. Name one with -Q.")
    for name in filterfalse(QUEUE_NAME.fullmatch, queues):
        refuse_to_start(f"No destination can have the queue {name!r}. Use lower-case letters, digits, - and _.")
    # An idle worker costs the same whatever its concurrency, so --autoscale only sets that to its maximum.
    if autoscale := sender.options.pop("autoscale", None):
        sender.concurrency = autoscale[0]
    # For --beat Celery would fork, which is unsafe once there are threads.
    sender.with_scheduler = sender.options.pop("beat", False)


@signals.worker_ready.connect
def _announce_worker(**_: Any) -> None:
    print("The worker is ready.", flush=True)


@signals.beat_init.connect
def _start_scheduler_heartbeats(sender: Any, **_: Any) -> None:
    if threading.current_thread() is not threading.main_thread():
        return  # The scheduler is a part of a process that already has heartbeats.
    # The scheduler keeps no connection, since in PgBouncer's session mode that would keep one from the others.
    connection.settings_dict["OPTIONS"].pop("pool", None)
    thread = _LoopThread(_only_scheduler, heartbeats, on_failure=partial(os.kill, os.getpid(), signal.SIGTERM))

    def stop() -> None:
        thread.stop()
        if thread.has_failed:
            sys.exit(1)

    sender.scheduler.on_close = stop
    thread.start_and_wait()
    print("The scheduler is ready.", flush=True)


def _only_scheduler(process: lifecycle.RunningProcess) -> Any:
    process.is_scheduler = True
    return contextlib.nullcontext()


@signals.setup_logging.connect
def _keep_json_logs(loglevel: int, logfile: str | None, **_: Any) -> None:
    """Celery would otherwise replace Django's handlers. Its --loglevel applies to its own messages."""
    logging.getLogger("celery").setLevel(loglevel)
    if logfile:
        try:
            handler = logging.FileHandler(logfile, encoding="utf-8")
        except OSError as error:
            refuse_to_start(f"The log cannot be written to {logfile}: {error.strerror}.")
        handler.setFormatter(JsonLines())
        handler.setLevel(logging.getLogger().handlers[0].level)
        logging.getLogger().handlers = [handler]
