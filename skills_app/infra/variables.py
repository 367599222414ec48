"""Reads skills' variables from the `env` file in SKILLWARD_HOME, or else from the process's environment."""

import logging
import os
import time
from collections.abc import Mapping
from functools import lru_cache

from django.conf import settings
from dotenv import dotenv_values

logger = logging.getLogger(__name__)

_CHECKS_PER_SECOND = 100


def read_variable(name: str) -> str | None:
    return _read_file(_file_stamp()).get(name, os.environ.get(name))


def variables_token() -> object:
    """Returns a value that changes within 10 ms of a change to the file. It is cheap enough for every call."""
    return _file_stamp_at(int(time.monotonic() * _CHECKS_PER_SECOND))


@lru_cache(maxsize=1)
def _file_stamp_at(tick: int) -> tuple[int, ...]:
    return _file_stamp()


def _file_stamp() -> tuple[int, ...]:
    try:
        status = os.stat(settings.VARIABLES_FILE)
    except OSError:
        return ()
    return status.st_ino, status.st_ctime_ns, status.st_size


@lru_cache(maxsize=1)
def _read_file(stamp: tuple[int, ...]) -> Mapping[str, str | None]:
    try:
        return dotenv_values(settings.VARIABLES_FILE, encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeDecodeError) as error:
        logger.error("%s is ignored: it must be readable UTF-8 (%s).", settings.VARIABLES_FILE, type(error).__name__)
        return {}
