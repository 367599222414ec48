"""Reads the files of a catalog, and makes the checks that need no database."""

import contextlib
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

from django.conf import settings

from skills_app.catalog.sections import ALL_SECTIONS, PROVIDERS, VERSIONS, CatalogSection
from skills_app.catalog.stored import Entry
from skills_app.errors import Code
from skills_app.manifests.checks.content import check_range
from skills_app.manifests.documents import Document, SourceFile, read_document
from skills_app.manifests.findings import Finding, ManifestError
from skills_app.manifests.loading import LoadedManifest, load_document
from skills_app.manifests.manifest import digest_of
from skills_app.messages import listed, msg, nearest
from skills_app.packages.contents import SKILL_FILE, UnreadFile, read_members
from skills_app.packages.loading import load_package
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.violations import find_violations

# The code of a finding that says that the key lacks a right.
FORBIDDEN = "forbidden"
_BY_NAME = {section.name: section for section in ALL_SECTIONS}


class CatalogError(ManifestError):
    """The mistakes in a catalog's files, each with its file and line."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(findings)
        if self.code is Code.MANIFEST_INVALID:
            self.code = Code.FORBIDDEN if findings[0].code == FORBIDDEN else Code.VALIDATION_FAILED
            self.status = self.code.status


@dataclass
class Folder:
    # The entries of each section that has a file, by their names.
    sections: dict[CatalogSection, dict[str, Document]] = field(default_factory=dict)
    # The manifests that the server does not hold as they are, by name and version.
    manifests: dict[str, LoadedManifest] = field(default_factory=dict)
    # All the versions that have a manifest in it.
    versions: set[str] = field(default_factory=set)

    @property
    def skills(self) -> set[str]:
        return {version.partition("@")[0] for version in self.versions}

    def facts_of(self, version: str) -> Entry:
        """Returns the version's entry in versions.yaml, which is empty for most."""
        entry = self.sections.get(VERSIONS, {}).get(version)
        return entry.value if entry else {}


def _list_in(file: SourceFile, key: str, max_bytes: int) -> Document:
    document = read_document(file, replace(settings.LIMITS, manifest_bytes=max_bytes))
    if isinstance(document.value, dict) and list(document.value) == [key]:
        document = document.at(key)
    if not isinstance(document.value, list):
        fix = msg('Begin with "{key}:", and each entry under it with "- ". For none, write "{key}: []".', key=key)
        cause = msg("The file holds no list of {key}.", key=key)
        raise ManifestError([document.finding("not_a_list", (), cause, fix)])
    return document


def read_section(section: CatalogSection, file: SourceFile, max_bytes: int) -> dict[str, Document]:
    document, entries, findings = _list_in(file, section.name, max_bytes), dict[str, Document](), list[Finding]()
    for index in range(len(document.value)):
        entry = document.at(index)
        if isinstance(entry.value, dict):  # A key with nothing after it is the same as no key.
            entry = replace(entry, value={key: value for key, value in entry.value.items() if value is not None})
        if section is PROVIDERS and isinstance(entry.value, dict) and "client_secret" in entry.value:
            fix = msg(
                "Set it in the admin, or name a variable in client_secret_source. If it was committed, replace it."
            )
            findings.append(entry.finding("secret", ("client_secret",), msg("A secret must not be in a file."), fix))
        elif mistakes := find_violations(section.schema, entry.value, entry.value, Secrets()):
            findings += (entry.finding("bad_entry", each.path, str(each), each.suggestion) for each in mistakes)
        elif entries.setdefault(entry.value[section.key], entry) is not entry:
            findings.append(repeated(section, entry, entry.value[section.key]))
    if findings:
        raise CatalogError(findings)
    return entries


def repeated(section: CatalogSection, entry: Document, name: str) -> Finding:
    problem = msg("The name {name} is repeated.", name=name)
    return entry.finding("repeated_entry", (section.key,), problem, msg("Keep one of the two, or rename one."))


def read_folder(files: Mapping[str, bytes], stored_digests: Mapping[str, str], *, is_for_plan: bool) -> Folder:
    """A file at the top with a section's name holds that section. A folder with SKILL.md is a package.

    Every other file is a manifest or a schema.
    """
    reader, packages = _Reader(files, stored_digests, is_for_plan), _paths_by_package(files)
    for top, paths in packages.items():
        with reader.noting_errors(top):
            reader.read_package(top, paths)
    for path in sorted(set(files).difference(*packages.values())):
        with reader.noting_errors(path):
            reader.read(path)
    if findings := [each for path, found in reader.errors.items() if path not in reader.schemas for each in found]:
        raise CatalogError(findings)
    if findings := list(_version_mistakes(reader.folder)):
        raise CatalogError(findings)
    return reader.folder


def _paths_by_package(paths: Collection[str]) -> dict[str, list[str]]:
    """A SKILL.md inside another package is one of that package's files."""
    tops = {top for top, name in map(posixpath.split, paths) if top and name.lower() == SKILL_FILE.lower()}
    found: dict[str, list[str]] = {}
    for path in sorted(paths) if tops else ():
        if top := next((each for each in map(str, reversed(PurePosixPath(path).parents)) if each in tops), None):
            found.setdefault(top, []).append(path)
    return found


