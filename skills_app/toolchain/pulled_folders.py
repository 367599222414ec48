"""Writes packages into a person's folder. It changes only files that it wrote and that nobody has edited since."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.packages.contents import SKILL_FILE, Contents, checked_path, is_executable
from skills_app.packages.folders import is_disposable_folder

_STATE_FOLDER = ".skillward"
# These stand in for a file's hash.
_MISSING, _NOT_A_FILE = "missing", "not a file"


class PullSource(NamedTuple):
    url: str
    # A key works on one installation only, so its fingerprint identifies a server whose URL has changed.
    key_fingerprint: str


class PulledPackage(msgspec.Struct):
    server: str
    key_fingerprint: str = ""
    version: str = ""
    # For each path, the SHA-256 of what was written. While a file is being replaced, both the old and the new count.
    files: dict[str, list[str]] = {}


class _PulledState(msgspec.Struct):
    packages: dict[str, PulledPackage] = {}
    # The Idempotency-Key of each download that waits for approval, or was rejected.
    held: dict[str, str] = {}


@contextlib.contextmanager
def open_pulled_folder(folder: Path, source: PullSource) -> Iterator["PulledFolder"]:
    """Waits until no other pull has the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _STATE_FOLDER).mkdir(exist_ok=True)
    lock = os.open(folder / _STATE_FOLDER, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield PulledFolder(folder, source)
    finally:
        os.close(lock)


class PulledFolder:
    def __init__(self, folder: Path, source: PullSource) -> None:
        self._source = source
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

    def adopt(self, *, from_any_server: bool) -> None:
        """Records the current URL and key for each package that came from this server, or has no file left."""
        url, fingerprint = self._source
        for package in self.packages.values():
            if from_any_server or package.server == url or package.key_fingerprint == fingerprint or not package.files:
                package.server, package.key_fingerprint = self._source
        self.save()

    def is_persons_own(self, name: str) -> bool:
        """Returns whether something that was not pulled has the package's place."""
        path = self._path(name, "")
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            return True
        if name not in self.packages:
            return path.exists() and not is_disposable_folder(path)
        # A SKILL.md beside none of the pulled files is another skill, which a person has put there.
        pulled = (self._hash_of(name, each) in hashes for each, hashes in self.packages[name].files.items())
        return self._hash_of(name, SKILL_FILE) != _MISSING and not any(pulled)

    def needs_contents(self, name: str, wanted: Mapping[str, str]) -> bool:
        """Returns whether `update` has a file to write. `wanted` has the SHA-256 of each path."""
        if name not in self.packages:
            return True
        dropped = ((path, hashes) for path, hashes in self.packages[name].files.items() if path not in wanted)
        if any(self._hash_of(name, path) in hashes for path, hashes in dropped):
            return True  # A file may take the place of one that is removed.
        return any(self._may_write(name, path, sha256) for path, sha256 in wanted.items())

    def update(self, name: str, version: str, wanted: Mapping[str, str], contents: Contents) -> list[str]:
        """Makes the package's folder hold `wanted`. Returns the paths that it left, since a person has changed them."""
        package = self.packages.setdefault(name, PulledPackage(*self._source))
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
                if is_disposable_folder(file):
                    shutil.rmtree(file)
                self._replace(file, contents[path], 0o777 if is_executable(path, contents[path]) else 0o666)
        for path, sha256 in wanted.items():
            if self._hash_of(name, path) != sha256:
                kept.append(path)
            elif path in package.files:
                package.files[path] = [sha256]
        package.version = version
        self.save()
        return self._as_on_disk(name, kept)

    def withdraw(self, name: str) -> list[str]:
        """Removes a package, and returns the paths that it left, since a person has changed them."""
        package = self.packages[name]
        kept, package.version = self._remove(name, sorted(package.files, key=SKILL_FILE.__ne__)), ""
        # While the person's own files keep the folder there, it is remembered, so that the package can come back.
        if not os.path.lexists(self._path(name, "")):
            del self.packages[name]
        self.save()
        return self._as_on_disk(name, kept)

    def _as_on_disk(self, name: str, kept: list[str]) -> list[str]:
        """Where a person's file or link has the place of a folder, it is named in place of the paths under it."""
        found = []
        for file in (self._path(name, path) for path in kept):
            blocking = (each for each in reversed(self._parents(file)) if each.is_symlink() or not each.is_dir())
            found.append(next(blocking, file).relative_to(self._folder / name).as_posix())
        return list(dict.fromkeys(found))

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
                return _MISSING if is_disposable_folder(part) else _NOT_A_FILE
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
