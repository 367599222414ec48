"""Makes a package's manifest. It lists the SHA-256 of each file, so the version's digest covers every byte."""

import hashlib
import re
from dataclasses import replace
from typing import IO, Any

import semantic_version

from skills_app.formats.jsontext import Path
from skills_app.manifests.checks.structure import check_structure
from skills_app.manifests.documents import Document
from skills_app.manifests.findings import ManifestError
from skills_app.manifests.loading import LoadedManifest
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.requirements import USER_CONSENT
from skills_app.messages import msg
from skills_app.packages.archives import read_archive, read_comment
from skills_app.packages.checks import check_files
from skills_app.packages.contents import SKILL_FILE, Contents, is_executable
from skills_app.packages.frontmatter import Frontmatter, read_frontmatter, unportable_parts

# A read names all of its files, even if it is of the whole package, so that no read escapes a rule about a path.
_INPUT_SCHEMA = {
    "type": "object",
    "required": ["paths"],
    "properties": {
        "paths": {"type": "array", "minItems": 1, "items": {"type": "string"}, "description": "The files to read."}
    },
}
_SHORT_VERSION = re.compile(r"v?([0-9]+)(\.[0-9]+)?(\.[0-9]+.*)?")


def archive_comment(manifest: Manifest) -> str:
    return f"{manifest.version} {manifest.digest}"


def load_archive(stream: IO[bytes], version: str | None) -> LoadedManifest:
    """A downloaded archive keeps its version, which may not be in SKILL.md, for as long as its files are the same."""
    contents, comment = read_archive(stream), read_comment(stream)
    if version is None and (match := re.fullmatch(r"(\S+) [0-9a-f]{64}", comment)):
        loaded = load_package(contents, match[1])
        if archive_comment(loaded.manifest) == comment:
            return loaded
    return load_package(contents, version)


def overridden_version(loaded: LoadedManifest) -> str | None:
    """Returns metadata.version, if there is one and the package has been given another."""
    written = read_frontmatter(loaded.contents[SKILL_FILE]).metadata.get("version")
    return str(written) if written and _in_three_parts(written) != loaded.manifest.version else None


def load_package(contents: Contents, version: str | None = None, *, folder_name: str = "") -> LoadedManifest:
    """Raises ManifestError if the package cannot be registered. An exported folder is named for its version."""
    if version is None and semantic_version.validate(folder_name):
        version = folder_name
    frontmatter = read_frontmatter(contents[SKILL_FILE])
    written = frontmatter.document.value
    files = [
        {"path": path, "sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
        | ({"executable": True} if is_executable(path, content) else {})
        for path, content in contents.items()
    ]
    document = {
        "name": written["name"],
        **_checked_labels(frontmatter, version),
        "contract": {"input_schema": _INPUT_SCHEMA},
        "execution": {"method": "package", "side_effects": ["none"]},
        "package": {"frontmatter": written, "files": files},
    }
    findings = [*unportable_parts(frontmatter), *check_files(contents)]
    return LoadedManifest(Manifest(document), findings, frontmatter.document, contents)


def _checked_labels(frontmatter: Frontmatter, version: str | None) -> dict[str, Any]:
    """Returns the keys that any manifest has, once they have passed the same checks."""
    source, metadata = frontmatter.document, frontmatter.metadata
    if version is None and not metadata.get("version"):
        cause = msg("The package has no version.")
        fix = msg("Write metadata.version in SKILL.md, or give one: in the form's Version field, or with --version.")
        raise ManifestError([source.finding("missing_key", ("metadata", "version"), cause, fix)])
    labels = {"version": _in_three_parts(metadata["version"]) if version is None else version}
    labels |= {"title": metadata["title"]} if metadata.get("title") else {}
    labels["description"] = source.value["description"].strip()
    labels |= {"tags": tags} if (tags := _items(metadata.get("tags"))) else {}
    labels["security_requirements"] = [{USER_CONSENT: scope} for scope in _items(metadata.get(USER_CONSENT))]
    lines: dict[Path, int] = {path[1:]: line for path, line in source.lines.items() if path[:1] == ("metadata",)}
    if errors := check_structure(Document(SKILL_FILE, {"name": "package", **labels}, lines)):
        is_given = version is not None
        raise ManifestError(
            [replace(e, file=None, line=None) if is_given and e.path == "/version" else e for e in errors]
        )
    return labels


def _in_three_parts(written: Any) -> Any:
    """The specification's own example is "1.0"."""
    match = _SHORT_VERSION.fullmatch(written) if isinstance(written, str) else None
    return match[1] + (match[2] or ".0") + (match[3] or ".0") if match else written


def _items(written: Any) -> Any:
    """Reads a list, or text with commas. Anything else is left for the checks to refuse."""
    items = re.split("[,，、]", written) if isinstance(written, str) else written or []
    if isinstance(items, list) and all(isinstance(each, str) for each in items):
        return list(dict.fromkeys(filter(None, map(str.strip, items))))
    return [items]
