"""The two stores, under one suite."""

import asyncio
import contextlib

import pytest

from skills_app.infra.store.base import Rate
from skills_app.infra.store.memory import MemoryStore
from skills_app.infra.store.redis import RedisStore
from tests.harness import eventually, free_port
from tests.harness.services import Redis


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.slow)])
def store(request):
    if request.param == "memory":
        yield MemoryStore()
        return
    redis = Redis()
    yield RedisStore(redis.url)
    redis.stop()


def run(store, steps):
    async def closing():
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(60):
            stack.push_async_callback(store.close)
            await steps()

    asyncio.run(closing())


def test_the_token_changes_only_when_a_change_is_published(store):
    async def steps():
        first = await store.change_token()
        assert first is not None
        assert await store.change_token() == first
        assert store.publish_change()
        assert await store.change_token() not in (first, None)

    run(store, steps)


def test_published_rows_are_passed_on_once_and_keep_the_token(store):
    async def steps():
        first = await store.change_token()
        assert store.publish_rows(["a", "b"])
        assert store.publish_rows(["a"])
        assert (await store.change_token(), store.take_changed_rows()) == (first, ["a", "b", "a"])
        assert (await store.change_token(), list(store.take_changed_rows())) == (first, [])

    run(store, steps)


@pytest.mark.slow
def test_redis_gives_a_new_token_when_it_cannot_pass_on_every_row():
    redis, key = Redis(), "skillward:change"
    store, other_process = RedisStore(redis.url), RedisStore(redis.url)

    def too_many_at_once():
        other_process.publish_rows([f"{number:032}" for number in range(100)])

    def too_many_between_reads():
        for number in range(100):
            other_process.publish_rows([f"{number:032}"])

    def after_a_restart():
        redis.client.flushall()
        other_process.publish_rows(["a"])

    def after_a_failover_that_lost_the_same_row():
        redis.client.set(key, redis.client.get(key).rpartition(b" ")[0])
        other_process.publish_rows(["a"])

    def lost_in_a_restart_from_an_older_snapshot():
        saved = redis.client.get(key)
        other_process.publish_rows(["a"])
        redis.stop()
        redis.start()
        redis.client.set(key, saved)

    async def steps():
        for publish in (
            too_many_at_once,
            too_many_between_reads,
            after_a_restart,
            after_a_failover_that_lost_the_same_row,
            lost_in_a_restart_from_an_older_snapshot,
        ):
            other_process.publish_rows(["a"])
            before = await store.change_token()
            publish()
            assert await store.change_token() not in (before, None)
            assert redis.client.strlen(key) <= 2000

    try:
        run(store, steps)
    finally:
        redis.stop()


def test_a_listener_hears_which_calls_ended(store):
    async def steps():
        heard = []
        listening = asyncio.create_task(store.listen(heard.append))
        while not heard:
            await store.announce(["a", "b"])
            await asyncio.sleep(0.02)
        listening.cancel()
        assert heard[:2] == ["a", "b"]

    run(store, steps)


def test_failures_are_counted_in_a_row_and_within_the_window(store):
    async def steps():
        assert [await store.count_failure("a", 600) for _ in range(2)] == [(1, 1, 0), (2, 2, 0)]
        assert await store.count_failure("b", 600) == (1, 1, 0)
        await store.count_successes([("a", 600), ("a", 600), ("b", 0.05), ("never failed", 600)])
        assert await store.count_failure("a", 600) == (1, 3, 2)
        await asyncio.sleep(0.1)
        assert await store.count_failure("b", 0.05) == (1, 1, 0)

    run(store, steps)


def test_slots_are_taken_together_or_not_at_all(store):
    async def steps():
        assert await store.take_slots("first", {"skill": 2, "origin": 1}, 600)
        assert not await store.take_slots("second", {"skill": 2, "origin": 1}, 600)
        assert await store.take_slots("third", {"skill": 2}, 600)
        assert not await store.take_slots("fourth", {"skill": 2}, 600)
        await store.free_slots("first", ["skill", "origin"])
        assert await store.take_slots("second", {"skill": 2, "origin": 1}, 600)

    run(store, steps)


def test_a_slot_comes_free_unless_it_is_renewed(store):
    async def steps():
        assert await store.take_slots("dead", {"a": 1}, 0.05)
        assert await store.take_slots("alive", {"b": 1}, 0.05)
        await store.renew_slots([("alive", "b")], 600)
        await asyncio.sleep(0.1)
        assert [await store.take_slots("next", {name: 1}, 600) for name in "ab"] == [True, False]

    run(store, steps)


def test_a_call_is_counted_in_all_its_rates_or_in_none(store):
    async def steps():
        tight, loose, watched = Rate("tight", 1, 600, True), Rate("loose", 2, 600, True), Rate("watched", 1, 600, False)

        async def full(call, *rates):
            return [wait > 0 for wait in await store.count_call(call, rates)]

        assert await full(None, tight) == [False]
        assert await full("first", tight, loose, watched) == [False, False, False]
        assert await full("second", tight, loose) == [True, False]
        assert await full("third", loose, watched) == [False, True]
        assert await full("fourth", loose) == [True]

    run(store, steps)


def test_a_call_leaves_its_rates_window(store):
    async def steps():
        rates = [Rate("brief", 1, 0.05, True)]
        assert await store.count_call("first", rates) == [0]
        await asyncio.sleep(0.1)
        assert await store.count_call("second", rates) == [0]

    run(store, steps)


@pytest.mark.slow
def test_many_callers_at_once_all_learn_that_redis_is_a_replica(request):
    request.addfinalizer((redis := Redis("--replicaof", "127.0.0.1", free_port())).stop)
    store = RedisStore(redis.url)

    async def ask_often():
        return {await store.take_slots("holder", {"name": 1}, 1) for _ in range(20)}

    async def steps():
        assert await asyncio.gather(*(ask_often() for _ in range(20))) == [{None}] * 20
        assert "replica" in store.problem

    run(store, steps)


@pytest.mark.slow
def test_a_message_that_is_reported_as_unheard_reaches_no_subscriber_on_a_replica(request, tmp_path):
    request.addfinalizer((master := Redis("--dir", tmp_path, "--repl-diskless-sync-delay", 0)).stop)
    request.addfinalizer((replica := Redis("--dir", tmp_path, "--replicaof", "127.0.0.1", master.port)).stop)
    eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
    store, subscription = RedisStore(master.url), replica.client.pubsub()
    subscription.subscribe("worker")
    assert subscription.get_message(timeout=60)["type"] == "subscribe"

    async def steps():
        assert await store.publish_once("worker", "a write") == 0

    run(store, steps)
    master.client.publish("worker", "a later message")
    assert subscription.get_message(timeout=60)["data"] == b"a later message"
