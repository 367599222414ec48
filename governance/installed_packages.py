"""Stops a process whose installation is incomplete, and says what is missing.

This module imports no third-party package at the top, because any of them may be the one that is missing.
"""

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from importlib.util import find_spec

from governance.home import StartupError

_REMEDY = "Install Skillward again with pip, without --no-deps."
_SEMANTIC_MODULES = ("huggingface_hub", "onnxruntime", "tokenizers")


def check_dependencies(*, with_redis: bool) -> None:
    """Raises StartupError for a missing package. A lazy import would otherwise fail after the process is ready."""
    if missing := _missing_packages():
        raise StartupError(f"Skillward needs packages that are not installed: {', '.join(missing)}. {_REMEDY}")
    if with_redis:
        # Celery would import these on sending its first message, where a failure would look like a Redis outage.
        for name in ("redis", "kombu.transport.redis"):
            import_module(name)


def check_semantic_extra(needed_by: str) -> None:
    if missing := [name for name in _SEMANTIC_MODULES if not find_spec(name)]:
        raise StartupError(
            f"{needed_by} needs packages that are not installed: {', '.join(missing)}. "
            "Install Skillward with its extra: pip install 'skillward[semantic]'"
        )


def _missing_packages() -> list[str]:
    """Returns the names of Skillward's direct and indirect requirements that are not installed."""
    try:
        from packaging.requirements import Requirement
    except ModuleNotFoundError:
        return ["packaging"]

    missing, seen, pending = set(), set(), [("skillward", "")]
    while pending:
        name, extra = wanted = pending.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        try:
            lines = metadata.requires(name) or []
        except metadata.PackageNotFoundError:
            missing.add(name)
            continue
        # Most lines belong to extras that nobody asked for, and parsing them all would slow every start.
        for needed in (Requirement(line) for line in lines if extra or "extra ==" not in line):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                pending += [(needed.name.lower(), each) for each in ("", *needed.extras)]
    return sorted(missing)


@contextlib.contextmanager
def exit_on_missing_module() -> Iterator[None]:
    """Exits with a one-line message instead of a traceback when an error was caused by a missing module."""
    try:
        yield
    except Exception as error:
        if not (name := _first_missing_module(error)):
            raise
        sys.exit(f"Error: Skillward needs the module {name}, which is not installed. {_REMEDY}")


def _first_missing_module(error: BaseException | None) -> str | None:
    """Returns the earliest missing module in the exception chain, since libraries may wrap an import error."""
    if error is None:
        return None
    earlier = _first_missing_module(error.__cause__ or error.__context__)
    return earlier or (error.name if isinstance(error, ModuleNotFoundError) else None)
