"""Short-lived state that processes share: the change token, wake-ups, slots, and rate and breaker counters.

It is in memory in the embedded mode, and on Redis when scaled. Calls are recorded in the database, so none is lost with
the store. While Redis is down or refuses writes, new calls get 503, and accepted calls that need a slot wait for it.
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
