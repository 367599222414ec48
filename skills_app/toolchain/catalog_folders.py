"""Reads and writes the folder of a catalog on a person's own disk. The server makes sense of the files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from skills_app.errors import Code, SkillwardError
from skills_app.limits import folder_too_large
from skills_app.messages import msg

# Notepad adds .txt to a name. Such a file is sent too, so that it is not left out in silence.
_SUFFIXES = (".yaml", ".yml", ".json", ".yaml.txt")


def _fail(error: OSError) -> NoReturn:
    raise error


def paths_in(folder: Path) -> Iterator[str]:
    """Yields the paths of the folder's YAML and JSON files, except for hidden ones such as those in .github."""
    for parent, folders, names in os.walk(folder, onerror=_fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if link := next(filter(Path.is_symlink, (Path(parent, name) for name in folders)), None):
            cause = msg("{path} is a link to a folder, which is not followed.", path=link)
            raise SkillwardError(Code.BAD_REQUEST, cause, msg("Put a copy of that folder in its place."))
        for name in sorted(names):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(parent, name).relative_to(folder).as_posix()


def read_files(folder: Path, max_bytes: int) -> dict[str, bytes]:
    files, room = {}, max_bytes
    for path in paths_in(folder):
        with (folder / path).open("rb") as stream:
            files[path] = stream.read(room + 1)
        if (room := room - len(files[path])) < 0:
            raise folder_too_large(max_bytes)
    if not files:
        cause = msg("{path} holds no YAML file.", path=folder)
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Name the folder that `skillward export` wrote."))
    return files


def file_in(folder: Path, path: str) -> Path:
    """Refuses a path that leaves the folder, whether the server gave it or a link leads there."""
    if not (file := folder / path).resolve().is_relative_to(folder.resolve()):
        cause = msg("{path} leads out of the folder.", path=file)
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Remove the link, or export to an empty folder."))
    return file


def write_file(file: Path, content: bytes) -> bool:
    """Returns whether the file changed. An interruption leaves the old file whole, since half of one could be valid."""
    if file.is_file() and file.read_bytes() == content:
        return False
    file.parent.mkdir(parents=True, exist_ok=True)
    (unfinished := file.with_name(f".{file.name}.part")).write_bytes(content)
    unfinished.replace(file)
    return True
