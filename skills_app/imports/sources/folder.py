"""Reads the files that a document on the author's machine refers to. Only the command uses this, never the server.

The document may have been downloaded, so it is not trusted to say which files may be read.
"""

import os
from pathlib import Path
from urllib.parse import unquote

from skills_app.imports.drafts import SkipError
from skills_app.imports.openapi.references import is_absolute
from skills_app.messages import msg

SUFFIXES = (".json", ".yaml", ".yml")


class LocalFiles:
    def __init__(self, document: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = document.resolve().parent, max_bytes

    def read(self, location: str) -> bytes:
        if is_absolute(location) or "%00" in location:
            raise SkipError(msg("Only a relative path is followed from a file."))
        written = Path(os.path.normpath(self._folder / unquote(location)))
        real = Path(os.path.realpath(written))
        if real != written and not real.is_relative_to(self._folder):
            raise SkipError(msg("It is a symbolic link that leaves the document's folder."))
        self._check(real)
        try:
            if not real.is_file():  # Opening a pipe or a device could block for ever.
                raise SkipError(msg("There is no such file."))
            with real.open("rb") as file:
                return file.read(self._max_bytes + 1)
        except OSError as error:
            raise SkipError(msg("It cannot be read: {cause}.", cause=error.strerror)) from None

    def _check(self, file: Path) -> None:
        shared = Path(os.path.commonpath([self._folder, file]))
        if shared != self._folder and (shared == shared.parent or Path.home().resolve().is_relative_to(shared)):
            raise SkipError(msg("A path may not climb as far as the home folder or the root."))
        if file.suffix.lower() not in SUFFIXES or any(part.startswith(".") for part in file.relative_to(shared).parts):
            raise SkipError(msg("Only JSON and YAML files that are not hidden are read."))