class _Reader:
    def __init__(self, files: Mapping[str, bytes], stored_digests: Mapping[str, str], is_for_plan: bool) -> None:
        self._is_for_plan = is_for_plan
        self._files, self._stored = files, {digest: version for version, digest in stored_digests.items()}
        self._stored_skills = {version.partition("@")[0] for version in stored_digests}
        # The first file that holds each section or version, with the version's digest.
        self._first: dict[str, tuple[str, str]] = {}
        self.folder, self.errors, self.schemas = Folder(), dict[str, list[Finding]](), set[str]()

    @contextlib.contextmanager
    def noting_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except ManifestError as error:
            self.errors[path] = error.findings

    def read(self, path: str) -> None:
        file, parts = SourceFile(path, self._files[path]), PurePosixPath(path)
        name, limit = parts.stem.lower() if len(parts.parts) == 1 else "", settings.LIMITS.document_bytes
        if name in _BY_NAME:
            self._refuse_second(Document(path, None), name, path)
            self.folder.sections[_BY_NAME[name]] = read_section(_BY_NAME[name], file, limit)
        elif "schemas" not in parts.parts[:-1] or parts.name.endswith(".skill.yaml"):
            self._read_manifest(read_document(file, settings.LIMITS), path)

    def read_package(self, top: str, paths: list[str]) -> None:
        files = self._files
        members = (
            UnreadFile(each.removeprefix(f"{top}/"), len(files[each]), True, partial(files.__getitem__, each))
            for each in paths
        )
        try:
            loaded = load_package(read_members(members), folder_name=posixpath.basename(top))
        except ManifestError as error:
            raise ManifestError([each.inside(top) for each in error.findings]) from None
        loaded, manifest = replace(loaded, source=replace(loaded.source, file=f"{top}/{SKILL_FILE}")), loaded.manifest
        if manifest.digest not in self._stored:
            self.folder.manifests[str(manifest)] = loaded
        self._refuse_second(loaded.source, str(manifest), manifest.digest)
        self.folder.versions.add(str(manifest))

    def _refuse_second(self, document: Document, name: str, content: str) -> None:
        path, first_content = self._first.setdefault(name, (document.file or "", content))
        if content != first_content:
            cause = msg("{other} also holds {name}, with other content.", other=path, name=name)
            raise ManifestError([document.finding("given_twice", ("version",), cause, msg("Keep one of the two."))])

    def _read_manifest(self, document: Document, path: str) -> None:
        def find_schema(key: str, relative: str | None) -> SourceFile | None:
            if relative is None:
                return None
            found = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative.replace("\\", "/")))
            if found not in self._files:
                raise OSError(0, msg("it is not in the folder"))
            self.schemas.add(found)
            return SourceFile(found, self._files[found])

        # What the server already holds is not checked again. That is slow, and a later release may be stricter.
        may_be_stored = isinstance(document.value, dict) and str(document.value.get("name")) in self._stored_skills
        if (digest := digest_of(document.value) if may_be_stored else "") not in self._stored:
            _refuse_misnamed_section(document, path)
            loaded = load_document(document, find_schema, settings.LIMITS, is_quick=self._is_for_plan)
            if (digest := loaded.manifest.digest) not in self._stored:
                self.folder.manifests[str(loaded.manifest)] = loaded
        version = self._stored.get(digest) or str(loaded.manifest)
        self._refuse_second(document, version, digest)
        self.folder.versions.add(version)


def _refuse_misnamed_section(document: Document, path: str) -> None:
    is_mapping = isinstance(document.value, dict)
    if is_mapping and not {"name", "version", "steps"}.isdisjoint(document.value):
        return
    names = list(_BY_NAME)
    keys: Collection[str] = document.value if is_mapping else ()
    if close := [name for name in names if name in keys] or nearest(PurePosixPath(path).stem, names):
        cause = msg("This file is not a manifest, and no other file of a catalog has this path.")
        fix = msg("Name it {name}.yaml, and keep it at the top of the folder.", name=close[0])
        raise ManifestError([document.finding("unknown_file", (), cause, fix)])


def _needed_with_no_version(loaded: LoadedManifest) -> set[str]:
    dependencies = loaded.manifest.document.get("dependencies", ())
    return {each["name"] for each in dependencies if each.get("version", "*") == "*"}


def _version_mistakes(folder: Folder) -> Iterator[Finding]:
    for version, entry in folder.sections.get(VERSIONS, {}).items():
        if version not in folder.versions:
            cause = msg("No manifest in the folder is {version}.", version=version)
            yield entry.finding("bad_entry", ("version",), cause, msg("Correct it, or remove this entry."))
        loaded = folder.manifests.get(version)
        for name, text in entry.value.get("ranges", {}).items():
            if loaded and name not in _needed_with_no_version(loaded):
                cause = msg("{version} has no step that calls {name} without a version.", version=version, name=name)
                yield entry.finding("bad_entry", ("ranges", name), cause, msg("Correct it, or remove this entry."))
            yield from check_range(entry, ("ranges", name), text)


def refuse_pruning_by_omission(folder: Folder, held: Collection[CatalogSection]) -> None:
    """A file that was not checked out must not delete every rule. `held` are the sections with something to prune."""
    if missing := [f"{section.name}.yaml" for section in held if section not in folder.sections]:
        cause = msg("The folder lacks {files}, so it is not clear what to prune.", files=listed(missing))
        fix = msg('Add the file. To delete everything of its kind, write an empty list, such as "rules: []".')
        raise CatalogError([Document(missing[0], None).finding("missing_file", (), cause, fix)])
