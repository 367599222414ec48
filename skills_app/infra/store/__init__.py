"""Short-lived state that processes share: change tokens, wake-ups, concurrency slots, and rate and breaker counters.

It is in memory in the embedded mode, and on Redis when scaled. No record of a call depends on it. While Redis is
down, new calls are refused, because slots and rate limits cannot be counted.
"""

from functools import cache

from django.conf import settings

from skills_app.infra.store.base import Store
from skills_app.infra.store.memory import MemoryStore


@cache
def shared_store() -> Store:
    if not settings.REDIS_URL:
        return MemoryStore()
    from skills_app.infra.store.redis import RedisStore

    return RedisStore(settings.REDIS_URL)
