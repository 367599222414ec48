"""The private parts of Celery and Kombu that Skillward overrides or calls. Run these before raising their pins."""

import pytest
from celery import beat
from celery.exceptions import WorkerShutdown
from celery.worker import loops, state
from celery.worker.consumer import Consumer
from kombu.transport import redis, virtual


def test_a_consumer_stops_on_the_workers_flag(monkeypatch):
    monkeypatch.setattr(state, "should_stop", 0)
    with pytest.raises(WorkerShutdown):
        state.maybe_shutdown()


@pytest.mark.parametrize(
    ("caller", "overridden"),
    [
        (Consumer.connection_for_read, "ensure_connected"),
        (Consumer.ensure_connected, "first_connection_attempt"),
        (loops.asynloop, "create_task_handler"),
        (beat.Scheduler.tick, "apply_entry"),
        (beat.Scheduler.tick, "producer"),
        (beat.Scheduler.tick, "adjust"),
        (redis.Channel.pool.fget, "_get_pool"),
        (redis.Channel._get_pool, "_connparams"),
        (redis.Channel._get_pool, "keyprefix_fanout"),
        (redis.Channel._connparams, "connection_class"),
        (redis.Channel._put, "conn_or_acquire"),
        (redis.Channel.close, "_brpop_read"),
        (virtual.Channel.queue_bind, "_queue_bind"),
        (virtual.Channel.queue_declare, "_size"),
        (virtual.Channel.basic_get, "_get"),
        (virtual.Channel.basic_consume, "_active_queues"),
    ],
)
def test_celery_still_uses_what_is_overridden(caller, overridden):
    assert overridden in caller.__code__.co_names
