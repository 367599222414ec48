"""SKILLWARD_HOME: the private folder that holds an embedded server's database, secret key and skills' variables."""

import fcntl
import os
import secrets
from pathlib import Path

_VARIABLES_NOTE = "# Skills' variables, one NAME=VALUE a line. This file is read again when it changes.\n"


class StartupError(Exception):
    """An error that stops a process or a command. Its message gives the cause and the fix."""


class Home:
    def __init__(self, path: str = "") -> None:
        self.path = Path(path or os.environ.get("SKILLWARD_HOME") or ".skillward").expanduser().absolute()
        self.database = self.path / "db.sqlite3"
        self.key = self.path / "secret_key"
        # This file exists only while the secret key is being rotated.
        self.next_key = self.path / "secret_key.next"
        self.variables = self.path / "env"
        self.archive = self.path / "archive"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.variables.exists():
                write_private(self.variables, _VARIABLES_NOTE)
            # By default the home is created in the current folder, which is often a Git repository.
            if not (ignore := self.path / ".gitignore").exists():
                write_private(ignore, "*\n")
        except OSError as error:
            raise self._unusable(error) from None

    def create_database(self, *, with_key: bool) -> None:
        """Creates the database file if it is missing. The key is written first, so no database lacks its key."""
        if not self.database.exists():
            if with_key and not self.key.exists():
                write_private(self.key, secrets.token_urlsafe(48) + "\n")
            # SQLite gives its journal files the same permissions as the database file.
            self.database.touch(mode=0o600)

    def read_key(self) -> str:
        try:
            return self.key.read_text().strip()
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise self._unusable(error) from None

    def lock(self) -> None:
        """Locks the home until this process ends. Raises StartupError if another process holds the lock."""
        try:
            fcntl.flock(os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(f"Another server is using {self.path}. Stop it, or set SKILLWARD_HOME.") from None
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> StartupError:
        return StartupError(f"{self.path} cannot be used: {error.strerror}. Set SKILLWARD_HOME to a folder of yours.")


def write_private(path: Path, text: str) -> None:
    """Writes a file atomically, so that a crash leaves no partial file. Only its owner can read the file."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    with open(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
