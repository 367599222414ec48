"""Kombu's Redis transport, changed to connect exactly as the store does, and only to a server that is no replica."""

from typing import Any

from django.conf import settings
from kombu.transport import redis

from skills_app.formats.redis_urls import parse_redis_url
from skills_app.infra.store.redis_connections import connection_class, connection_pool

_ADDRESS = parse_redis_url(settings.REDIS_URL)


class _MasterChannel(redis.Channel):
    connection_class = connection_class(_ADDRESS)
    ack_emulation = False
    global_keyprefix = "skillward:"
    # A worker whose read is this many seconds late connects again, because its server may be gone without a trace.
    health_check_interval = 4

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        channel: Any = self
        try:
            # A replica refuses this, so a worker waits quietly for a master. A full Redis allows it, and is drained.
            channel.client.delete("nothing")
        except Exception:
            self.close()
            raise

    def _get_pool(self, asynchronous: bool = False) -> Any:
        channel: Any = self
        # Kombu derives a class from ours, to learn when a connection that it polls is closed.
        derived = channel._connparams(asynchronous)["connection_class"]
        return connection_pool(_ADDRESS, connection_class=derived, socket_timeout=5)


class RedisTransport(redis.Transport):
    Channel = _MasterChannel
