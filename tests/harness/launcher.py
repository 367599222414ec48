"""`skillward`, or `celery` if that is the first argument, with a cheap password hash and more frequent jobs."""

import gc
import json
import os
import sys

from celery import __main__ as celery
from celery.schedules import schedule
from celery.signals import beat_init
from django.conf import global_settings
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from governance.__main__ import main

# A server sets this once it is ready. Before that, collecting garbage would take a quarter of the time.
gc.set_threshold(20_000)
global_settings.PASSWORD_HASHERS.insert(0, "django.contrib.auth.hashers.MD5PasswordHasher")


@beat_init.connect
def _shorten_intervals(sender, **_):
    for entry in sender.scheduler.schedule.values():
        entry.schedule = schedule(entry.schedule.run_every / int(os.environ.get("JOB_SPEEDUP", "1")), app=sender.app)


@receiver(connection_created)
def _record_queries(connection, **_):
    """Appends each statement, with its values, to the file that SKILLWARD_QUERY_LOG names, once that file exists."""

    def record(statement):
        if os.path.exists(path):
            with open(path, "a") as log:
                log.write(json.dumps(statement) + "\n")

    def execute_and_record(execute, statement, values, many, context):
        result = execute(statement, values, many, context)
        record(connection.ops.last_executed_query(context["cursor"].cursor, statement, values))
        return result

    if path := os.environ.get("SKILLWARD_QUERY_LOG"):
        if connection.vendor == "sqlite":
            connection.connection.set_trace_callback(record)
        else:
            connection.execute_wrappers[:] = [execute_and_record]


if __name__ == "__main__":
    if sys.argv[1:2] == ["celery"]:
        del sys.argv[1]
        celery.main()
    else:
        main()
