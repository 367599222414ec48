"""The page of one file of a package."""

import base64
from pathlib import PurePosixPath
from typing import Any

from django.http import Http404, HttpRequest

from skills_app.limits import MIB
from skills_app.models import Version
from skills_app.packages.checks import check_file
from skills_app.packages.texts import is_media
from skills_app.registry.package_files import read_contents
from skills_app.registry.package_review import change_notes, changed_lines, file_lines, shown_lines

_LINES_ON_A_PAGE = 2000
# SVG is not among these, since it can hold a script. It is shown as text.
_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_MAX_IMAGE_BYTES = 4 * MIB


def _image_url(path: str, content: bytes) -> str | None:
    subtype = _IMAGE_TYPES.get(PurePosixPath(path).suffix.lower())
    if not (subtype and is_media(path, content) and len(content) <= _MAX_IMAGE_BYTES):
        return None
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def file_details(request: HttpRequest, version: Version) -> dict[str, Any]:
    """With `against`, which is another version's number, the page has the lines that differ from that version."""
    manifest, path, typed = version.manifest, request.GET.get("path", ""), request.GET.get("page", "1")
    against = version.skill.versions.filter(number=request.GET.get("against", "")).first()
    if path not in manifest.files and not (against and path in against.manifest.files):
        raise Http404
    if not (typed.isdecimal() and len(typed) < 7 and (page := int(typed))):
        raise Http404
    content = read_contents(manifest, [path])[path] if path in manifest.files else b""
    lines = changed_lines(against.manifest, manifest, path) if against else file_lines(path, content)
    shown, has_more = shown_lines(lines or iter(()), (page - 1) * _LINES_ON_A_PAGE, _LINES_ON_A_PAGE)
    findings = list(dict.fromkeys(check_file(path, content)))
    return {
        "title": f"{version}: {path}",
        "path": path,
        "file": manifest.files.get(path),
        "against": against,
        "is_binary": lines is None,
        "image_url": _image_url(path, content) if lines is None else None,
        "lines": shown,
        "notes": change_notes(against.manifest, manifest, path) if against else [],
        "findings": findings,
        "marked": {finding.line for finding in findings if finding.line},
        "previous_page": page - 1,
        "next_page": has_more and page + 1,
    }
