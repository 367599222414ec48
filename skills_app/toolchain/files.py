"""Finds and loads manifests and packages on an author's own disk."""

import codecs
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.findings import Finding, ManifestError, Severity
from skills_app.manifests.loading import LoadedManifest, load_manifest
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.packages.folders import has_skill_file, members_of, read_package_folder
from skills_app.packages.loading import load_archive, load_package

_SUFFIXES = (".yaml", ".yml", ".json")
_SKIPPED = ("schemas", "node_modules")
# ZIP, and then the formats whose authors are told to make a ZIP archive: gzip, bzip2, xz, zstd, 7z, RAR and tar.
_ARCHIVE_START = re.compile(
    rb"PK\x03\x04|\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{256}\0ustar", re.DOTALL
)
_CATALOG_LISTS = (
    "destinations",
    "detectors",
    "grants",
    "overrides",
    "providers",
    "rollouts",
    "rules",
    "toolsets",
    "versions",
)


@dataclass
class LocalManifest:
    path: Path
    loaded: LoadedManifest | None = None
    findings: list[Finding] = field(default_factory=list)
    # The files by the name of their part in an upload: yaml, input_schema or output_schema.
    files: dict[str, SourceFile] = field(default_factory=dict)
    # The schema files that the manifest names, including any that do not exist.
    schema_paths: list[Path] = field(default_factory=list)

    @property
    def manifest(self) -> Manifest | None:
        return self.loaded.manifest if self.loaded else None


def load_paths(paths: Iterable[Path], limits: Limits, version: str | None = None) -> list[LocalManifest]:
    """Loads the given files, and the manifests and packages in the given folders. `version` is for packages.

    A file that a manifest uses as a schema is left out.
    """
    found = dict.fromkeys(_files_in(paths))
    loaded = [_load_package(path, version) if is_package(path) else _load(path, limits) for path in found]
    schemas = {path.resolve() for local in loaded for path in local.schema_paths}
    return [local for local in loaded if local.path.resolve() not in schemas]


def file_stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    """Returns a stamp for each file. The result changes whenever a file is saved, added or removed."""
    stamps: dict[Path, tuple[int, ...]] = {}
    for path in _files_in(paths):
        with contextlib.suppress(OSError):
            for file in [path / member.path for member in members_of(path)] if path.is_dir() else [path]:
                status = file.stat()
                stamps[file] = status.st_ino, status.st_ctime_ns, status.st_size
    return stamps


def is_package(found: Path) -> bool:
    """Takes the path of a `LocalManifest`, which is a folder only if that holds SKILL.md."""
    if found.is_dir() or found.suffix.lower() == ".zip":
        return True
    with contextlib.suppress(OSError):
        if found.is_file():  # A pipe can be read only once.
            with found.open("rb") as stream:
                return bool(_ARCHIVE_START.match(stream.read(512)))
    return False


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path.parent if has_skill_file([path.name]) and path.is_file() else path
            continue
        found: list[Path] = []
        for folder, folders, names in os.walk(path):
            if has_skill_file(names):
                folders.clear()
                yield Path(folder)
                continue
            folders[:] = sorted(name for name in folders if name not in _SKIPPED and not name.startswith("."))
            found += (Path(folder, name) for name in names if not name.startswith("."))
        yield from sorted(
            file for file in found if file.suffix.lower() in _SUFFIXES and file.is_file() and not _is_catalog_list(file)
        )


def _is_catalog_list(file: Path) -> bool:
    """An exported catalog has files such as rules.yaml, which begins with "rules:", beside its manifests."""
    if file.stem not in _CATALOG_LISTS:
        return False
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return f"\n{file.stem}:".encode() in b"\n" + stream.read(4096).removeprefix(codecs.BOM_UTF8)
    return False


def _load(path: Path, limits: Limits) -> LocalManifest:
    local = LocalManifest(path)

    def read(part: str, file: Path) -> SourceFile:
        with file.open("rb") as stream:
            local.files[part] = SourceFile(str(file), stream.read(limits.manifest_bytes + 1))
        return local.files[part]

    def find_schema(key: str, relative: str | None) -> SourceFile | None:
        if relative is None:
            return None
        local.schema_paths.append(path.parent / relative.replace("\\", "/"))
        return read(key, local.schema_paths[-1])

    try:
        local.loaded = load_manifest(read("yaml", path), find_schema, limits)
        local.findings = local.loaded.findings
    except ManifestError as error:
        local.findings = error.findings
    except OSError as error:
        local.findings = [_unreadable(path, error)]
    return local


def _unreadable(path: Path, error: OSError) -> Finding:
    cause = msg("The file cannot be read: {cause}.", cause=error.strerror)
    return Finding(Severity.ERROR, "missing_file", "", cause, msg("Check its path."), str(error.filename or path))


def _load_package(path: Path, version: str | None) -> LocalManifest:
    local = LocalManifest(path)
    try:
        if path.is_dir():
            local.loaded = load_package(read_package_folder(path), version, folder_name=path.name)
        else:
            with path.open("rb") as stream:
                local.loaded = load_archive(stream, version)
        findings = local.loaded.findings
    except ManifestError as error:
        findings = error.findings
    except OSError as error:
        return LocalManifest(path, findings=[_unreadable(path, error)])
    local.findings = [each.inside(str(path)) for each in findings]
    return local
