"""Reads and writes the folder of a catalog on a person's own disk. The server makes sense of the files."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from skills_app.errors import Code, SkillwardError
from skills_app.limits import folder_too_large
from skills_app.manifests.findings import ManifestError
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.packages.contents import Contents, is_executable
from skills_app.packages.folders import has_skill_file, is_disposable_folder, members_of, read_package_folder
from skills_app.packages.loading import load_package

# Notepad adds .txt to a name. Such a file is sent too, so that it is not left out in silence.
_SUFFIXES = (".yaml", ".yml", ".json", ".yaml.txt")


def _fail(error: OSError) -> NoReturn:
    raise error


def paths_in(folder: Path) -> Iterator[str]:
    """Yields the paths of the folder's packages, and of its YAML and JSON files. Hidden ones are left out."""
    for parent, folders, names in os.walk(folder, onerror=_fail):
        if Path(parent) != folder and has_skill_file(names):
            folders.clear()
            yield Path(parent).relative_to(folder).as_posix()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if link := next(filter(Path.is_symlink, (Path(parent, name) for name in folders)), None):
            cause = msg("{path} is a link to a folder, which is not followed.", path=link)
            raise SkillwardError(Code.BAD_REQUEST, cause, msg("Put a copy of that folder in its place."))
        for name in sorted(names):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(parent, name).relative_to(folder).as_posix()


def _package_files(folder: Path, path: str, is_stored: Callable[[Manifest], bool]) -> dict[str, bytes]:
    """A version that the server has is sent as its manifest alone, so that only new ones count toward the limit."""
    try:
        contents = read_package_folder(folder / path)
        manifest = load_package(contents, folder_name=Path(path).name).manifest
    except ManifestError as error:
        raise ManifestError([each.inside(str(folder / path)) for each in error.findings]) from None
    if is_stored(manifest):
        return {f"{path}/manifest.json": json.dumps(manifest.document).encode()}
    return {f"{path}/{name}": content for name, content in contents.items()}


def read_files(folder: Path, max_bytes: int, is_stored: Callable[[Manifest], bool]) -> dict[str, bytes]:
    files, room = dict[str, bytes](), max_bytes
    for path in paths_in(folder):
        if (folder / path).is_dir():
            added = _package_files(folder, path, is_stored)
        else:
            with (folder / path).open("rb") as stream:
                added = {path: stream.read(room + 1)}
        files |= added
        if (room := room - sum(map(len, added.values()))) < 0:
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


def write_package(folder: Path, path: str, contents: Contents) -> tuple[list[str], list[str]]:
    """Makes a package's folder hold these files alone. Returns the paths that it wrote, and those that it removed."""
    top = file_in(folder, path)
    removed = [each.path for each in (members_of(top) if top.is_dir() else ()) if each.path not in contents]
    for name in removed:
        (top / name).unlink()
        for parent in (top / each for each in Path(name).parents):
            with contextlib.suppress(OSError):  # Only an empty folder goes.
                parent.rmdir()
    for name in contents:
        if is_disposable_folder(file := file_in(folder, f"{path}/{name}")):
            shutil.rmtree(file)
    written = [name for name, content in contents.items() if write_file(file_in(folder, f"{path}/{name}"), content)]
    for name in written:
        if is_executable(name, contents[name]):
            (top / name).chmod(0o755)
    if contents:  # Otherwise git could change line endings, and with them the digest.
        write_file(file_in(folder, f"{Path(path).parent}/.gitattributes"), b"* -text\n")
    return [f"{path}/{name}" for name in written], [f"{path}/{name}" for name in removed]
