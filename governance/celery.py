"""The Celery app, for `celery -A governance`. It can be imported before Django is set up, and without a database."""

import contextlib
import sys
from importlib import import_module
from typing import Any, NoReturn

import click
from celery import Celery
from celery.loaders.app import AppLoader
from celery.utils.nodenames import default_nodename, node_format
from kombu import Exchange, Queue
from kombu.transport import TRANSPORT_ALIASES

from governance import environment
from governance.home import StartupError
from governance.installed_packages import check_dependencies
from policies.destinations import CALLS_QUEUE, JOBS_QUEUE
from skills_app.formats.redis_urls import parse_redis_url

_PARTS = "governance.processes"


def refuse_to_start(cause: str) -> NoReturn:
    """The cause also goes in any --logfile, since a detached process has no standard error."""
    if (context := click.get_current_context(silent=True)) and (logfile := context.params.get("logfile")):
        path = node_format(logfile, default_nodename(context.params.get("hostname")))
        with contextlib.suppress(OSError), open(path, "a", encoding="utf-8") as file:
            file.write(f"Error: {cause}\n")
    sys.exit(f"Error: {cause}")


class _Loader(AppLoader):
    def on_worker_init(self) -> None:
        """Sets Django up for a worker or a scheduler. Commands such as `inspect` need only the broker."""
        from django.apps import apps

        if not apps.ready:
            try:
                check_dependencies(with_redis=bool(environment.redis_url()))
                from governance.startup import open_shared_database

                open_shared_database()
            except StartupError as error:
                refuse_to_start(str(error))
        for name in ("skills_app.tasks", f"{_PARTS}.celery_commands"):
            import_module(name)


def _broker_url() -> str:
    """Returns a URL that is only shown. The transport reads REDIS_URL itself, with its password and options."""
    if not (url := environment.redis_url()):
        return "memory://localhost/"
    address = parse_redis_url(url)
    host, port = address.hosts[0]
    return f"redis://{f'[{host}]' if ':' in host else host}:{port}/{address.options.get('db', 0)}"


def _settings() -> dict[str, Any]:
    return {
        "broker_url": _broker_url(),
        "broker_transport_options": {"global_keyprefix": "skillward:", "priority_steps": [0]},
        # Without this, a worker exits when Redis answers with an error, as it does on becoming a replica.
        "broker_channel_error_retry": True,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "task_queues": [Queue(name, Exchange(name), name, no_declare=True) for name in (CALLS_QUEUE, JOBS_QUEUE)],
        "task_default_queue": CALLS_QUEUE,
        # The database holds each call's outcome.
        "task_ignore_result": True,
        "result_expires": None,
        "worker_pool": f"{_PARTS}.celery_pool:EventLoopPool",
        "worker_consumer": f"{_PARTS}.celery_consumer:Consumer",
        "worker_concurrency": environment.worker_concurrency(),
        # A worker starts or puts back each message as soon as it reads it, so it never holds any in reserve.
        "worker_prefetch_multiplier": 0,
        "worker_enable_prefetch_count_reduction": False,
        # This affects only tasks that are acknowledged late. Ours are not, but without it Celery logs a warning.
        "worker_cancel_long_running_tasks_on_connection_loss": True,
        "worker_disable_rate_limits": True,
        "beat_scheduler": f"{_PARTS}.celery_scheduler:Scheduler",
        "beat_max_loop_interval": 1,
    }


TRANSPORT_ALIASES |= {"redis": f"{_PARTS}.redis_broker:RedisTransport", "memory": f"{_PARTS}.memory_broker:Transport"}

app = Celery("skillward", loader=_Loader, fixups=[])
try:
    app.conf.update(_settings())
except StartupError as error:
    sys.exit(f"Error: {error}")
# Calls are enqueued from threads that have no current Celery app, and those threads use the default app.
app.set_default()
