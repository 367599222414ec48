"""Backs up an embedded server's database, secret key, variables and archive to one zip file, and restores it."""

import contextlib
import hashlib
import os
import shutil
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
from skills_app.infra.sqlite import durable_connection

if TYPE_CHECKING:
    from skills_app.installation.actions.restores import Restore

_CUT_SHORT, _ALTERED = "Cut short", "Altered"


def _embedded_home() -> Home:
    if environment.database_url():
        raise StartupError("This is for the embedded mode, and DATABASE_URL is set. Use pg_dump.")
    environment.check_sqlite()
    return Home()


def write_backup(target: Path) -> list[str]:
    """Writes the zip file, and returns what is wrong with its archive files. It works before migrating, too."""
    home = _embedded_home()
    key = environment.text("SKILLWARD_SECRET_KEY") or home.read_key()
    if not home.database.exists():
        raise StartupError(f"There is no Skillward home at {home.path}. Set SKILLWARD_HOME to your server's.")
    if target.exists():
        raise StartupError(f"{target} exists already. Choose a new name, so that no earlier backup is lost.")
    try:
        with tempfile.TemporaryDirectory(dir=target.absolute().parent, prefix=".backup-") as folder:
            copy, draft = Path(folder, home.database.name), Path(folder, "backup.zip")
            with durable_connection(home.database, timeout=20) as live:
                # VACUUM INTO copies in one read transaction, so the copy is consistent and no writer is blocked.
                live.execute("VACUUM INTO ?", (str(copy),))
            _check_database(copy, key)
            draft.touch(mode=0o600)
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
                copy.chmod(0o600)
                archive.write(copy, home.database.name)
                archive.writestr(home.key.name, key + "\n")
                archive.writestr(home.variables.name, home.variables.read_bytes() if home.variables.exists() else b"")
                # These are the files that the copy names. None ever changes, so they match it.
                faults = []
                for name, size in _archive_file_sizes(copy).items():
                    path = environment.archive_path(home) / name
                    if fault := _fault_of(path, size):
                        faults.append(fault)
                    # A damaged file is kept too, since some of its calls may be recovered by hand.
                    if not fault or fault.startswith((_CUT_SHORT, _ALTERED)):
                        archive.write(path, f"{home.archive.name}/{name}", zipfile.ZIP_STORED)
            _fsync(draft)
            draft.rename(target)
    except (OSError, sqlite3.Error) as error:
        raise StartupError(f"{target} cannot be written: {getattr(error, 'strerror', error)}.") from None
    return faults


def _archive_file_sizes(database: Path) -> dict[str, int]:
    with contextlib.closing(sqlite3.connect(database)) as copy:
        if not copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'skills_app_archivefile'").fetchone():
            return {}
        rows = copy.execute("SELECT name, size FROM skills_app_archivefile ORDER BY first_position")
        return {Path(name).name: size for name, size in rows}


def _fault_of(path: Path, size: int) -> str | None:
    """Compares an archive file with the hash in its name. The keyed hash would need a migrated database."""
    try:
        with path.open("rb") as file:
            digest, found = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
    except FileNotFoundError:
        return f"Missing: the archive file {path}."
    except OSError as error:
        return f"Unreadable: the archive file {path} ({error.strerror})."
    if found == size and path.name.endswith(f"-{digest[:12]}.jsonl.gz"):
        return None
    return f"{_CUT_SHORT if found < size else _ALTERED}: the archive file {path}."


def install_archive_files(staged: Home, home: Home) -> list[str]:
    """Adds a backup's archive files to the archive's folder, and returns what is then wrong with any of them.

    Files that are there stay, since other data names them. Only a whole copy replaces one.
    """
    folder, faults = environment.archive_path(home), []
    for name, size in _archive_file_sizes(staged.database).items():
        source, target = staged.archive / name, folder / name
        is_whole = not _fault_of(source, size)
        if is_whole or (source.exists() and not target.exists()):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            source.chmod(0o600)
            draft = Path(shutil.move(source, folder / f".restore-{name}"))
            _fsync(draft)
            draft.replace(target)
        if not is_whole and (fault := _fault_of(target, size)):
            faults.append(fault)
    return faults


def restore_backup(source: Path, *, replace: bool) -> tuple["Restore", Path | None, list[str]]:
    """Returns a summary, the folder that any replaced data was moved to, and what is wrong with archive files."""
    home = _embedded_home()
    if home.database.exists() and not replace:
        raise StartupError(f"{home.path} holds a database. Set SKILLWARD_HOME to a new folder, or add --replace.")
    with open_archive(source) as archive:
        home.create()
        home.lock()
        # The backup is checked and prepared in a temporary folder, so that a failure leaves the current data as it is.
        with tempfile.TemporaryDirectory(dir=home.path, prefix=".restore-") as folder:
            os.environ["SKILLWARD_HOME"] = folder
            unpack(archive, staged := Home())
            restore = _migrate_and_record(home.database if home.database.exists() else None, staged.database)
            faults = install_archive_files(staged, home)
            old_data = _move_old_data(home)
            for path in (staged.key, staged.variables, staged.database):
                _fsync(path)
                path.replace(home.path / path.name)
    return restore, old_data, faults


@contextlib.contextmanager
def open_archive(source: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, UnicodeError, sqlite3.Error):
        raise StartupError(f"{source} is damaged, or was not made by skillward backup. Nothing was changed.") from None
    except OSError as error:
        raise StartupError(f"{source} cannot be restored: {error.strerror}.") from None


def unpack(archive: zipfile.ZipFile, staged: Home) -> None:
    """Extracts a backup into an empty folder, and checks it."""
    for path in (staged.database, staged.key, staged.variables):
        Path(archive.extract(path.name, staged.path)).chmod(0o600)
    _check_database(staged.database, staged.read_key())
    for name in _archive_file_sizes(staged.database):
        # A missing or damaged archive file must not cost the database. `install_archive_files` names it.
        with contextlib.suppress(KeyError, zipfile.BadZipFile, zlib.error, EOFError):
            archive.extract(f"{staged.archive.name}/{name}", staged.path)


def _check_database(database: Path, key: str) -> None:
    with contextlib.closing(sqlite3.connect(database)) as copy:
        if (result := copy.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(result)
        if copy.execute("SELECT key_fingerprint FROM skills_app_installation").fetchone() != (key_fingerprint(key),):
            raise StartupError("The secret key is not the one that this database was made with, or is missing.")


def _migrate_and_record(replaced_database: Path | None, database: Path) -> "Restore":
    open_database(migrate=True)
    from django.db import connection

    from skills_app.infra.erasure import compact
    from skills_app.installation.actions.restores import record_restore

    with contextlib.closing(connection):
        restore = record_restore(replaced_database)
    if restore.has_erased:
        compact(database, in_full=True)
    return restore


def _move_old_data(home: Home) -> Path | None:
    if not home.database.exists():
        return None
    old_data = Path(tempfile.mkdtemp(dir=home.path, prefix=time.strftime("replaced-%Y%m%d-%H%M%S-")))
    for path in (*sorted(home.path.glob(f"{home.database.name}*")), home.key, home.variables):
        with contextlib.suppress(FileNotFoundError):
            path.rename(old_data / path.name)
    return old_data


def _fsync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
