"""Restores a backup of the embedded mode into an empty PostgreSQL database, in one transaction."""

import contextlib
import multiprocessing
import os
import shlex
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from django.db import transaction
from dotenv import dotenv_values

from governance import environment
from governance.backups import install_archive_files, open_archive, unpack
from governance.home import Home, StartupError
from governance.startup import check_migrations, connected, open_database

if TYPE_CHECKING:
    from skills_app.installation.actions.moves import ChainState
    from skills_app.installation.actions.restores import Restore


@dataclass(frozen=True)
class CompletedMove:
    rows: int
    chain: "ChainState"
    restore: "Restore"
    # The file that holds the backup's variables, if it had any.
    variables: Path | None
    # The folder in which the embedded database now is, if it was in this home and has been put aside.
    old_data: Path | None
    archive_faults: list[str]


def move_to_postgresql(source: Path, *, resume: bool) -> CompletedMove:
    environment.check_sqlite()
    home = Home()
    with contextlib.ExitStack() as stack:
        with open_archive(source) as archive:
            home.create()
            # This fails if the embedded server still runs in this home.
            home.lock()
            staged = Home(stack.enter_context(tempfile.TemporaryDirectory(dir=home.path, prefix=".restore-")))
            unpack(archive, staged)
        _check_key(source, staged)
        _check_variables(staged, home)
        # The database's own key is not checked, because `skillward migrate` may have run with a new one.
        with connected():
            return _move(staged, home, resume)


def _check_key(source: Path, staged: Home) -> None:
    if environment.text("SKILLWARD_SECRET_KEY") != staged.read_key():
        raise StartupError(
            "SKILLWARD_SECRET_KEY must be the backup's secret key, for this command and then for every process. "
            f"Nothing was restored. Print that key with: unzip -p {shlex.quote(str(source))} {staged.key.name}"
        )


def _variables_in(home: Home) -> dict[str, str | None]:
    try:
        return dotenv_values(home.variables, encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeDecodeError):
        raise StartupError("The env file, in the backup or in SKILLWARD_HOME, is not readable UTF-8.") from None


def _check_variables(staged: Home, home: Home) -> None:
    restored = _variables_in(staged)
    lost = [name for name, value in _variables_in(home).items() if restored.get(name) != value]
    if restored and lost:
        raise StartupError(
            f"The backup's env file would replace {home.variables}, and lose its value of {', '.join(lost)}. "
            "Move that file away, restore, and then add its lines to the new one."
        )


def _move(staged: Home, home: Home, resume: bool) -> CompletedMove:
    from skills_app.installation.actions.moves import MoveError, check_unused, copy_database
    from skills_app.installation.actions.restores import record_restore

    try:
        check_unused()
        # Migrations work on Django's default database, so the backup needs a process in which it is that one.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_process:
            chain = other_process.submit(_migrate_backup, staged.path).result()
        check_migrations(migrate=True)
        try:
            faults = install_archive_files(staged, home)
        except OSError as error:
            raise MoveError(f"{environment.archive_path(home)} cannot take the archive: {error.strerror}.") from None
        with transaction.atomic():
            rows = copy_database(staged.database, chain)
            restore = record_restore(None, resume=resume)
            variables = staged.variables.replace(home.variables) if _variables_in(staged) else None
    except MoveError as error:
        raise StartupError(f"{error} Nothing was restored.") from None
    is_old_home = home.database.exists() and home.read_key() in ("", staged.read_key())
    old_data = _put_aside(home) if resume and is_old_home else None
    return CompletedMove(rows, chain, restore, variables, old_data, faults)


def _put_aside(home: Home) -> Path:
    """Moves the embedded database to a folder. A server on it would send the writes that PostgreSQL now has too."""
    folder = Path(tempfile.mkdtemp(dir=home.path, prefix=time.strftime("moved-%Y%m%d-%H%M%S-")))
    for path in (*home.path.glob(f"{home.database.name}*"), *home.path.glob(home.key.name)):
        path.rename(folder / path.name)
    return folder


def _migrate_backup(folder: Path) -> "ChainState":
    for name in ("DATABASE_URL", "REDIS_URL", "SKILLWARD_ARCHIVE_PATH"):
        os.environ.pop(name, None)
        os.environ.pop(f"{name}_FILE", None)
    os.environ["SKILLWARD_HOME"] = str(folder)
    open_database(migrate=True)
    from skills_app.installation.actions.moves import chain_state

    return chain_state()
