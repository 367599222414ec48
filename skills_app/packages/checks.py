"""Finds what a reviewer could miss in a package's files. A finding never quotes a credential."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from skills_app.manifests.checks.injection_hints import DECEPTION_PATTERN, first_hidden_character
from skills_app.manifests.findings import Finding, Severity
from skills_app.messages import msg, shorten
from skills_app.packages.contents import Contents
from skills_app.packages.texts import MARKDOWN_SUFFIXES, UTF16_MARKS, is_media, is_script, text_of

_MAX_PER_CHECK = 3
_MAX_FILES_PER_CODE = 20
# A link definition that leads nowhere, such as "[//]: # (note)", is not rendered.
_MARKDOWN_COMMENT = re.compile(rb"^[ >]{0,8}\[(?://\]:|[^\]\n]{1,999}\]:[ \t]*(?:#|<>|//)(?!\S))", re.MULTILINE)


def check_files(contents: Contents) -> list[Finding]:
    """Returns the findings of the first files that have each code, and says how many more files have it."""
    by_code: dict[str, dict[str, list[Finding]]] = {}
    for path, content in contents.items():
        for finding in dict.fromkeys(check_file(path, content)):
            by_code.setdefault(finding.code, {}).setdefault(path, []).append(finding)
    findings: list[Finding] = []
    for code, by_path in by_code.items():
        findings += (each for found in islice(by_path.values(), _MAX_FILES_PER_CODE) for each in found)
        if rest := [each for found in list(by_path.values())[_MAX_FILES_PER_CODE:] for each in found]:
            cause = msg("More files have such findings: {count}.", count=len(by_path) - _MAX_FILES_PER_CODE)
            severity = Severity.BLOCKER if any(each.severity is Severity.BLOCKER for each in rest) else Severity.ADVICE
            findings.append(Finding(severity, code, "", cause, msg("Each file's page in the admin lists its own.")))
    return findings


def check_file(path: str, content: bytes) -> Iterator[Finding]:
    # RE2 is imported on first use, so that a process which registers no package does not hold it.
    from skills_app.detection.texts import credentials, hidden_texts

    def advice(code: str, line: int | None, cause: str, fix: str) -> Finding:
        return Finding(Severity.ADVICE, code, "", cause, fix, path, line)

    if path.rpartition("/")[2] in (".env", ".env.local"):
        cause = msg("This file holds one machine's secrets, and every user would get a copy.")
        yield Finding(Severity.BLOCKER, "credential", "", cause, msg("Remove it, or rename it to .env.example."), path)
    if (text := text_of(path, content)) is None:
        if is_script(path, content):
            cause = msg("This program or archive is not text, so a reviewer cannot read it.")
            yield advice("unreadable_file", None, cause, msg("Include its source, or the files in it, instead."))
        elif not is_media(path, content):
            cause = msg("This file is not UTF-8 text, so it is neither shown nor checked.")
            yield advice("unreadable_file", None, cause, msg("Download it and read it. Save any text as UTF-8."))
        return
    encoded = text.encode()

    def line_at(offset: int) -> int:
        return encoded.count(b"\n", 0, offset) + 1

    # An agent that takes a UTF-16 file for UTF-8 may read other words than those that are shown.
    if (offset := 0 if content.startswith(UTF16_MARKS) else encoded.find("\ufffd".encode())) >= 0:
        cause = msg("This is not UTF-8, so a reviewer cannot read all of it.")
        yield advice("unreadable_file", line_at(offset), cause, msg("Download it and read it. Save any text as UTF-8."))
    for start, _ in islice(credentials(encoded), _MAX_PER_CHECK):
        fix = msg("Every user gets a copy. If it is real, revoke it, and read it from a variable.")
        yield advice("credential", line_at(start), msg("This looks like a key, a token or a password."), fix)
    hidden: dict[int, str] = {
        line_at(start): msg("hidden text") for start, _ in islice(hidden_texts(encoded), _MAX_PER_CHECK)
    }
    if path.lower().endswith(MARKDOWN_SUFFIXES):
        if (offset := encoded.find(b"<!--")) >= 0:
            hidden[line_at(offset)] = msg("an HTML comment")
        if comment := _MARKDOWN_COMMENT.search(encoded):
            hidden[line_at(comment.start())] = msg("a Markdown comment")
    if found := first_hidden_character(text):
        hidden[text.count("\n", 0, found[0]) + 1] = found[1]
    for line, what in sorted(hidden.items()):
        cause = msg("This line holds {what}, which a model reads and a person may not see.", what=what)
        yield advice("hidden_text", line, cause, msg("Type the text again without it."))
    for match in islice(_deception().finditer(encoded), _MAX_PER_CHECK):
        cause = msg('This may turn the model against its user: "{order}".', order=shorten(match[0].decode(), 120))
        yield advice("suspect_order", line_at(match.start()), cause, msg("Check that the user would agree to it."))


@cache
def _deception() -> Any:
    import re2

    return re2.compile(f"(?i:{DECEPTION_PATTERN})")
