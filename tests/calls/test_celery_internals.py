"""The private parts of Celery and Kombu that Skillward overrides. Run these before raising their pins."""

import threading

import pytest
from celery import beat
from celery.exceptions import WorkerShutdown
from celery.worker import state
from celery.worker.consumer import Consumer
from kombu import Connection
from kombu.transport import redis

from governance.processes.memory_broker import Transport


def test_a_message_wakes_a_consumer_that_would_next_poll_in_an_hour():
    options, bodies, is_waiting = {"polling_interval": 3600}, [], threading.Event()
    with Connection(transport=Transport, transport_options=options) as connection:
        queue = connection.SimpleQueue("woken")
        channel, wait = queue.channel, queue.channel._get_many
        channel._get_many = lambda *arguments, **named: is_waiting.set() or wait(*arguments, **named)
        consumer = threading.Thread(target=lambda: bodies.append(queue.get(timeout=60).payload), daemon=True)
        consumer.start()
        assert is_waiting.wait(60)
        queue.put("hello")
        consumer.join(60)
    assert bodies == ["hello"]


def test_a_consumer_stops_on_the_workers_flag(monkeypatch):
    monkeypatch.setattr(state, "should_stop", 0)
    with pytest.raises(WorkerShutdown):
        state.maybe_shutdown()


@pytest.mark.parametrize(
    ("caller", "overridden"),
    [
        (Consumer.connection_for_read, "ensure_connected"),
        (Consumer.ensure_connected, "first_connection_attempt"),
        (beat.Scheduler.tick, "apply_entry"),
        (beat.Scheduler.tick, "producer"),
        (redis.Channel.pool.fget, "_get_pool"),
        (redis.Channel._get_pool, "_connparams"),
        (redis.Channel._connparams, "connection_class"),
    ],
)
def test_celery_still_uses_what_is_overridden(caller, overridden):
    assert overridden in caller.__code__.co_names
