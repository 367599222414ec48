"""Makes the connection pools that the store and Celery use, and explains why Redis cannot be used."""

from typing import Any

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.asyncio.sentinel
import redis.retry
import redis.sentinel
from redis.backoff import NoBackoff

from skills_app.formats.redis_urls import RedisAddress
from skills_app.messages import msg

# The timeouts allow for a busy host, which can stall Redis or this process for a second without any outage.
_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}
# The sentinels are asked one after another, so a silent one must not take long.
_SENTINEL_TIMEOUTS = {"socket_timeout": 1, "socket_connect_timeout": 1}

# Anyone may read these at /readyz, so they name no host.
UNREACHABLE = msg("Redis cannot be reached.")
READ_ONLY = msg("Redis is a read-only replica.")
_FULL = msg("Redis has reached its maxmemory, and refuses writes.")
_CANNOT_SAVE = msg("Redis cannot save to its disk, and refuses writes.")
_TOO_FEW_REPLICAS = msg("Redis has too few replicas, and refuses writes.")
_NO_MASTER = msg("No sentinel knows a working Redis master of that name.")
_REFUSED = msg("Redis refuses a command. The server's log has its reason.")
UNTRUSTED = msg("Redis's TLS certificate is not trusted.")
WRONG_PASSWORD = msg("Redis refuses the user name or password.")


class _AsyncPool(redis.asyncio.ConnectionPool):
    async def disconnect(self, inuse_connections: bool = True) -> None:
        """Takes idle connections out of the pool to close them. redis-py would lend out one that it is closing."""
        if inuse_connections:
            await super().disconnect()
            return
        idle, self._available_connections = self._available_connections, []
        for connection in idle:
            await connection.disconnect(nowait=True)
        self._available_connections += idle


class _AsyncSentinelPool(redis.asyncio.SentinelConnectionPool, _AsyncPool):
    async def disconnect(self, inuse_connections: bool = True) -> None:
        await super().disconnect(inuse_connections)
        if inuse_connections:
            for sentinel in self.sentinel_manager.sentinels:
                await sentinel.aclose()


def connection_class(address: RedisAddress, library: Any = redis) -> Any:
    """`library` is `redis` or `redis.asyncio`, which have the same names."""
    if address.master_name:
        managed = library.sentinel
        return managed.SentinelManagedSSLConnection if address.uses_tls else managed.SentinelManagedConnection
    return library.SSLConnection if address.uses_tls else library.Connection


def connection_pool(address: RedisAddress, library: Any = redis, *, retries: int = 0, **defaults: Any) -> Any:
    retry = library.retry.Retry(NoBackoff(), retries, (redis.ConnectionError,))
    options = {"connection_class": connection_class(address, library), "retry": retry, **_TIMEOUTS, **defaults}
    options |= address.options
    plain: Any = redis.ConnectionPool if library is redis else _AsyncPool
    managed: Any = redis.SentinelConnectionPool if library is redis else _AsyncSentinelPool
    if address.master_name:
        return managed(address.master_name, _sentinels(address, library), **options)
    ((host, port),) = address.hosts
    return plain(host=host, port=port, **options)


def _sentinels(address: RedisAddress, library: Any) -> Any:
    options = {name: value for name, value in address.options.items() if name.startswith("ssl_")}
    options |= {"ssl": address.uses_tls, "retry": library.retry.Retry(NoBackoff(), 0), **_SENTINEL_TIMEOUTS}
    if address.sentinel_password:
        # redis-py's errors can list a sentinel's arguments. A provider keeps the password out of them.
        credentials = address.sentinel_username, address.sentinel_password
        options["credential_provider"] = redis.UsernamePasswordCredentialProvider(*credentials)
    return library.sentinel.Sentinel(address.hosts, sentinel_kwargs=options)


def problem_of(error: redis.RedisError) -> str:
    # The text is searched too, because Redis 6 wraps an error that happens inside a script.
    text = str(error)
    if isinstance(error, redis.sentinel.MasterNotFoundError | redis.asyncio.sentinel.MasterNotFoundError):
        return _NO_MASTER
    if isinstance(error, redis.AuthenticationError):
        return WRONG_PASSWORD
    if isinstance(error, redis.ReadOnlyError) or "READONLY" in text:
        return READ_ONLY
    known = {
        "maxmemory": _FULL,
        "MISCONF": _CANNOT_SAVE,
        "NOREPLICAS": _TOO_FEW_REPLICAS,
        "CERTIFICATE_VERIFY_FAILED": UNTRUSTED,
    }
    otherwise = _REFUSED if isinstance(error, redis.ResponseError) else UNREACHABLE
    return next((problem for word, problem in known.items() if word in text), otherwise)


def connection_errors(address: RedisAddress) -> list[redis.RedisError]:
    """Connects once. Returns the server's error or, if no sentinel answers, the error of each."""
    pool = connection_pool(address)
    error = _ping(redis.Redis.from_pool(pool))
    if isinstance(error, redis.sentinel.MasterNotFoundError):
        # This error does not say why each sentinel failed.
        errors = list(filter(None, map(_ping, pool.sentinel_manager.sentinels)))
        return errors if len(errors) == len(address.hosts) else []
    return [error] if error else []


def _ping(client: redis.Redis) -> redis.RedisError | None:
    try:
        with client:
            client.ping()
    except redis.RedisError as error:
        return error
    return None
