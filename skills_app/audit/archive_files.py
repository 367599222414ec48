"""Writes and reads archive files. Each is gzipped JSON Lines: some calls' records, a line of their links, and so on."""

import contextlib
import fcntl
import gzip
import hashlib
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

from django.conf import settings
from django.db.models import Max
from msgspec.json import Decoder

from skills_app.audit.chain import HASHED_COLUMNS, StoredLinks
from skills_app.formats.jsontext import checked_to_json
from skills_app.infra.encryption import is_signed, sign
from skills_app.infra.rows import Row, row_type
from skills_app.messages import msg
from skills_app.models import ArchiveFile, Call, Link, Segment

ARCHIVED_COLUMNS = (*HASHED_COLUMNS[Call], "sequence", "settlement")
_DRAFT_PREFIX = ".draft-"


class _StoredLinks(TypedDict, total=False):
    position: int
    hash: str
    of_calls: bool
    links: bytes
    event_id: int | None
    call_id: UUID | None


_decode_call = Decoder(row_type(Call, ARCHIVED_COLUMNS, total=False)).decode
_decode_id = Decoder(row_type(Call, ("id",))).decode
_decode_links = Decoder(list[_StoredLinks]).decode


class ArchiveError(Exception):
    """The archive cannot be read or written. The message names the file or the folder."""


class ArchivePage(NamedTuple):
    """Some hundreds of consecutive links, and their calls by id."""

    links: list[StoredLinks]
    calls: dict[Any, Row]


def path_of(file: ArchiveFile) -> Path:
    return Path(settings.ARCHIVE_PATH, Path(file.name).name)


def is_given_up(file: ArchiveFile) -> bool:
    """Returns whether an empty file has its name, which is how an operator says that it is lost for good."""
    try:
        return path_of(file).stat().st_size == 0
    except OSError:
        return False


def archived_position() -> int:
    """Returns the position of the last link that is in an archive file."""
    return ArchiveFile.objects.aggregate(last=Max("last_position"))["last"] or 0


def file_after(position: int) -> ArchiveFile | None:
    """Returns the file that holds the link after this position."""
    return ArchiveFile.objects.filter(last_position__gt=position).order_by("last_position").first()


@contextlib.contextmanager
def folder_lock(*, to_write: bool) -> Iterator[bool]:
    """Locks the archive's folder. A reader waits for a writer. A writer gets False if anyone else has the lock."""
    path = Path(settings.ARCHIVE_PATH, ".lock")
    with contextlib.ExitStack() as stack:
        is_locked = True
        if to_write:
            stack.callback(os.close, descriptor := os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                is_locked = False
        else:
            with contextlib.suppress(OSError):  # A copy of the folder need not have the file.
                fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_SH)
        yield is_locked


class ArchiveDraft(contextlib.ExitStack):
    """A file that is being written, under the folder's lock. It is removed unless it is finished."""

    def __init__(self, first_position: int) -> None:
        super().__init__()
        self._file = ArchiveFile(first_position=first_position, calls=0)
        for left_by_a_crash in Path(settings.ARCHIVE_PATH).glob(f"{_DRAFT_PREFIX}*"):
            left_by_a_crash.unlink(missing_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=_DRAFT_PREFIX, dir=settings.ARCHIVE_PATH)
        self._path, self._hash = Path(name), hashlib.sha256()
        self.callback(self._path.unlink, missing_ok=True)
        self._output = self.enter_context(open(descriptor, "wb"))  # noqa: SIM115

    def add(self, page: ArchivePage) -> None:
        lines = [*map(checked_to_json, page.calls.values()), checked_to_json(list(map(_as_dict, page.links))), b""]
        # Gzip files can be joined, so each page is compressed alone.
        compressed = gzip.compress(b"\n".join(lines), compresslevel=4, mtime=0)
        self._output.write(compressed)
        self._hash.update(compressed)
        file = self._file
        file.last_position = page.links[-1].position
        if page.calls:
            ids = [*page.calls, *filter(None, (file.first_call_id, file.last_call_id))]
            ends = [file.last_ended_at, *(call["ended_at"] for call in page.calls.values())]
            file.first_call_id, file.last_call_id = min(ids), max(ids)
            file.last_ended_at = max(filter(None, ends), default=None)
            file.calls += len(page.calls)

    def finish(self) -> ArchiveFile:
        """Makes the file durable under its name, and returns its unsaved row."""
        file, content = self._file, self._hash.hexdigest()
        # With the hash in its name, a file never replaces another, such as one written before a backup was restored.
        file.name = f"calls-{file.first_position:012}-{file.last_position:012}-{content[:12]}.jsonl.gz"
        file.size, file.signature = self._output.tell(), sign("archive", file.name, content)
        self._output.flush()
        _sync(self._output.fileno())
        self._path.replace(path_of(file))
        self.callback(os.close, folder := os.open(settings.ARCHIVE_PATH, os.O_RDONLY))
        os.fsync(folder)
        return file


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):  # On macOS, only this empties the drive's cache.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)


def _as_dict(links: StoredLinks) -> Row:
    return {field.attname: getattr(links, field.attname) for field in links._meta.fields}


def read_pages(file: ArchiveFile, *, only_ids: bool = False) -> Iterator[ArchivePage]:
    """Yields the file's pages. Raises ArchiveError before the first, unless the file is as it was written.

    With `only_ids`, which is quicker, a call's record has no other column.
    """
    calls: dict[Any, Row] = {}
    with gzip.open(io.BytesIO(_checked_content(file))) as lines:
        for line in lines:
            if line.startswith(b"["):
                yield ArchivePage(
                    [(Segment if "links" in each else Link)(**each) for each in _decode_links(line)], calls
                )
                calls = {}
            else:
                # A column that was added after the file was written is empty, and so is not hashed.
                call = _decode_id(line) if only_ids else dict.fromkeys(ARCHIVED_COLUMNS) | _decode_call(line)
                calls[call["id"]] = call


def _checked_content(file: ArchiveFile) -> bytes:
    facts = {"path": path_of(file), "first": file.first_position, "last": file.last_position}
    try:
        with path_of(file).open("rb") as opened:
            content = opened.read(file.size + 1)
    except FileNotFoundError:
        raise ArchiveError(msg("Missing: the archive file {path}, with links {first} to {last}.", **facts)) from None
    except OSError as error:
        raise ArchiveError(msg("Unreadable: the archive file {path} ({why}).", why=error.strerror, **facts)) from None
    if len(content) < file.size:
        raise ArchiveError(msg("Cut short: the archive file {path}, with links {first} to {last}.", **facts))
    if not is_signed(file.signature, "archive", file.name, hashlib.sha256(content).hexdigest()):
        raise ArchiveError(msg("Altered: the archive file {path}, with links {first} to {last}.", **facts))
    return content
