"""The Celery app. Its messages only wake workers, so results, acknowledgements and remote control are turned off."""

from celery import Celery
from django.conf import settings
from kombu import Queue

from skills_app.calls.queue.broker import CALLS_QUEUE, JOBS_QUEUE
from skills_app.tasks import JOB_INTERVAL_SECONDS

# The Redis transport reads REDIS_URL itself, so Celery's own URL only names the kind of broker.
_BROKER_URL, _TRANSPORT = (
    ("redis://", "redis_broker:RedisTransport") if settings.REDIS_URL else ("memory://", "memory_broker:Transport")
)

app = Celery("skillward", fixups=[])
app.conf.update(
    broker_url=f"{_BROKER_URL}localhost/",
    broker_transport=f"governance.processes.{_TRANSPORT}",
    # Without this, a worker exits when Redis answers with an error, as it does on becoming a replica.
    broker_channel_error_retry=True,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    # Messages go straight to a queue, which needs no declaring. A full Redis would refuse that, and never be drained.
    task_queues=[Queue(name, no_declare=True) for name in (CALLS_QUEUE, JOBS_QUEUE)],
    task_ignore_result=True,
    task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
    worker_enable_remote_control=False,
    worker_disable_rate_limits=True,
    beat_schedule={
        task: {"task": task, "schedule": seconds, "options": {"queue": JOBS_QUEUE, "expires": 60}}
        for task, seconds in JOB_INTERVAL_SECONDS.items()
    },
)
# Calls are enqueued from threads that have no current Celery app, and those threads use the default app.
app.set_default()
