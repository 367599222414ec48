"""Sends calls to workers as Celery tasks. A message holds no payload, and a lost message only delays its calls.

A call is first sent to its destination's queue. A worker that cannot start it puts it back, into the waiting queue of
its version. Workers take from a waiting queue only when they have room for that version, so a busy version does not
hold up the others.
"""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

from celery import current_app
from kombu import Producer

from policies.destinations import CALLS_QUEUE
from skills_app.calls.live import LiveCall, QueuedCall
from skills_app.calls.queue.routing import queue_of
from skills_app.calls.snapshot.catalog import Catalog
from skills_app.formats.jsontext import checked_to_json
from skills_app.infra.batching import Batcher
from skills_app.infra.clock import timestamp
from skills_app.infra.threads import Threads
from skills_app.infra.waiting_queues import waiting_queue

logger = logging.getLogger(__name__)

EXECUTE_TASK = "skillward.execute"
EXECUTE_CLAIMED_TASK = "skillward.execute_claimed"
CALLS_PER_MESSAGE = 32
_RETRY_ONCE = {"max_retries": 1, "interval_start": 0}
_this_thread = threading.local()


class ClaimedCall(NamedTuple):
    """A call that was claimed for this process's worker when it was accepted."""

    call: LiveCall
    run: Callable[[], Coroutine[Any, Any, object]]


class CallQueue:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._publisher = Threads(1, "publisher")
        self._new = Batcher(partial(self._publish, self._send_to_destinations), CALLS_PER_MESSAGE)
        self._put_back = Batcher(partial(self._publish, put_back), CALLS_PER_MESSAGE)
        # The claimed calls that have not started, by id.
        self.claimed: dict[str, ClaimedCall] = {}
        self._claimed_ids = Batcher(_send_claimed, CALLS_PER_MESSAGE)

    def enqueue(self, call: LiveCall) -> None:
        self._new.add(QueuedCall(call.id_text, call.skill_name, call.skill_version))

    def enqueue_claimed(self, claimed: ClaimedCall) -> None:
        self.claimed[call_id := claimed.call.id_text] = claimed
        self._claimed_ids.add(call_id)

    def enqueue_all(self, queued_calls: Iterable[QueuedCall]) -> None:
        for queued_call in queued_calls:
            self._new.add(queued_call)

    def put_back(self, queued_call: QueuedCall) -> None:
        self._put_back.add(queued_call)

    async def _publish(self, send: Callable[[list[QueuedCall]], None], queued_calls: list[QueuedCall]) -> None:
        await self._publisher.run(send, queued_calls)

    def _send_to_destinations(self, queued_calls: list[QueuedCall]) -> None:
        snapshot, by_queue = self._catalog.latest, defaultdict(list)
        for queued_call in queued_calls:
            queue = queue_of(snapshot, queued_call.skill_name, queued_call.skill_version)
            by_queue[queue].append(queued_call._replace(revision=snapshot.revision))
        _send_all(list(by_queue.items()))

    async def close(self) -> None:
        await asyncio.gather(self._new.flush(2), self._put_back.flush(2))
        self._publisher.close()


async def _send_claimed(call_ids: list[str]) -> None:
    """Calls are claimed only where the broker is in memory, so sending cannot block the event loop."""
    send_task(EXECUTE_CLAIMED_TASK, CALLS_QUEUE, call_ids)


def put_back(queued_calls: Sequence[QueuedCall]) -> None:
    """Sends each call to its waiting queue in a message of its own, so that a worker can take one at a time."""
    stamped = (each._replace(waiting_since=each.waiting_since or round(timestamp(), 3)) for each in queued_calls)
    _send_all([(waiting_queue(each.skill_name, each.skill_version), [each]) for each in stamped])


def _send_all(messages: list[tuple[str, list[QueuedCall]]]) -> None:
    for sent, (queue, queued_calls) in enumerate(messages):
        named = ", ".join([f"{each.call_id} {each.skill_name}@{each.skill_version}" for each in queued_calls])
        try:
            send_task(EXECUTE_TASK, queue, queued_calls, argsrepr=named)
        except Exception as error:
            unsent = sum(len(calls) for _, calls in messages[sent:])
            logger.warning("%d accepted calls wait for the broker (%s).", unsent, type(error).__name__)
            return


def send_task(name: str, queue: str, *arguments: Any, argsrepr: str = "") -> None:
    """Sends a message in version 2 of Celery's protocol. Celery's own `send_task` takes several times the CPU."""
    if not hasattr(_this_thread, "producer"):
        _this_thread.producer = Producer(current_app.connection_for_write(), auto_declare=False)
    task_id = str(uuid4())
    _this_thread.producer.publish(
        checked_to_json((arguments, {}, {})),
        routing_key=queue,
        headers={"lang": "py", "task": name, "id": task_id, "root_id": task_id, "argsrepr": argsrepr},
        content_type="application/json",
        content_encoding="utf-8",
        correlation_id=task_id,
        retry=True,
        retry_policy=_RETRY_ONCE,
    )


def queue_lengths(names: Iterable[str]) -> dict[str, int]:
    """Returns how many messages each queue holds. Raises if the broker cannot be reached."""
    with current_app.pool.acquire(block=True) as connection:
        connection.ensure_connection(max_retries=0)
        return {name: connection.default_channel.queue_declare(name).message_count for name in names}
