"""Tells a package's scripts and texts from its other files."""

import codecs
import mimetypes
from functools import cache
from pathlib import PurePosixPath

from skills_app.manifests.files import ANY_BYTES
from skills_app.packages.contents import is_executable

_SCRIPT_SUFFIXES = (
    *(".py", ".sh", ".bash", ".zsh", ".fish", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".lua", ".r", ".go"),
    *(".ps1", ".psm1", ".bat", ".cmd", ".vbs", ".applescript", ".ipynb", ".exe", ".dll", ".so", ".jar", ".pyc", ".whl"),
)


def is_script(path: str, content: bytes) -> bool:
    """Returns whether an agent is likely to run the file. A compiled program counts too."""
    is_in_scripts = path.lower().startswith(("scripts/", "bin/")) and not PurePosixPath(path).suffix
    return is_executable(path, content) or path.lower().endswith(_SCRIPT_SUFFIXES) or is_in_scripts


def text_of(path: str, content: bytes) -> str | None:
    """Returns the text to show to a reviewer, or None for a binary file. A few stray bytes do not hide a text."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # Windows PowerShell writes this.
        return content.decode("utf-16", errors="replace")
    if b"\0" in content and not (content.startswith(b"#!") or path.lower().endswith((".md", ".sh"))):
        return None
    return content.decode("utf-8-sig", errors="replace")


@cache
def _media_types() -> dict[str, str]:
    """Returns Python's own table, since the system's differs between hosts."""
    return mimetypes.MimeTypes().types_map[True] | {".md": "text/markdown", ".yaml": "text/yaml", ".yml": "text/yaml"}


def media_type_of(path: str) -> str:
    return _media_types().get(PurePosixPath(path).suffix.lower(), ANY_BYTES)
