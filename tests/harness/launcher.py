"""The `skillward` command as tests run it, with a cheap password hash and periodic jobs that run more often."""

import os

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
    main()
