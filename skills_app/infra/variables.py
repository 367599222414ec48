"""Skills' variables: the home's `env` file, read again when it changes, over the process's environment."""

import logging
import os
from functools import lru_cache

from django.conf import settings
from dotenv import dotenv_values

logger = logging.getLogger(__name__)


def read_variable(name: str) -> str | None:
    try:
        status = os.stat(settings.VARIABLES_FILE)
    except OSError:
        return os.environ.get(name)
    return _read_file(status.st_ino, status.st_mtime_ns, status.st_size).get(name, os.environ.get(name))


@lru_cache(maxsize=1)
def _read_file(*signature: int) -> dict[str, str | None]:
    try:
        return dotenv_values(settings.VARIABLES_FILE, encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeDecodeError) as error:
        logger.error("%s is ignored: it must be readable UTF-8 (%s).", settings.VARIABLES_FILE, type(error).__name__)
        return {}
