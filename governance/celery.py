"""The Celery app. Its messages only wake workers, so results, acknowledgements and remote control are turned off."""

from celery import Celery
from django.conf import settings

from skills_app.calls.queue.broker import JOBS_QUEUE
from skills_app.tasks import JOB_INTERVAL_SECONDS

_ON_REDIS = {"socket_timeout": 5, "socket_connect_timeout": 2, "ack_emulation": False, "global_keyprefix": "skillward:"}

app = Celery("skillward", fixups=[])
app.conf.update(
    broker_url=settings.REDIS_URL or "memory://localhost/",
    broker_transport=None if settings.REDIS_URL else "governance.processes.memory_broker:Transport",
    broker_transport_options=_ON_REDIS if settings.REDIS_URL else {},
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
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
