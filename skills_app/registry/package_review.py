"""What a reviewer is shown of a package: its files, what they name, and the lines that differ from another version."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from cachetools import LRUCache, cached

from skills_app.infra.rows import in_batches
from skills_app.manifests.checks.injection_hints import with_hidden_shown
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.manifest import Manifest, PackageFile
from skills_app.messages import msg
from skills_app.models import Review, Skill, Version
from skills_app.packages.contents import SKILL_FILE
from skills_app.packages.diff import TextLine, changed_paths, changes_outside_lines, diff_lines, diff_packages, lines_of
from skills_app.packages.outlines import PackageOutline, allowed_tools, outline_of
from skills_app.packages.texts import text_of
from skills_app.registry.package_files import files_digest, read_contents
from skills_app.schemas.differences import Difference

_MAX_LINE_LENGTH = 1000
# A summary has at most this many lines of one file, and of all its files. A file's own page has the rest.
_MAX_LINES_OF_A_FILE, _MAX_LINES = 500, 2000


@dataclass(frozen=True)
class ReviewedFile:
    file: PackageFile
    is_script: bool
    is_binary: bool


@dataclass(frozen=True)
class PackageSummary:
    files: list[ReviewedFile]
    allowed_tools: list[str]
    # The first file that names each.
    hosts: dict[str, str]
    tools: dict[str, str]

    @property
    def scripts(self) -> list[str]:
        return [each.file.path for each in self.files if each.is_script]


@dataclass(frozen=True)
class FileChange:
    path: str
    # added, changed or removed.
    change: str
    is_binary: bool
    lines: list[TextLine]
    is_cut: bool
    # What differs besides the lines, such as their endings.
    notes: list[str] = field(default_factory=list)


@cached(LRUCache(16), key=lambda manifest: manifest.digest, lock=threading.Lock())
def _stored_outline(manifest: Manifest) -> PackageOutline:
    return outline_of(read_contents(manifest))


def _outline(manifest: Manifest) -> PackageOutline:
    """Adds the skills of this catalog to the tools that the package names."""
    outline = _stored_outline(manifest)
    words = sorted(outline.identifiers.keys() - {manifest.name})
    names = (
        name
        for batch in in_batches(words)
        for name in Skill.objects.filter(name__in=batch).values_list("name", flat=True)
    )
    return replace(outline, tools=outline.tools | {name: outline.identifiers[name] for name in names})


def package_summary(manifest: Manifest) -> PackageSummary:
    outline = _outline(manifest)
    files = [
        ReviewedFile(file, path in outline.scripts, path in outline.binaries) for path, file in manifest.files.items()
    ]
    return PackageSummary(files, allowed_tools(manifest), outline.hosts, outline.tools)


def package_changes(old: Manifest, new: Manifest) -> list[Difference]:
    return list(diff_packages(old, new, _outline(old), _outline(new)))


def rejection_findings(version: Version) -> Iterator[Finding]:
    """Tells of a rejection of the same files under another number, even if that version has been deleted."""
    if not version.manifest.is_package or version.activation is not None:
        return
    rejections = Review.objects.filter(files_digest=files_digest(version.manifest)).exclude(digest=version.digest)
    if rejection := rejections.select_related("reviewer").last():
        facts = {"name": rejection.reviewer.name, "comment": rejection.comment}
        cause = msg("{name} rejected the same files under another version number: “{comment}”", **facts)
        yield Finding(Severity.ADVICE, "rejected_files", "", cause, msg("Correct what the rejection names."))


def _lines_in(path: str, content: bytes | None) -> list[str] | None:
    text = "" if content is None else text_of(path, content)
    return None if text is None else lines_of(text)


def _in_short_lines(lines: Iterator[TextLine]) -> Iterator[TextLine]:
    """Splits a very long line, so that a number of lines bounds the size of a page."""
    for line in lines:
        for start in range(0, len(line.text) or 1, _MAX_LINE_LENGTH):
            yield TextLine(line.sign, None if start else line.number, line.text[start : start + _MAX_LINE_LENGTH])


def shown_lines(lines: Iterator[TextLine], start: int, count: int) -> tuple[list[TextLine], bool]:
    """Returns some of the lines, with their hidden characters written out, and whether more follow."""
    part = list(islice(_in_short_lines(lines), start, start + count + 1))
    return [line._replace(text=with_hidden_shown(line.text)) for line in part[:count]], len(part) > count


def file_lines(path: str, content: bytes) -> Iterator[TextLine] | None:
    """Returns None for a binary file."""
    lines = _lines_in(path, content)
    return None if lines is None else (TextLine(" ", number, text) for number, text in enumerate(lines, 1))


def changed_lines(old: Manifest | None, new: Manifest, path: str) -> Iterator[TextLine] | None:
    """Returns None if the file is binary, or was before it was removed."""
    before, after = (
        _lines_in(path, read_contents(each, [path])[path] if each and path in each.files else None)
        for each in (old, new)
    )
    return None if after is None or (before is None and not after) else diff_lines(before or [], after)


def change_notes(old: Manifest | None, new: Manifest, path: str) -> list[str]:
    if not (old and path in old.files and path in new.files):
        return []
    return changes_outside_lines(path, read_contents(old, [path])[path], read_contents(new, [path])[path])


def file_changes(old: Manifest | None, new: Manifest) -> list[FileChange]:
    """With no older version, every file is added. SKILL.md and the scripts come first."""
    outline, room, found = _stored_outline(new), _MAX_LINES, []
    changes = changed_paths(old, new)
    for path in sorted(changes, key=lambda path: (path != SKILL_FILE, path not in outline.scripts)):
        if path in outline.binaries or not room:
            found.append(FileChange(path, changes[path], path in outline.binaries, [], path not in outline.binaries))
            continue
        lines = changed_lines(old, new, path)
        shown, is_cut = shown_lines(lines or iter(()), 0, min(room, _MAX_LINES_OF_A_FILE))
        found.append(FileChange(path, changes[path], lines is None, shown, is_cut, change_notes(old, new, path)))
        room -= len(shown)
    return found
