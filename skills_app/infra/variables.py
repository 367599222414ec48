"""Skills' variables: the home's `env` file, read again when it changes, over the process's environment."""

import logging
import os
import time
from collections.abc import Mapping
from functools import lru_cache

from django.conf import settings
from dotenv import dotenv_values

logger = logging.getLogger(__name__)

_LOOKS_A_SECOND = 100


def read_variable(name: str) -> str | None:
    return _read_file(_signature()).get(name, os.environ.get(name))


def variables_token() -> object:
    """Differs once the file has changed. It is cheap enough for every call, and at most 10 ms behind."""
    return _signature_during(int(time.monotonic() * _LOOKS_A_SECOND))


@lru_cache(maxsize=1)
def _signature_during(tick: int) -> tuple[int, ...]:
    return _signature()


def _signature() -> tuple[int, ...]:
    try:
        status = os.stat(settings.VARIABLES_FILE)
    except OSError:
        return ()
    return status.st_ino, status.st_ctime_ns, status.st_size


@lru_cache(maxsize=1)
def _read_file(signature: tuple[int, ...]) -> Mapping[str, str | None]:
    try:
        return dotenv_values(settings.VARIABLES_FILE, encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeDecodeError) as error:
        logger.error("%s is ignored: it must be readable UTF-8 (%s).", settings.VARIABLES_FILE, type(error).__name__)
        return {}
