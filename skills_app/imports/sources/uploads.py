"""The files that were sent with a document, one by one or in a ZIP archive. Nothing is read from the server's disk."""

import io
import posixpath
import unicodedata
import zipfile
import zlib
from collections.abc import Mapping
from urllib.parse import unquote

from skills_app.errors import SkillwardError
from skills_app.imports.drafts import SkipError
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.parsing import bad_document, parse_document
from skills_app.imports.openapi.references import MAX_FILES, too_large
from skills_app.imports.sources.folder import SUFFIXES
from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile
from skills_app.messages import listed, msg, shorten


def uploaded_api(document: SourceFile, files: Mapping[str, bytes], limits: Limits, url: str = "") -> Api:
    """The document's name and the keys of `files` are paths from one folder."""
    if files and (len(files) > MAX_FILES or sum(map(len, (document.content, *files.values()))) > limits.document_bytes):
        raise too_large(limits)
    by_path = {_normalised(path): content for path, content in files.items()}
    folder, name = posixpath.split(document.name)

    def read(location: str) -> bytes:
        if (content := by_path.get(_normalised(posixpath.join(folder, unquote(location))))) is None:
            raise SkipError(msg("That file was not sent with the document."))
        return content

    return Api(document.content, limits, name=name, read=read, url=url)


def _normalised(path: str) -> str:
    # macOS writes an accented letter in a file's name as two characters.
    return posixpath.normpath(unicodedata.normalize("NFC", path.replace("\\", "/")))


def sort_uploads(uploads: list[SourceFile], limits: Limits) -> tuple[SourceFile, dict[str, bytes]]:
    """Returns the document among the uploaded files, and the other files by path. ZIP archives are unpacked."""
    files: dict[str, bytes] = {}
    for upload in uploads:
        is_archive = upload.name.lower().endswith(".zip")
        files |= _unpacked(upload, limits) if is_archive else {upload.name: upload.content}
        if len(files) > MAX_FILES or (len(files) > 1 and sum(map(len, files.values())) > limits.document_bytes):
            raise too_large(limits)
    name = next(iter(files)) if len(files) == 1 else _document_among(files, limits)
    return SourceFile(name, files.pop(name)), files


def _unpacked(upload: SourceFile, limits: Limits) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(upload.content)) as archive:
            wanted = [each for each in archive.infolist() if each.filename.lower().endswith(SUFFIXES)]
            if len(wanted) > MAX_FILES or sum(each.file_size for each in wanted) > limits.document_bytes:
                raise too_large(limits)
            # Other methods of compression could expand far past the size that the archive states.
            if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in wanted):
                raise zipfile.BadZipFile
            return {_normalised(each.filename): archive.open(each).read(each.file_size + 1) for each in wanted}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        cause = msg("{name} cannot be unpacked.", name=upload.name)
        raise bad_document(cause, msg("Make an ordinary ZIP archive, without a password.")) from None


def _document_among(files: Mapping[str, bytes], limits: Limits) -> str:
    """Returns the name of the file that has paths. If several do, it is the one in the highest folder."""
    found, errors = [], []
    for name, content in files.items():
        if b"paths" in content:
            try:
                found += [name] if parse_document(SourceFile(name, content), limits).get("paths") else []
            except SkillwardError as error:
                errors.append(error)
    highest = [name for name in found if name.count("/") == min(each.count("/") for each in found)]
    if len(highest) > 1:
        cause = msg("Several of the files are documents: {names}.", names=listed(shorten(n, 80) for n in highest[:5]))
        raise bad_document(cause, msg("Upload one of them, with the files that it refers to."))
    if not highest:
        cause = msg("None of the files is an OpenAPI document with paths.")
        raise errors[0] if errors else bad_document(cause, msg("Send one that describes operations."))
    return highest[0]
