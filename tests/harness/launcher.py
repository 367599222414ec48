"""`skillward`, or `celery` if that is the first argument, with a cheap password hash and more frequent jobs."""

import os
import sys

from celery import __main__ as celery
from celery.schedules import schedule
from celery.signals import beat_init
from django.conf import global_settings

from governance.__main__ import main

global_settings.PASSWORD_HASHERS.insert(0, "django.contrib.auth.hashers.MD5PasswordHasher")


@beat_init.connect
def _shorten_intervals(sender, **_):
    for entry in sender.scheduler.schedule.values():
        entry.schedule = schedule(entry.schedule.run_every / int(os.environ.get("JOB_SPEEDUP", "1")), app=sender.app)


if __name__ == "__main__":
    if sys.argv[1:2] == ["celery"]:
        del sys.argv[1]
        celery.main()
    else:
        main()
