"""Compares two versions of a package: in sentences, and line by line."""

import codecs
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from skills_app.formats.jsontext import is_same_json
from skills_app.manifests.diff import member_changes
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg, phrase
from skills_app.packages.outlines import PackageOutline, allowed_tools
from skills_app.packages.texts import UTF16_MARKS, text_of
from skills_app.schemas.differences import Difference, DifferenceKind, quoted

_PRIVILEGE, _OTHER = DifferenceKind.PRIVILEGE, DifferenceKind.OTHER
_CONTEXT_LINES = 3
# Aligning two texts can take time in proportion to the product of their lengths.
_MAX_LINE_PAIRS = 4_000_000
_SENTENCES = {
    ("added", False): phrase("It has a new file: {path}."),
    ("added", True): phrase("It has a new script: {path}."),
    ("changed", False): phrase("The file {path} is different."),
    ("changed", True): phrase("The script {path} is different."),
    ("removed", False): phrase("It no longer has the file {path}."),
}


class TextLine(NamedTuple):
    # "+" or "-" in a diff, " " for a line that is the same, and "…" in place of more of those.
    sign: str
    # In the new text, or for a removed line in the old one.
    number: int | None
    text: str


def changed_paths(old: Manifest | None, new: Manifest) -> dict[str, str]:
    """Returns "added", "changed" or "removed" for each path that differs."""
    before, after = old.files if old else {}, new.files
    return {
        path: "added" if path not in before else "changed" if path in after else "removed"
        for path in sorted({*before, *after})
        if before.get(path) != after.get(path)
    }


def diff_packages(old: Manifest, new: Manifest, before: PackageOutline, after: PackageOutline) -> Iterator[Difference]:
    yield from member_changes(
        "/package/frontmatter/allowed-tools",
        *(allowed_tools(old), allowed_tools(new)),
        added=(_PRIVILEGE, phrase("It lets an agent use {name} without asking.")),
        dropped=(_OTHER, phrase("It no longer lets an agent use {name} without asking.")),
    )
    yield from member_changes(
        "/package/hosts",
        *(before.hosts, after.hosts),
        added=(_PRIVILEGE, phrase("It names a new host: {name}.")),
        dropped=(_OTHER, phrase("It no longer names {name}.")),
    )
    yield from member_changes(
        "/package/tools",
        *(before.tools, after.tools),
        added=(_PRIVILEGE, phrase("It names a new tool: {name}.")),
        dropped=(_OTHER, phrase("It no longer names {name}.")),
    )
    for path, change in changed_paths(old, new).items():
        is_script = path in after.scripts
        yield Difference(
            "/package/files", _PRIVILEGE if is_script else _OTHER, msg(_SENTENCES[change, is_script], path=path)
        )
    for key in ("license", "compatibility"):
        if not is_same_json(was := old.frontmatter.get(key), now := new.frontmatter.get(key)):
            text = msg("{label} was {old}, and is now {new}.", label=key, old=quoted(was), new=quoted(now))
            yield Difference(f"/package/frontmatter/{key}", _OTHER, text)


def lines_of(text: str) -> list[str]:
    """Only a line feed ends a line, so that any other separator is shown as the hidden character that it is."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _line_endings(text: str) -> str:
    crlf = text.count("\r\n")
    return " + ".join(name for name, count in (("CRLF", crlf), ("LF", text.count("\n") - crlf)) if count)


def _encoding(content: bytes) -> str:
    return (
        "UTF-16" if content.startswith(UTF16_MARKS) else "UTF-8 BOM" if content.startswith(codecs.BOM_UTF8) else "UTF-8"
    )


def changes_outside_lines(path: str, old: bytes, new: bytes) -> list[str]:
    """Returns a sentence for each difference between two texts that a diff of their lines does not show."""
    before, after, found = text_of(path, old), text_of(path, new), list[str]()
    if before is None or after is None or old == new:
        return []
    if (was := _line_endings(before)) != (now := _line_endings(after)) and was and now:
        found.append(msg("Its line endings were {old}, and are now {new}.", old=was, new=now))
    if before and after and before.endswith("\n") != (has_newline := after.endswith("\n")):
        found.append(msg("It now ends with a newline.") if has_newline else msg("It no longer ends with a newline."))
    if (was := _encoding(old)) != (now := _encoding(new)):
        found.append(msg("Its encoding was {old}, and is now {new}.", old=was, new=now))
    if not found and lines_of(before) == lines_of(after):
        found.append(msg("Only its line endings or its encoding differ."))
    return found


def diff_lines(old: list[str], new: list[str]) -> Iterator[TextLine]:
    """Yields the lines that differ, with a few around them."""
    blocks = list(_blocks(old, new)) if old != new else []
    for index, (is_same, old_start, old_end, start, end) in enumerate(blocks):
        if not is_same:
            yield from (TextLine("-", n + 1, old[n]) for n in range(old_start, old_end))
            yield from (TextLine("+", n + 1, new[n]) for n in range(start, end))
            continue
        head = min(start + _CONTEXT_LINES, end) if index else start
        tail = max(end - _CONTEXT_LINES, head) if index < len(blocks) - 1 else end
        yield from (TextLine(" ", n + 1, new[n]) for n in range(start, head))
        yield from [TextLine("…", None, "")] if tail > head else ()
        yield from (TextLine(" ", n + 1, new[n]) for n in range(tail, end))


def _same_at_start(old: list[str], new: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _blocks(old: list[str], new: list[str]) -> Iterator[tuple[bool, int, int, int, int]]:
    """Yields whether a run of lines is the same, with its range in each text. A long middle counts as all changed."""
    start = _same_at_start(old, new)
    end = _same_at_start(old[start:][::-1], new[start:][::-1])
    old_end, new_end = len(old) - end, len(new) - end
    yield True, 0, start, 0, start
    if (old_end - start) * (new_end - start) > _MAX_LINE_PAIRS:
        yield False, start, old_end, start, new_end
    else:
        for tag, a, b, c, d in SequenceMatcher(None, old[start:old_end], new[start:new_end]).get_opcodes():
            yield tag == "equal", start + a, start + b, start + c, start + d
    yield True, old_end, len(old), new_end, len(new)
