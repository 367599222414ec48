"""Tells a package's scripts and texts from its other files."""

import codecs
import mimetypes
import re
from functools import cache
from pathlib import PurePosixPath

from skills_app.manifests.files import ANY_BYTES
from skills_app.packages.contents import is_executable

_SCRIPT_SUFFIXES = (
    *(".py", ".pyw", ".ipynb", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".rb", ".pl", ".pm"),
    *(".php", ".lua", ".r", ".jl", ".tcl", ".awk", ".go", ".rs", ".c", ".cpp", ".cs", ".java", ".kts", ".swift"),
    *(".sh", ".bash", ".zsh", ".ksh", ".csh", ".fish", ".nu", ".command", ".applescript", ".scpt", ".desktop"),
    *(".ps1", ".psm1", ".bat", ".cmd", ".vbs", ".wsf", ".hta", ".lnk", ".mk", ".cmake", ".gradle", ".groovy", ".pth"),
    *(".exe", ".msi", ".dll", ".so", ".dylib", ".node", ".wasm", ".class", ".pyc", ".pyd"),
    # An archive can hold any of the above.
    *(".jar", ".whl", ".egg", ".pyz", ".zip", ".skill", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar"),
)
# Build tools, package managers and agents run the commands in these.
_SCRIPT_NAMES = (
    *("makefile", "gnumakefile", "justfile", "rakefile", "gemfile", "dockerfile", "cmakelists.txt", ".envrc"),
    *("taskfile.yml", "taskfile.yaml", "package.json", "pyproject.toml", "tox.ini"),
    *(".mcp.json", "mcp.json", ".lsp.json", "hooks.json", "plugin.json", "tasks.json"),
)
_AGENT_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
# Claude Code runs !`command`, and a block that opens with ```!, as it loads the text. `#REF!` is not one.
_INLINE_COMMAND = re.compile(rb"(?<![\w`])!`[^`]|```!")
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
# How the images, fonts, sounds and videos with each suffix begin.
_MEDIA_STARTS = {
    (".png",): rb"\x89PNG\r\n\x1a\n",
    (".jpg", ".jpeg"): rb"\xff\xd8\xff",
    (".gif",): rb"GIF8[79]a",
    (".webp", ".wav"): rb"RIFF....(WEBP|WAVE)",
    (".ico",): rb"\0\0\x01\0",
    (".bmp",): rb"BM....\0\0",
    (".tif", ".tiff"): rb"II\*\0|MM\0\*",
    (".ttf", ".otf", ".ttc", ".woff", ".woff2"): rb"\0\x01\0\0|OTTO|true\0|ttcf|wOF[F2]",
    (".mp3", ".ogg", ".flac"): rb"ID3|\xff[\xe0-\xff]|OggS|fLaC",
    (".mp4", ".m4a", ".mov", ".avif", ".heic", ".webm"): rb"\0...ftyp|\x1aE\xdf\xa3",
}
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MAX_STRAY_SHARE = 0.1


def is_script(path: str, content: bytes) -> bool:
    """Returns whether an agent is likely to run the file, or a command in it. Programs and archives count too."""
    file = PurePosixPath(lower := path.lower())
    return (
        is_executable(path, content)
        or lower.endswith(_SCRIPT_SUFFIXES + _AGENT_SETTINGS)
        or file.name in _SCRIPT_NAMES
        or (not file.suffix and not {"scripts", "bin", "hooks"}.isdisjoint(file.parts[:-1]))
        or (lower.endswith(MARKDOWN_SUFFIXES) and bool(_INLINE_COMMAND.search(content)))
    )


def is_media(path: str, content: bytes) -> bool:
    """Returns whether both the name and the first bytes are those of an image, a font, a sound or a video."""
    starts = (start for suffixes, start in _MEDIA_STARTS.items() if path.lower().endswith(suffixes))
    return any(re.match(start, content, re.DOTALL) for start in starts)


def text_of(path: str, content: bytes) -> str | None:
    """Returns the text to show to a reviewer, or None for a binary file. A few stray bytes do not hide a text."""
    if content.startswith(UTF16_MARKS):  # Windows PowerShell writes this.
        return content.decode("utf-16", errors="replace")
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" not in text or content.startswith(b"#!") or path.lower().endswith((".md", ".sh")):
        return text
    return text if text.count("\0") + text.count("\ufffd") <= _MAX_STRAY_SHARE * len(text) else None


@cache
def _media_types() -> dict[str, str]:
    """Returns Python's own table, since the system's differs between hosts."""
    return mimetypes.MimeTypes().types_map[True] | {".md": "text/markdown", ".yaml": "text/yaml", ".yml": "text/yaml"}


def media_type_of(path: str) -> str:
    return _media_types().get(PurePosixPath(path).suffix.lower(), ANY_BYTES)
