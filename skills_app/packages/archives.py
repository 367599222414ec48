"""Reads and writes a package as a ZIP archive."""

import io
import stat
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO

from skills_app.manifests.findings import ManifestError
from skills_app.messages import msg
from skills_app.packages.contents import Contents, UnreadFile, is_executable, read_members, refusal

MEDIA_TYPE = "application/zip"
_UTF8_FLAG = 0x800
_MADE_ON_WINDOWS = 0


def read_archive(stream: IO[bytes]) -> Contents:
    try:
        with zipfile.ZipFile(stream) as archive:
            name_of = _name_reader(archive.infolist())
            named = ((name_of(each), each) for each in archive.infolist())
            return read_members(
                UnreadFile(name, each.file_size, _is_regular(each), partial(_read, archive, each))
                for name, each in named
                if not (name.endswith(("/", "\\")) or stat.S_ISDIR(each.external_attr >> 16))
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError):
        raise _unreadable() from None


def _unreadable() -> ManifestError:
    cause = msg("The archive cannot be unpacked.")
    return refusal("bad_archive", cause, msg("Make an ordinary ZIP archive, without a password."))


def _is_regular(entry: zipfile.ZipInfo) -> bool:
    return stat.S_IFMT(entry.external_attr >> 16) in (0, stat.S_IFREG)


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    # Other methods of compression could expand far past the size that the archive states.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _unreadable()
    with archive.open(entry) as stream:
        return stream.read(entry.file_size + 1)


def _name_reader(entries: list[zipfile.ZipInfo]) -> Callable[[zipfile.ZipInfo], str]:
    """Names that are not marked as UTF-8 are UTF-8 all the same from macOS, and GBK from Chinese Windows."""
    unmarked = [each for each in entries if not each.flag_bits & _UTF8_FLAG]
    names = "/".join(each.orig_filename for each in unmarked).encode("cp437")
    encodings = [encoding for encoding in ("utf-8", "gbk") if _is_in(names, encoding)]
    if not encodings:
        cause = msg("The names in the archive are neither UTF-8 nor GBK.")
        raise refusal("bad_archive", cause, msg("Register the folder itself, with: skillward register FOLDER"))
    # Some Chinese words in GBK are also valid UTF-8, where they read as two-byte letters.
    is_from_windows = all(each.create_system == _MADE_ON_WINDOWS for each in unmarked)
    encoding = encodings[-1 if is_from_windows and max(names, default=0) < 0xE0 else 0]
    return lambda each: (
        each.orig_filename if each.flag_bits & _UTF8_FLAG else each.orig_filename.encode("cp437").decode(encoding)
    )


def _is_in(text: bytes, encoding: str) -> bool:
    try:
        text.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def read_comment(stream: IO[bytes]) -> str:
    """Takes an archive that `read_archive` has read."""
    with zipfile.ZipFile(stream) as archive:
        return archive.comment.decode(errors="replace")


def write_archive(name: str, contents: Contents, comment: str = "") -> bytes:
    """Returns the files in a top folder of that name."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.comment = comment.encode()
        for path, content in contents.items():
            entry = zipfile.ZipInfo(f"{name}/{path}")
            entry.external_attr = (stat.S_IFREG | (0o755 if is_executable(path, content) else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()
