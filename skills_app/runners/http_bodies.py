"""Reads the body of an upstream's reply as JSON, as text or as a file."""

import base64
import contextlib
import re
from typing import Any

import webencodings
from aiohttp.multipart import content_disposition_filename, parse_content_disposition
from django.conf import settings

from skills_app.formats.jsontext import JsonError, parse_json, parse_long_json
from skills_app.infra.outbound import HttpReply
from skills_app.messages import msg

_TEXT_TYPE = re.compile(r"text/.*|.*[/+.-](json|jsonl|ndjson|xml|yaml|javascript|csv|urlencoded)")
_FILE_TYPE = re.compile(r"(image|audio|video|font)/.*|application/(pdf|rtf|postscript|.*protobuf|.*msgpack|cbor)")
# These are the bytes by which WHATWG's MIME Sniffing tells binary data from text.
_BINARY = re.compile("[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
# WHATWG reads GBK with the decoder of its superset GB18030, and webencodings does not.
_DECODERS = {"gbk": "gb18030"}
_MAX_FILENAME_LENGTH = 255


def is_empty(reply: HttpReply) -> bool:
    return not reply.body or reply.body.isspace()


def claims_json(reply: HttpReply) -> bool:
    return reply.content_type.endswith(("/json", "+json"))


def json_of(reply: HttpReply, errors: str = "strict") -> Any:
    """JSON is UTF-8 whatever its label says. The label is used only for bytes that cannot be JSON in UTF-8."""
    with contextlib.suppress(ValueError):
        return parse_long_json(reply.body, settings.LIMITS.nesting, lenient=True)
    text = None if b"\0" in reply.body else _decode(reply.body, "utf-8")
    if text is None and (text := _decode(reply.body, reply.charset, errors)) is None:
        raise JsonError(msg("it is not text in the character set that it names (UTF-8 by default)"))
    return parse_json(text, settings.LIMITS.nesting, lenient=True)


def text_of(reply: HttpReply) -> str | None:
    """Returns None if the body is a file, which includes any bytes that are not text in their character set."""
    if _TEXT_TYPE.fullmatch(reply.content_type):
        return _decode(reply.body, reply.charset)
    if _FILE_TYPE.fullmatch(reply.content_type) or is_attachment(reply):
        return None
    text = _decode(reply.body, reply.charset)
    return None if text is None or _BINARY.search(text) else text


def json_or_text(reply: HttpReply) -> Any:
    """Returns the body as JSON whatever its type, or else as text. Returns None for a file or an empty body."""
    with contextlib.suppress(JsonError):
        return json_of(reply)
    if is_empty(reply):
        return None
    return _decode(reply.body, reply.charset, "replace") if _TEXT_TYPE.fullmatch(reply.content_type) else text_of(reply)


def file_of(reply: HttpReply) -> dict[str, str]:
    file = {"media_type": reply.content_type, "base64": base64.b64encode(reply.body).decode()}
    return file | {"filename": name} if (name := _filename(reply)) else file


def is_attachment(reply: HttpReply) -> bool:
    return reply.headers.get("Content-Disposition", "").lower().startswith("attachment")


def _filename(reply: HttpReply) -> str:
    """Returns the name without any folder, since a caller may save the file under it."""
    name = ""
    with contextlib.suppress(ValueError, LookupError):
        _, parameters = parse_content_disposition(reply.headers.get("Content-Disposition"))
        name = content_disposition_filename(parameters, "filename") or ""
    name = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1])).strip()
    return name[-_MAX_FILENAME_LENGTH:] if name.strip(".") else ""


def _decode(body: bytes, label: str | None, errors: str = "strict") -> str | None:
    """A byte order mark wins over the label, and a missing or unknown label means UTF-8."""
    name = (webencodings.lookup(label or "") or webencodings.UTF8).name
    try:
        return webencodings.decode(body, _DECODERS.get(name, name), errors)[0]
    except UnicodeError:
        return None
