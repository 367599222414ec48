"""Writes packages into a person's folder. It changes only files that it wrote and that nobody has edited since."""

import contextlib
import fcntl
import hashlib
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.packages.contents import SKILL_FILE, Contents, checked_path, is_executable

_STATE_FOLDER = ".skillward"
# These stand in for a file's hash.
_MISSING, _NOT_A_FILE = "missing", "not a file"


class PulledPackage(msgspec.Struct):
    server: str
    version: str = ""
    # For each path, the SHA-256 of what was written. While a file is being replaced, both the old and the new count.
    files: dict[str, list[str]] = {}


class _PulledState(msgspec.Struct):
    packages: dict[str, PulledPackage] = {}
    # The Idempotency-Key of each download that waits for approval.
    held: dict[str, str] = {}


@contextlib.contextmanager
def open_pulled_folder(folder: Path) -> Iterator["PulledFolder"]:
    """Waits until no other pull has the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _STATE_FOLDER).mkdir(exist_ok=True)
    lock = os.open(folder / _STATE_FOLDER, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield PulledFolder(folder)
    finally:
        os.close(lock)


class PulledFolder:
    def __init__(self, folder: Path) -> None:
        self._folder, self._state_file = folder, folder / _STATE_FOLDER / "pulled.json"
        self._saved = self._state_file.read_bytes() if self._state_file.exists() else b"{}"
        try:
            self._state = msgspec.json.decode(self._saved, type=_PulledState)
        except msgspec.DecodeError:
            cause = msg("{path} is damaged, so it is not known which files were pulled.", path=self._state_file)
            fix = msg("Delete it and the folders of the pulled packages, then pull again.")
            raise SkillwardError(Code.BAD_REQUEST, cause, fix) from None
        self.packages, self.held = self._state.packages, self._state.held

    def save(self) -> None:
        if (content := msgspec.json.encode(self._state)) != self._saved:
            self._replace(self._state_file, content, 0o666)
            self._saved = content

    def is_persons_own(self, name: str) -> bool:
        """Returns whether something that was not pulled has the package's place."""
        path = self._path(name, "")
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            return True
        return name not in self.packages and path.exists() and any(path.iterdir())

    def needs_contents(self, name: str, wanted: Mapping[str, str]) -> bool:
        """Returns whether `update` has a file to write. `wanted` has the SHA-256 of each path."""
        if name not in self.packages:
            return True
        dropped = ((path, hashes) for path, hashes in self.packages[name].files.items() if path not in wanted)
        if any(self._hash_of(name, path) in hashes for path, hashes in dropped):
            return True  # A file may take the place of one that is removed.
        return any(self._may_write(name, path, sha256) for path, sha256 in wanted.items())

    def update(self, name: str, server: str, version: str, wanted: Mapping[str, str], contents: Contents) -> list[str]:
        """Makes the package's folder hold `wanted`. Returns the paths that it left, since a person has changed them."""
        package = self.packages.setdefault(name, PulledPackage(server))
        kept = self._remove(name, [path for path in package.files if path not in wanted])
        # SKILL.md comes last, so that an agent finds no new package before its files.
        in_order = sorted(contents, key=SKILL_FILE.__eq__)
        to_write = [path for path in in_order if self._may_write(name, path, wanted[path])]
        for path in to_write:
            package.files.setdefault(path, []).append(wanted[path])
        self.save()  # After an interruption, the next pull then knows both the old and the new files as its own.
        for path in to_write:
            if self._may_write(name, path, wanted[path]):
                (file := self._path(name, path)).parent.mkdir(parents=True, exist_ok=True)
                self._replace(file, contents[path], 0o777 if is_executable(path, contents[path]) else 0o666)
        for path, sha256 in wanted.items():
            if self._hash_of(name, path) != sha256:
                kept.append(path)
            elif path in package.files:
                package.files[path] = [sha256]
        package.server, package.version = server, version
        self.save()
        return kept

    def withdraw(self, name: str) -> list[str]:
        """Removes a package, and returns the paths that it left, since a person has changed them."""
        package = self.packages[name]
        kept, package.version = self._remove(name, sorted(package.files, key=SKILL_FILE.__ne__)), ""
        # While the person's own files keep the folder there, it is remembered, so that the package can come back.
        if not os.path.lexists(self._path(name, "")):
            del self.packages[name]
        self.save()
        return kept

    def _path(self, name: str, path: str) -> Path:
        """Checks both, since they come from a server or from a file that others may have written."""
        if not re.fullmatch("[a-z0-9-]+", name):
            cause = msg("{name!r} cannot be a package's name.", name=name)
            raise SkillwardError(Code.BAD_REQUEST, cause, msg("Pull into an empty folder."))
        return self._folder / name / (path and checked_path(path))

    def _parents(self, file: Path) -> list[Path]:
        """Returns the folders from the file's own up to its package's."""
        return list(file.parents[: len(file.parts) - len(self._folder.parts) - 1])

    def _hash_of(self, name: str, path: str) -> str:
        file = self._path(name, path)
        for part in [*reversed(self._parents(file)), file]:
            try:
                mode = part.lstat().st_mode
            except FileNotFoundError:
                return _MISSING
            if not (stat.S_ISREG(mode) if part is file else stat.S_ISDIR(mode)):
                return _NOT_A_FILE
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def _may_write(self, name: str, path: str, sha256: str) -> bool:
        found = self._hash_of(name, path)
        return found != sha256 and found in (_MISSING, *self.packages[name].files.get(path, ()))

    def _remove(self, name: str, paths: list[str]) -> list[str]:
        written, kept = self.packages[name].files, []
        for path in paths:
            if (found := self._hash_of(name, path)) not in (_MISSING, *written[path]):
                kept.append(path)
                continue
            file = self._path(name, path)
            if found != _MISSING:
                file.unlink()
            for parent in self._parents(file):
                with contextlib.suppress(OSError):  # Only an empty folder goes.
                    parent.rmdir()
            del written[path]
        return kept

    def _replace(self, file: Path, content: bytes, mode: int) -> None:
        (unfinished := self._state_file.with_name("unfinished")).unlink(missing_ok=True)
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(content)
        unfinished.replace(file)
