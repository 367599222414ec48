"""Kombu's in-memory transport, changed so that a consumer blocks until a message arrives instead of polling."""

from collections.abc import Iterable
from typing import Any

from kombu.transport import memory


class _WakingChannel(memory.Channel):
    def _get_many(self, queues: Iterable[str], timeout: float | None = None) -> None:
        (queue,) = queues  # Each consumer reads exactly one queue.
        channel: Any = self
        channel.connection._deliver(channel._queue_for(queue).get(timeout=timeout), queue)


class Transport(memory.Transport):
    Channel = _WakingChannel
