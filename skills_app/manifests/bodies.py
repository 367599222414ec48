"""Encodes the body of a request."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from skills_app.formats.jsontext import as_text, payload_to_json
from skills_app.formats.known_json import input_to_json
from skills_app.manifests.encoding import text_pairs
from skills_app.manifests.files import MEDIA_TYPE, is_file, read_file

# The bytes of a body, and its content type.
EncodedBody = tuple[bytes, str]
_TEXT = "text/plain; charset=utf-8"


def encode_whole(field: str, value: Any, body_format: str, content_type: str) -> EncodedBody:
    """Encodes one input as the whole body. `content_type` is the manifest's, and may be empty."""
    if body_format == "binary":
        given = {"base64": ""} if isinstance(value, str) else value
        file = read_file(given, (field,), content_type)
        return value.encode() if isinstance(value, str) else file.content, file.media_type
    if body_format == "ndjson":
        lines = (payload_to_json(item) + b"\n" for item in (value if isinstance(value, list) else [value]))
        return value.encode() if isinstance(value, str) else b"".join(lines), content_type or "application/x-ndjson"
    if body_format == "text":
        return as_text(value).encode(), content_type or _TEXT
    return encode_fields(value, body_format, content_type)


def encode_fields(fields: Any, body_format: str, content_type: str) -> EncodedBody:
    if body_format == "form":
        return urlencode(text_pairs(fields)).encode(), content_type or "application/x-www-form-urlencoded"
    return input_to_json(fields, as_payload=True), content_type or "application/json"


def encode_multipart(
    fields: dict[str, Any], inputs: dict[str, str], part_types: dict[str, str], content_type: str
) -> EncodedBody:
    """Encodes a part for each field, or for each item of a list. `inputs` names each field's input, for errors."""
    # urllib3 is slow to import, and few skills need it.
    from urllib3 import encode_multipart_formdata
    from urllib3.fields import RequestField

    parts = [
        RequestField(name, content, headers=headers)
        for name, value in fields.items()
        for content, headers in _parts(name, value, inputs.get(name, name), part_types.get(name, ""))
    ]
    body, as_form = encode_multipart_formdata(parts)
    return body, f"{content_type};{as_form.partition(';')[2]}" if content_type else as_form


def _parts(name: str, value: Any, field: str, allowed: str) -> Iterator[tuple[bytes, dict[str, str]]]:
    disposition = f"form-data; name={_quoted(name)}"
    declared = allowed.partition(",")[0].strip()
    for index, item in enumerate(value if isinstance(value, list) else [value]):
        if is_file(item):
            file = read_file(item, (field, index) if isinstance(value, list) else (field,), allowed)
            # Servers read a part that has no file name as text.
            named = f"{disposition}; filename={_quoted(file.filename or name)}"
            yield file.content, {"Content-Disposition": named, "Content-Type": file.media_type}
        elif item is not None:
            implied = "application/json" if isinstance(item, dict | list) else ""
            media_type = declared if MEDIA_TYPE.fullmatch(declared) else implied
            headers = {"Content-Disposition": disposition} | ({"Content-Type": media_type} if media_type else {})
            yield as_text(item).encode(), headers


def _quoted(name: str) -> str:
    """Quotes a name for a part's header. A header cannot hold a line break, so it is written as browsers write it."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", name)
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda match: quote(match[0]), escaped) + '"'
