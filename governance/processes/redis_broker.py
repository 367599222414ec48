"""Kombu's Redis transport, changed to connect exactly as the store does, and only to a server that is no replica."""

import contextlib
from functools import cached_property
from queue import Empty
from typing import Any

from kombu.transport import redis
from redis import OutOfMemoryError, ResponseError

from governance import environment
from skills_app.formats.redis_urls import parse_redis_url
from skills_app.infra.store.redis_connections import connection_class, connection_pool
from skills_app.infra.waiting_queues import WAITING_PREFIX

_ADDRESS = parse_redis_url(environment.redis_url())
# The set of the waiting queues that have messages. Listing keys by a pattern would scan the whole database.
_WAITING_QUEUES = f"{WAITING_PREFIX}queues"
_RedisChannel: Any = redis.Channel


class _MasterChannel(_RedisChannel):
    connection_class = connection_class(_ADDRESS)
    # The database says which calls are unfinished, so the broker never needs to deliver a message again.
    ack_emulation = do_restore = False
    # A worker whose read is this many seconds late connects again, because its server may be gone without a trace.
    health_check_interval = 4

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        try:
            # A replica refuses this, so a worker waits quietly for a master. A full Redis allows it, and is drained.
            self.client.delete("nothing")
        except Exception:
            self.close()
            raise

    def _get_pool(self, asynchronous: bool = False) -> Any:
        # All of a server's databases share its channels, so the number keeps remote control within one installation.
        self.keyprefix_fanout: str = self.keyprefix_fanout.format(db=_ADDRESS.options.get("db", 0))
        # Kombu derives a class from ours, to learn when a connection that it polls is closed.
        derived = self._connparams(asynchronous)["connection_class"]
        return connection_pool(_ADDRESS, connection_class=derived, socket_timeout=5)

    def _queue_bind(self, *arguments: Any) -> None:
        """A full Redis refuses to store a binding. A worker needs none to take messages, which frees memory."""
        with contextlib.suppress(OutOfMemoryError):
            super()._queue_bind(*arguments)

    def maybe_refresh_binding_expiry(self) -> None:
        """Kombu tries this every second until it works, and would log a traceback each time that Redis refuses."""
        with contextlib.suppress(ResponseError):
            super().maybe_refresh_binding_expiry()

    @cached_property
    def _commands(self) -> Any:
        return self._create_client()

    def conn_or_acquire(self, client: Any = None) -> contextlib.AbstractContextManager[Any]:
        """Kombu would build a new client for each message that it sends."""
        return contextlib.nullcontext(client or self._commands)

    def _size(self, queue: str) -> int:
        """Kombu would use a transaction, which a full Redis refuses even if it only reads."""
        return self._commands.llen(queue)

    def _put(self, queue: str, message: Any, **options: Any) -> None:
        super()._put(queue, message, **options)
        if queue.startswith(WAITING_PREFIX):
            self._commands.sadd(_WAITING_QUEUES, queue)

    def _get(self, queue: str) -> Any:
        try:
            return super()._get(queue)
        except Empty:
            # Another worker may add a message just before the name is removed, so the length is read afterwards.
            if self._commands.srem(_WAITING_QUEUES, queue) and self._commands.llen(queue):
                self._commands.sadd(_WAITING_QUEUES, queue)
            raise

    def waiting_queues(self) -> set[str]:
        return {name.decode() for name in self._commands.smembers(_WAITING_QUEUES)}


class RedisTransport(redis.Transport):
    Channel = _MasterChannel
