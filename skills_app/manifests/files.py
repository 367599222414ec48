"""Reads an input that holds a file, which is `{"filename", "media_type", "base64"}`."""

import base64
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from skills_app.formats.jsontext import Path
from skills_app.messages import either, msg
from skills_app.schemas.violations import Violation, field_name, invalid_input

ANY_BYTES = "application/octet-stream"
MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]+/[\w!#$&^.+-]+( ?;[ -~]*)?", re.ASCII)
_KEYS = frozenset(("filename", "media_type", "base64"))


@dataclass(frozen=True)
class InputFile:
    filename: str
    media_type: str
    content: bytes


def is_file(value: Any) -> bool:
    return isinstance(value, dict) and "base64" in value and _KEYS.issuperset(value)


def holds_file(value: Any) -> bool:
    return any(map(is_file, value if isinstance(value, list) else [value]))


def bare_type(media_type: str) -> str:
    """Returns a media type without its parameters, in lower case."""
    return media_type.partition(";")[0].strip().lower()


def read_file(value: Any, path: Path, allowed: str) -> InputFile:
    """Decodes a file or refuses the call. `allowed` lists the upstream's media types, as in "image/*, text/csv"."""
    if not is_file(value):
        suggestion = msg("Give {field} as an object with filename, media_type and base64.", field=field_name(path))
        raise invalid_input([Violation(path, msg("is not a file"), suggestion)])
    for key, part in value.items():
        if not isinstance(part, str) and (part is not None or key == "base64"):
            suggestion = msg("Set {field} to {wanted}.", field=field_name((*path, key)), wanted=msg("a string"))
            raise invalid_input([Violation((*path, key), msg("is not a string"), suggestion)])
    try:
        # Most tools that write base64 break it into lines.
        content = base64.b64decode("".join(value["base64"].split()), validate=True)
    except ValueError:
        suggestion = msg("Encode the file's bytes as standard base64, with its padding and no data: prefix.")
        raise invalid_input([Violation((*path, "base64"), msg("is not valid base64"), suggestion)]) from None
    media_type = _media_type(value.get("media_type") or "", (*path, "media_type"), allowed)
    return InputFile(value.get("filename") or "", media_type, content)


def _media_type(given: str, path: Path, allowed: str) -> str:
    if given and not MEDIA_TYPE.fullmatch(given):
        suggestion = msg("Write {field} on one line, such as image/png.", field=field_name(path))
        raise invalid_input([Violation(path, msg("is not a media type"), suggestion)])
    choices = [each.strip() for each in (allowed or "*/*").split(",")]
    if not given and len(choices) == 1 and "*" not in choices[0]:
        return choices[0]
    # An upstream that takes any bytes may still insist on the type that says so.
    for candidate in filter(None, (given, ANY_BYTES)):
        if any(fnmatchcase(bare_type(candidate), bare_type(choice)) for choice in choices):
            return candidate
    suggestion = msg("Set {field} to {wanted}.", field=field_name(path), wanted=either(choices))
    problem = msg("is not a type that the upstream takes") if given else msg("is required")
    raise invalid_input([Violation(path, problem, suggestion)])
