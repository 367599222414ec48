"""The scripts in a package, and the hosts and tools that its texts name. A script can still build any other name."""

import re
from dataclasses import dataclass, field
from itertools import islice

from skills_app.manifests.manifest import Manifest
from skills_app.packages.contents import Contents
from skills_app.packages.texts import is_script, text_of

MAX_NAMES = 1000
# The user name is skipped, since https://example.com@other.test leads to the second host.
_HOST = re.compile(r"(?:://(?:[^\s/?#\"'<>\\]{1,200}@)?|git@)(\[[0-9A-Fa-f:.]{2,45}\]|\w[\w.-]{0,252})")
_ASCII_HOST = re.compile(r"[a-z0-9.-]+\.[a-z]{2,}(?=[\u4e00-\u9fff])")
_MCP_TOOL = re.compile(r"mcp__[A-Za-z0-9_-]{1,128}")
# A plain word such as "calculate" counts only in backticks.
_IDENTIFIER = re.compile(r"(?<=`)[a-z][a-z0-9_-]{0,63}(?=[`(])|\b[a-z][a-z0-9]{0,62}+[_-][a-z0-9_-]{1,62}", re.ASCII)
_ALLOWED_TOOL = re.compile(r"[^\s,(]+(?:\([^)]*\)?)?")
_MAX_IDENTIFIERS = 20_000


@dataclass
class PackageOutline:
    scripts: list[str] = field(default_factory=list)
    binaries: list[str] = field(default_factory=list)
    # The first file that names each host, and each MCP tool.
    hosts: dict[str, str] = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=dict)
    # The same for each word that could be the name of a skill.
    identifiers: dict[str, str] = field(default_factory=dict)


def outline_of(contents: Contents) -> PackageOutline:
    outline = PackageOutline()
    # Scripts come first, so that a long list of links cannot push their hosts past the limit.
    for path, content in sorted(contents.items(), key=lambda file: not is_script(*file)):
        outline.scripts += [path] if is_script(path, content) else []
        if (text := text_of(path, content)) is None:
            outline.binaries.append(path)
            continue
        _add(outline.hosts, list(map(_host, dict.fromkeys(_HOST.findall(text)))), path, MAX_NAMES)
        _add(outline.tools, _MCP_TOOL.findall(text), path, MAX_NAMES)
        if path.lower().endswith(".md"):
            _add(outline.identifiers, _IDENTIFIER.findall(text), path, _MAX_IDENTIFIERS)
    return outline


def _host(written: str) -> str:
    """Chinese puts no space after a URL, so the words that follow are cut off if they have no further dot."""
    host = written.lower().rstrip(".-")
    return match[0] if (match := _ASCII_HOST.match(host)) and "." not in host[match.end() :] else host


def _add(found: dict[str, str], names: list[str], path: str, limit: int) -> None:
    new = (name for name in dict.fromkeys(names) if name not in found)
    found.update(dict.fromkeys(islice(new, limit - len(found)), path))


def allowed_tools(manifest: Manifest) -> list[str]:
    """Returns the tools that an agent may use for this package without asking, such as "Bash(git add:*)"."""
    written = manifest.frontmatter.get("allowed-tools") or ""
    return list(map(str, written)) if isinstance(written, list) else _ALLOWED_TOOL.findall(str(written))
