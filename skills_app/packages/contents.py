"""Chooses and checks a package's files, in the same way for a folder and for an archive."""

import codecs
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from skills_app.limits import MAX_PACKAGE_BYTES, MAX_PACKAGE_FILES
from skills_app.manifests.checks.injection_hints import hidden_character
from skills_app.manifests.findings import Finding, ManifestError, Severity
from skills_app.messages import listed, msg, shorten

SKILL_FILE = "SKILL.md"
MAX_PATH_BYTES = 255
# Operating systems and Python leave these in a folder.
_DISPOSABLE = re.compile(
    r"__macosx|\.ds_store|\._.*|icon\r|thumbs\.db|desktop\.ini|.*:zone\.identifier|__pycache__", re.IGNORECASE
)
_VERSION_CONTROL = (".git", ".hg", ".svn")
# Windows takes these names for devices, whatever their suffix.
_DEVICE_NAME = re.compile(r"(^|/)(con|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\.|/|$)", re.IGNORECASE)
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")

# The bytes of each file, by its path in the package.
Contents = dict[str, bytes]


@dataclass(frozen=True)
class UnreadFile:
    """A file of a folder or an archive, which has not been read yet."""

    path: str
    size: int
    # False for a link, a device or a pipe.
    is_regular: bool
    read: Callable[[], bytes]


def refusal(code: str, cause: str, fix: str, file: str | None = None) -> ManifestError:
    return ManifestError([Finding(Severity.ERROR, code, "", cause, fix, file)])


def is_disposable(name: str) -> bool:
    return bool(_DISPOSABLE.fullmatch(name))


def is_ignored(name: str) -> bool:
    return is_disposable(name) or name.lower() in _VERSION_CONTROL


def is_executable(path: str, content: bytes) -> bool:
    """The content decides and not the file's mode, which Windows does not keep."""
    return content.startswith(_PROGRAM_STARTS) or path.endswith(".sh")


def checked_path(written: str) -> str:
    """Returns the path with forward slashes and composed letters, or raises if it is not safe to write on a disk."""
    path, shown = unicodedata.normalize("NFC", written.replace("\\", "/")), shorten(written, 100)
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts or re.match("/|[A-Za-z]:", path) or not parts:
        cause = msg("The path {path!r} leads out of the folder.", path=shown)
        raise refusal("bad_file", cause, msg("Make the archive again, from the folder that holds SKILL.md."))
    return "/".join(parts)


def _check_name(path: str) -> None:
    is_odd = hidden_character(path) or re.search(r"[:<>\"|?*\t\n\r\u2028\u2029\ud800-\udfff]|[. ](/|$)", path)
    if is_odd or _DEVICE_NAME.search(path) or len(path.encode()) > MAX_PATH_BYTES:
        cause = msg("The name {path!r} cannot be written on every system.", path=shorten(path, 100))
        fix = msg(
            'Rename it. A path has at most {limit} bytes of UTF-8, no invisible character and none of : < > " | ? *. '
            "A name cannot end in a dot or a space, or be that of a Windows device, such as aux or nul.",
            limit=MAX_PATH_BYTES,
        )
        raise refusal("bad_file", cause, fix)


def read_members(members: Iterable[UnreadFile]) -> Contents:
    """Returns the files in the order of their paths. It reads none until all have passed the checks."""
    kept, size = list[tuple[str, UnreadFile]](), 0
    for member in members:
        if any(map(is_ignored, (path := checked_path(member.path)).split("/"))):
            continue
        if not member.is_regular:
            cause = msg("{path!r} is a link or a special file.", path=shorten(path, 100))
            raise refusal("bad_file", cause, msg("Put a copy of the file in its place, or remove it."))
        kept.append((path, member))
        _check_limits(len(kept), size := size + member.size)
    top = _top_folder([path for path, _ in kept])
    paths = [SKILL_FILE if _is_skill_file(path := each.removeprefix(top)) else path for each, _ in kept]
    for path in paths:
        _check_name(path)
    _check_collisions(paths)
    contents = {path: _normalised(path, member.read()) for path, (_, member) in zip(paths, kept, strict=True)}
    _check_limits(len(contents), sum(map(len, contents.values())))  # A file may have grown since it was listed.
    return dict(sorted(contents.items()))


def _is_skill_file(path: str) -> bool:
    return path.lower() == SKILL_FILE.lower()


def _check_limits(count: int, size: int) -> None:
    if count > MAX_PACKAGE_FILES:
        cause = msg("The package has more than {limit} files.", limit=MAX_PACKAGE_FILES)
        raise refusal("too_large", cause, msg("Leave out what the skill does not need, such as node_modules or .venv."))
    if size > MAX_PACKAGE_BYTES:
        cause = msg("The package's files are larger than the limit of {limit:,} bytes in all.", limit=MAX_PACKAGE_BYTES)
        raise refusal("too_large", cause, msg("Leave out what the skill does not need, such as node_modules or .venv."))


def _top_folder(paths: list[str]) -> str:
    """Returns the folder that holds SKILL.md and every other file, with its slash. It is empty if that is the top."""
    found = sorted((path for path in paths if _is_skill_file(path.rpartition("/")[2])), key=lambda p: p.count("/"))
    if not found:
        raise refusal("missing_file", msg("There is no SKILL.md."), msg("Add it, at the top of the skill's folder."))
    top = found[0][: -len(SKILL_FILE)]
    if outside := [shorten(path, 100) for path in paths if not path.startswith(top)]:
        cause = msg(
            "Some files are outside {top!r}, which holds SKILL.md: {paths}.",
            top=shorten(top, 100),
            paths=listed(map(repr, outside[:3])),
        )
        raise refusal("bad_file", cause, msg("Make one archive for each skill, of its own folder alone."))
    return top


def _check_collisions(paths: list[str]) -> None:
    """Refuses two names that are one on a disk that ignores case. A folder's name is kept with its slash."""
    seen: dict[str, str] = {}
    for path in paths:
        for name in [*(path[: slash.end()] for slash in re.finditer("/", path)), path]:
            key = unicodedata.normalize("NFD", name.rstrip("/")).casefold()
            if key in seen and (seen[key] != name or name == path):
                cause = msg("{one!r} and {other!r} are the same name on macOS and Windows.", one=seen[key], other=name)
                raise refusal("bad_file", cause, msg("Keep one of the two, or rename one."))
            seen[key] = name


def _normalised(path: str, content: bytes) -> bytes:
    """Removes a byte-order mark and CRLF only where they would break the file. Any other file may need them."""
    text = re.sub(rb"\A(?:\xef\xbb\xbf)+", b"", content) if content.startswith(codecs.BOM_UTF8) else content
    is_unix_script = (text.startswith(b"#!") or path.endswith(".sh")) and not path.endswith(".ps1")
    if path == SKILL_FILE or (is_unix_script and b"\0" not in text):
        return re.sub(rb"(?<!\r)\r++\n", b"\n", text)
    return content
