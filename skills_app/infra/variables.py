"""Reads skills' variables from the `env` file in SKILLWARD_HOME, or else from the process's environment.

If NAME is in neither, NAME_FILE may name a file that holds its value, as Docker and Kubernetes mount secrets.
"""

import logging
import os
import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from django.conf import settings
from dotenv import dotenv_values

logger = logging.getLogger(__name__)

_CHECKS_PER_SECOND = 100
_MAX_VALUE_BYTES = 64 * 1024
_Stamp = tuple[int, ...]
# The files that values have been read from. It is replaced and never changed, since several threads read it.
_value_files: tuple[str, ...] = ()


def read_variable(name: str) -> str | None:
    global _value_files
    in_file = _read_env_file(_stamp(settings.VARIABLES_FILE))
    value = in_file.get(name, os.environ.get(name))
    if value or not (path := in_file.get(f"{name}_FILE", os.environ.get(f"{name}_FILE"))):
        return value
    if path not in _value_files:
        _value_files += (path,)
    return _read_value_file(path, _stamp(path))


def variables_token() -> object:
    """Returns a value that changes within 10 ms of a change to the files. It is cheap enough for every call."""
    return _stamps_at(int(time.monotonic() * _CHECKS_PER_SECOND))


@lru_cache(maxsize=1)
def _stamps_at(tick: int) -> tuple[_Stamp, ...]:
    return _stamp(settings.VARIABLES_FILE), *map(_stamp, _value_files)


def _stamp(path: str | Path) -> _Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return status.st_ino, status.st_ctime_ns, status.st_size


@lru_cache(maxsize=1)
def _read_env_file(stamp: _Stamp) -> Mapping[str, str | None]:
    try:
        return dotenv_values(settings.VARIABLES_FILE, encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeDecodeError) as error:
        logger.error("%s is ignored: it must be readable UTF-8 (%s).", settings.VARIABLES_FILE, type(error).__name__)
        return {}


@lru_cache(maxsize=1024)
def _read_value_file(path: str, stamp: _Stamp) -> str | None:
    try:
        if os.path.isfile(path) and os.path.getsize(path) <= _MAX_VALUE_BYTES:
            return Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError):
        pass
    logger.warning("%s is ignored: it must be a readable file of UTF-8, of at most %s bytes.", path, _MAX_VALUE_BYTES)
    return None
