"""Celery's consumer, changed so that a worker keeps only the calls that it can start at once."""

from collections.abc import Callable
from typing import Any

from celery import bootsteps
from celery.worker import consumer, state
from django.conf import settings
from kombu import Message
from kombu.common import ignore_errors

from skills_app.calls.live import QueuedCall
from skills_app.calls.queue.broker import EXECUTE_TASK, put_back
from skills_app.calls.runtime import current_runtime
from skills_app.calls.workers.dispatch import current_dispatcher
from skills_app.infra.waiting_queues import version_waiting_in, waiting_queue

_RECONNECT_SECONDS = 0.5
# How often a worker looks for the waiting queues that other workers have filled.
_POLL_SECONDS = 0.25


class WaitingQueues(bootsteps.StartStopStep):
    """Puts back the calls that this worker cannot start, and takes from the waiting queues those that it can."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, parent: "Consumer", **options: Any) -> None:
        super().__init__(parent, **options)
        self._consumer, parent.waiting_queues = parent, self
        self._is_stale = True
        self._run_task: Callable[[Message], None]

    def register_with_event_loop(self, parent: "Consumer", hub: Any) -> None:
        hub.on_tick.add(self._take_waiting_calls)
        hub.call_repeatedly(_POLL_SECONDS, self._follow_changes)
        # Any callback wakes the hub, whose tick then takes the next call.
        current_dispatcher().worker.on_room_freed = lambda: hub.call_soon(int)

    def stop(self, parent: "Consumer") -> None:
        parent.hub.on_tick.discard(self._take_waiting_calls)

    def close(self, parent: "Consumer") -> None:
        """Ends the read in progress now. Celery would leave its message unread until the running calls had ended."""
        current_dispatcher().worker.on_room_freed = lambda: None
        if parent.task_consumer:
            ignore_errors(parent, parent.task_consumer.channel.close)

    def _follow_changes(self) -> None:
        """Applies what remote control has changed, and has the next tick read which queues have waiting calls."""
        worker, parent = current_dispatcher().worker, self._consumer
        worker.queues = frozenset(queue.name for queue in parent.task_consumer.queues)
        worker.capacity.limit, self._is_stale = parent.pool.limit, True

    def handler(self, run_task: Callable[[Message], None]) -> Callable[[Message], None]:
        self._run_task = run_task
        return self._receive

    def _receive(self, message: Message) -> None:
        if not (queued_calls := _calls_in(message)):
            if not current_runtime().stopping:
                return self._run_task(message)
            # Without Redis there is no other worker to take the task.
            message.reject(requeue=bool(settings.REDIS_URL))
            return None
        versions = [(each.skill_name, each.skill_version) for each in queued_calls]
        dispatcher = current_dispatcher()
        # A call must not pass those that are already waiting.
        waiting = dispatcher.worker.waiting_queues
        if not waiting or waiting.isdisjoint(waiting_queue(*each) for each in versions):
            with dispatcher.worker.starting:
                if dispatcher.can_start(versions):
                    return self._run_task(message)
        message.ack()
        put_back(queued_calls)
        waiting.update(waiting_queue(*each) for each in versions)
        return None

    def _take_waiting_calls(self) -> None:
        channel, worker = self._consumer.task_consumer.channel, current_dispatcher().worker
        if self._is_stale:
            worker.waiting_queues, self._is_stale = channel.waiting_queues(), False
        # One call is taken from each queue in turn, so that the versions share the room.
        names = list(worker.waiting_queues)
        while names := [name for name in names if self._take_one(channel, name)]:
            pass

    def _take_one(self, channel: Any, name: str) -> bool:
        dispatcher = current_dispatcher()
        with dispatcher.worker.starting:
            if not dispatcher.can_start([version_waiting_in(name)]):
                return False
            if message := channel.basic_get(name):
                self._run_task(message)
            else:
                dispatcher.worker.waiting_queues.discard(name)
        return bool(message)


def _calls_in(message: Message) -> list[QueuedCall]:
    """Returns no calls for another task's message, or for one that cannot be read, which Celery then reports."""
    try:
        is_for_calls = message.headers["task"] == EXECUTE_TASK
        return [QueuedCall(*fields) for fields in message.payload[0][0]] if is_for_calls else []
    except Exception:
        return []


class Consumer(consumer.Consumer):
    class Blueprint(consumer.Consumer.Blueprint):
        default_steps = [*consumer.Consumer.Blueprint.default_steps, WaitingQueues]

    waiting_queues: WaitingQueues

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # Workers share what they must through the database. Mingling would delay every connection by a second.
        super().__init__(*arguments, **options | {"without_mingle": True, "without_gossip": True})

    def create_task_handler(self, *arguments: Any) -> Callable[[Message], None]:
        return self.waiting_queues.handler(super().create_task_handler(*arguments))

    def ensure_connected(self, conn: Any) -> Any:
        """Reconnects at a short, fixed interval. Celery's backoff could delay calls for 30 s after Redis is back."""
        intervals = {"interval_start": _RECONNECT_SECONDS, "interval_step": 0, "interval_max": _RECONNECT_SECONDS}
        self.first_connection_attempt = False
        return conn.ensure_connection(callback=state.maybe_shutdown, **intervals)
