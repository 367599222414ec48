"""Reads a package from a folder on an author's own disk."""

import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from skills_app.limits import MAX_PACKAGE_BYTES
from skills_app.packages.contents import SKILL_FILE, Contents, UnreadFile, is_disposable, is_ignored, read_members


def has_skill_file(names: Iterable[str]) -> bool:
    return any(name.lower() == SKILL_FILE.lower() for name in names)


def is_disposable_folder(path: Path) -> bool:
    """Returns whether it is a folder with nothing of a person's in it, but at most such files as .DS_Store."""
    if path.is_symlink() or not path.is_dir():
        return False
    return all(is_disposable(each.name) or is_disposable_folder(each) for each in path.iterdir())


def read_package_folder(folder: Path) -> Contents:
    return read_members(members_of(folder))


def members_of(folder: Path, prefix: str = "") -> Iterator[UnreadFile]:
    """Yields what the folder holds. A link to a folder is yielded, and not followed."""
    for path in sorted(folder.iterdir()):
        if is_ignored(path.name):
            continue
        if stat.S_ISDIR((status := path.lstat()).st_mode):
            yield from members_of(path, f"{prefix}{path.name}/")
        else:
            yield UnreadFile(prefix + path.name, status.st_size, stat.S_ISREG(status.st_mode), partial(_read, path))


def _read(path: Path) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as stream:
        return stream.read(MAX_PACKAGE_BYTES + 1)
