"""An embedded server's whole home as one zip file, and back."""

import contextlib
import os
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from governance import environment
from governance.home import Home, StartupError
from governance.startup import open_database
from skills_app.infra.encryption import key_fingerprint

if TYPE_CHECKING:
    from skills_app.installation.actions.restores import Restore


def _embedded_home() -> Home:
    if environment.database_url():
        raise StartupError("This is for the embedded mode, and DATABASE_URL is set. Use pg_dump and pg_restore.")
    return Home()


def write_backup(target: Path) -> None:
    """Needs no up-to-date tables, so a new release can back up before it migrates."""
    home = _embedded_home()
    key = environment.text("SKILLWARD_SECRET_KEY") or home.read_key()
    if not home.database.exists():
        raise StartupError(f"There is no Skillward home at {home.path}. Set SKILLWARD_HOME to your server's.")
    if target.exists():
        raise StartupError(f"{target} exists already. Choose a new name, so that no earlier backup is lost.")
    try:
        with tempfile.TemporaryDirectory(dir=target.absolute().parent, prefix=".backup-") as folder:
            copy, draft = Path(folder, home.database.name), Path(folder, "backup.zip")
            with contextlib.closing(sqlite3.connect(home.database, timeout=20)) as live:
                # One read transaction: it sees one moment, and holds up no writer.
                live.execute("VACUUM INTO ?", (str(copy),))
            _check(copy, key)
            draft.touch(mode=0o600)
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
                copy.chmod(0o600)
                archive.write(copy, home.database.name)
                archive.writestr(home.key.name, key + "\n")
                archive.writestr(home.variables.name, home.variables.read_bytes() if home.variables.exists() else b"")
            _flush(draft)
            draft.rename(target)
    except (OSError, sqlite3.Error) as error:
        raise StartupError(f"{target} cannot be written: {getattr(error, 'strerror', error)}.") from None


def restore_backup(source: Path, *, replace: bool) -> tuple["Restore", Path | None]:
    """Also returns where the data that was replaced has been put."""
    home = _embedded_home()
    if home.database.exists() and not replace:
        raise StartupError(f"{home.path} holds a database. Set SKILLWARD_HOME to a new folder, or add --replace.")
    with _opened(source) as archive:
        home.create()
        home.lock()
        # Everything is checked and made safe beside the home's own files, so a failure changes none of them.
        with tempfile.TemporaryDirectory(dir=home.path, prefix=".restore-") as folder:
            os.environ["SKILLWARD_HOME"] = folder
            staged = Home()
            for path in (staged.database, staged.key, staged.variables):
                Path(archive.extract(path.name, folder)).chmod(0o600)
            _check(staged.database, staged.read_key())
            restore = _make_safe(home.database if home.database.exists() else None, staged.database)
            aside = _set_aside(home)
            for path in (staged.key, staged.variables, staged.database):
                _flush(path)
                path.replace(home.path / path.name)
    return restore, aside


@contextlib.contextmanager
def _opened(source: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, UnicodeError, sqlite3.Error):
        raise StartupError(f"{source} is damaged, or was not made by skillward backup. Nothing was changed.") from None
    except OSError as error:
        raise StartupError(f"{source} cannot be restored: {error.strerror}.") from None


def _check(database: Path, key: str) -> None:
    with contextlib.closing(sqlite3.connect(database)) as copy:
        if (verdict := copy.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        if copy.execute("SELECT key_fingerprint FROM skills_app_installation").fetchone() != (key_fingerprint(key),):
            raise StartupError("The secret key is not the one that this database was made with, or is missing.")


def _make_safe(earlier: Path | None, database: Path) -> "Restore":
    open_database(migrate=True)
    from django.db import connection

    from skills_app.infra.erasure import compact
    from skills_app.installation.actions.restores import record_restore

    with contextlib.closing(connection):
        restore = record_restore(earlier)
    if restore.has_erased:
        compact(database, in_full=True)
    return restore


def _set_aside(home: Home) -> Path | None:
    if not home.database.exists():
        return None
    aside = Path(tempfile.mkdtemp(dir=home.path, prefix=time.strftime("replaced-%Y%m%d-%H%M%S-")))
    for path in (*sorted(home.path.glob(f"{home.database.name}*")), home.key, home.variables):
        with contextlib.suppress(FileNotFoundError):
            path.rename(aside / path.name)
    return aside


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
