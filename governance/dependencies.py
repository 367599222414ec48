"""Stops a process whose installation is incomplete, and says what is missing.

It imports only the standard library at first, because any other package may be the missing one.
"""

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module, metadata

from governance.home import StartupError

_REMEDY = "Install Skillward again with pip, without --no-deps."


def check_dependencies(*, with_redis: bool) -> None:
    """Some packages are imported only when first used, which would be after the process has said that it is ready."""
    if missing := _missing_packages():
        raise StartupError(f"Skillward needs packages that are not installed: {', '.join(missing)}. {_REMEDY}")
    if with_redis:
        # Celery would import these with its first message, where a failure looks like an outage of Redis.
        for name in ("redis", "kombu.transport.redis"):
            import_module(name)


def _missing_packages() -> list[str]:
    """Follows the requirements that Skillward declares, and theirs in turn."""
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
def naming_missing_modules() -> Iterator[None]:
    """Ends the process with one line, in place of a traceback."""
    try:
        yield
    except Exception as error:
        if not (name := _first_missing_module(error)):
            raise
        sys.exit(f"Error: Skillward needs the module {name}, which is not installed. {_REMEDY}")


def _first_missing_module(error: BaseException | None) -> str | None:
    """A library may try another module when one is missing, and then raise an error of its own."""
    if error is None:
        return None
    earlier = _first_missing_module(error.__cause__ or error.__context__)
    return earlier or (error.name if isinstance(error, ModuleNotFoundError) else None)
