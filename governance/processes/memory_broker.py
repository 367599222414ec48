"""Kombu's in-memory transport, changed so that a message wakes Celery's event loop, as one from Redis does."""

import contextlib
import socket
from queue import Empty
from typing import Any

from kombu.transport import memory

from skills_app.infra.waiting_queues import WAITING_PREFIX

# A byte is sent for each message. There is one pair, because all connections share the queues and one consumes.
_sender, _receiver = socket.socketpair()
_sender.setblocking(False)


class _WakingChannel(memory.Channel):
    def _put(self, queue: str, message: Any, **options: Any) -> None:
        channel: Any = super()
        channel._put(queue, message, **options)
        with contextlib.suppress(BlockingIOError):  # The consumer has yet to read earlier bytes, so it will wake.
            _sender.send(b".")

    def deliver_all(self) -> None:
        channel: Any = self
        for queue in list(channel._active_queues):
            with contextlib.suppress(Empty):
                while True:
                    channel.connection._deliver(channel._get(queue), queue)

    def waiting_queues(self) -> set[str]:
        return {name for name, queue in list(self.queues.items()) if name.startswith(WAITING_PREFIX) and queue.qsize()}


class Transport(memory.Transport):
    Channel = _WakingChannel
    implements = memory.Transport.implements.extend(asynchronous=True)

    def register_with_event_loop(self, connection: Any, loop: Any) -> None:
        loop.add_reader(_receiver, self._deliver_all)

    def _deliver_all(self) -> None:
        _receiver.recv(4096)
        transport: Any = self
        for channel in transport.channels:
            channel.deliver_all()
