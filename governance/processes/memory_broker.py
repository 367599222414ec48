"""Kombu's in-memory transport, changed so that a consumer is woken by a message instead of polling for one."""

from collections.abc import Iterable
from typing import Any

from kombu.transport import memory


class _WakingChannel(memory.Channel):
    def _get_many(self, queues: Iterable[str], timeout: float | None = None) -> None:
        (queue,) = queues  # Each has a consumer of its own.
        channel: Any = self
        channel.connection._deliver(channel._queue_for(queue).get(timeout=timeout), queue)


class Transport(memory.Transport):
    Channel = _WakingChannel
