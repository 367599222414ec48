"""Finds and loads manifests on an author's own disk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from skills_app.contracts.documents import SourceFile
from skills_app.contracts.findings import Finding, ManifestError, Severity
from skills_app.contracts.limits import Limits
from skills_app.contracts.loading import load_manifest
from skills_app.contracts.manifest import Manifest
from skills_app.messages import msg

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass
class LocalManifest:
    path: Path
    manifest: Manifest | None = None
    findings: list[Finding] = field(default_factory=list)
    # By the name of their part in an upload: yaml, input_schema, output_schema.
    files: dict[str, SourceFile] = field(default_factory=dict)


def load_paths(paths: Iterable[Path], limits: Limits) -> list[LocalManifest]:
    """Loads each file, and each folder's manifests. Files that those use as schemas are not manifests themselves."""
    loaded = [_load(path, limits) for path in dict.fromkeys(_files_in(paths))]
    schemas = {Path(file.name).resolve() for local in loaded for part, file in local.files.items() if part != "yaml"}
    return [local for local in loaded if local.path.resolve() not in schemas]


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for found in sorted(path.rglob("*")):
            steps = found.relative_to(path).parts
            skipped = "schemas" in steps or any(step.startswith(".") for step in steps)
            if found.suffix.lower() in _SUFFIXES and found.is_file() and not skipped:
                yield found


def _load(path: Path, limits: Limits) -> LocalManifest:
    local = LocalManifest(path)

    def read(part: str, file: Path) -> SourceFile:
        with file.open("rb") as stream:
            local.files[part] = SourceFile(str(file), stream.read(limits.manifest_bytes + 1))
        return local.files[part]

    def find_schema(key: str, relative: str | None) -> SourceFile | None:
        return None if relative is None else read(key, path.parent / relative.replace("\\", "/"))

    try:
        loaded = load_manifest(read("yaml", path), find_schema, limits)
        local.manifest, local.findings = loaded.manifest, loaded.findings
    except ManifestError as error:
        local.findings = error.findings
    except OSError as error:
        cause = msg("The file cannot be read: {cause}.", cause=error.strerror)
        local.findings = [Finding(Severity.ERROR, "missing_file", "", cause, msg("Check its path."), str(path))]
    return local
