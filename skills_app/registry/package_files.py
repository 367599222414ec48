"""Reads the stored files of packages."""

import hashlib
import json
import re
from collections.abc import Iterable

from skills_app.errors import Code, SkillwardError
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import FileContent
from skills_app.packages.archives import write_archive
from skills_app.packages.contents import SKILL_FILE, Contents
from skills_app.packages.loading import archive_comment

_VERSION_LINE = re.compile(rb"^ +version:.*\n", re.MULTILINE)


def read_contents(manifest: Manifest, paths: Iterable[str] | None = None) -> Contents:
    """Returns these files of a package, or all of them."""
    files = [manifest.files[path] for path in (manifest.files if paths is None else paths)]
    rows = FileContent.objects.filter(sha256__in={file.sha256 for file in files})
    stored = {sha256: bytes(content) for sha256, content in rows.values_list("sha256", "content")}
    if any(file.sha256 not in stored for file in files):
        cause = msg("{version} was replaced or deleted a moment ago.", version=manifest)
        raise SkillwardError(Code.STALE, cause, msg("Send the request again."))
    return {file.path: stored[file.sha256] for file in files}


def archive_of(manifest: Manifest) -> bytes:
    return write_archive(manifest.name, read_contents(manifest), archive_comment(manifest))


def files_digest(manifest: Manifest) -> str:
    """Returns a digest of a package's files that stays the same when only its version number changes."""
    others = {path: file.sha256 for path, file in manifest.files.items() if path != SKILL_FILE}
    instructions = _VERSION_LINE.sub(b"", read_contents(manifest, [SKILL_FILE])[SKILL_FILE], count=1)
    return hashlib.sha256(json.dumps(others, sort_keys=True).encode() + instructions).hexdigest()
