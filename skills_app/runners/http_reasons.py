"""Finds the reason and the details in the body of an upstream's error, in the shapes that common frameworks give it."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from skills_app.formats.jsontext import as_text
from skills_app.messages import shorten

MAX_REASON_LENGTH = 500
_MAX_DETAILS, _MAX_DETAIL_LENGTH, _MAX_NAME_LENGTH, _MAX_LENGTH_OF_DETAILS = 20, 300, 100, 1500

# Keys are compared in lowercase and without punctuation. Each tuple is in order of preference.
_MESSAGE_KEYS = (
    *("errormessage", "message", "errordescription", "detail", "errmsg", "errormsg", "submsg", "msg", "retmsg"),
    *("statusmsg", "defaultmessage", "description", "reason", "error", "title"),
)
_CODE_KEYS = ("errcode", "errorcode", "subcode", "code", "errno", "retcode")
_FIELD_KEYS = (
    *("field", "pointer", "loc", "param", "parameter", "key", "source", "property", "propertypath", "instancepath"),
    *("attr", "target", "path", "location", "name"),
)
_DETAIL_KEYS = (
    *("errors", "detail", "details", "errordetails", "invalidparams", "violations", "fieldviolations", "issues"),
    *("fielderrors", "validationerrors", "errormessages", "messages", "message", "error", "responsemetadata"),
)
# Some APIs put the whole error under one of these keys.
_WRAPPER_KEYS = ("error", "response", "errorresponse", "odataerror", "fault", "detail")
_MORE_TEXT_KEYS = ("errors", "detail", "details")
# In a map from fields to messages, these keys do not name a field.
_NO_FIELD = ("non_field_errors", "__all__", "base", "_schema", "errors", "messages", "fieldViolations", "violations")

Detail = dict[str, str]


class UpstreamReason(NamedTuple):
    # One text for a model to read, which includes the details.
    text: str
    # Each has `message`, and `field` and `code` if the upstream gave them.
    details: list[Detail]


def reason_in(body: Any) -> UpstreamReason:
    """Reads a body whose secrets are already masked. Shortening it first could leave half of a secret unmasked."""
    if _is_field_map(body):
        # The text is the whole body, because a body of an unknown shape can look like such a map.
        return UpstreamReason(_one_line(body, _MAX_LENGTH_OF_DETAILS), _first(_details(body, "")))
    if isinstance(body, list):
        headline, details = "", _first(_details(body, ""))
    elif isinstance(body, dict):
        levels = list(_unwrapped(body))
        headline = next(filter(None, map(_headline, reversed(levels))), "")
        details = _first(detail for level in levels for detail in _details_in(level))
    else:
        headline, details = "", []
    more = shorten(
        "; ".join(_in_words(detail) for detail in details if _adds_to(headline, detail)), _MAX_LENGTH_OF_DETAILS
    )
    text = f"{headline} ({more})" if headline and more else headline or more
    return UpstreamReason(text or ("" if body is None else _one_line(body, MAX_REASON_LENGTH)), details)


def _by_plain_key(fields: dict[str, Any]) -> dict[str, Any]:
    return {re.sub(r"[\W_]", "", key.lower()): value for key, value in fields.items()}


def _unwrapped(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the body and each error that it wraps, outermost first."""
    yield (fields := _by_plain_key(body))
    inner = next((fields[key] for key in _WRAPPER_KEYS if isinstance(fields.get(key), dict)), None)
    if inner and not _is_field_map(inner):
        yield from _unwrapped(inner)


def _message(fields: dict[str, Any]) -> str:
    values = (fields.get(key) for key in _MESSAGE_KEYS)
    # OData gives a message as {"lang": "en", "value": "..."}.
    texts = (value.get("value") if isinstance(value, dict) else value for value in values)
    return next((text for text in texts if isinstance(text, str) and text.strip()), "")


def _code(fields: dict[str, Any]) -> str:
    return next(
        (_one_line(fields[key], _MAX_NAME_LENGTH) for key in _CODE_KEYS if type(fields.get(key)) in (str, int)), ""
    )


def _headline(fields: dict[str, Any]) -> str:
    message, code = _one_line(_message(fields), MAX_REASON_LENGTH), _code(fields)
    return f"{message} [{code}]" if message and code and code not in message else message


def _field(fields: dict[str, Any]) -> str:
    for value in filter(None, map(fields.get, _FIELD_KEYS)):
        if isinstance(value, dict):
            return _field(_by_plain_key(value))
        return ".".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
    return ""


def _is_field_map(value: Any) -> bool:
    """Returns whether the value is like {"name": ["It is required."]}, as Django REST framework and Rails give."""
    if not isinstance(value, dict) or not all(isinstance(item, list | dict) for item in value.values()):
        return False
    return not {*_DETAIL_KEYS, *_WRAPPER_KEYS}.difference({"message"}).intersection(_by_plain_key(value))


def _details_in(fields: dict[str, Any]) -> Iterator[Detail]:
    if isinstance(fields.get("param"), str) and _message(fields):
        yield _detail(fields["param"], _message(fields), _code(fields))
    for key in _DETAIL_KEYS:
        value = fields.get(key)
        if isinstance(value, list) or (key in _MORE_TEXT_KEYS and isinstance(value, str) and value != _message(fields)):
            yield from _details(value, "")
        elif isinstance(value, dict) and (key not in (*_WRAPPER_KEYS, "message") or _is_field_map(value)):
            # Here "title" and "description" are the names of fields, and not of an error's parts.
            is_one_error = any(isinstance(value.get(each), str) for each in ("message", "msg", "detail"))
            yield from _details(value, "") if is_one_error else _details_by_field(value, "")
    # A list under any other key, such as Litestar's `extra`, counts if its items have messages.
    for value in (value for key, value in fields.items() if key not in _DETAIL_KEYS and isinstance(value, list)):
        yield from _details([item for item in value if isinstance(item, dict) and _message(_by_plain_key(item))], "")


def _details(value: Any, field: str) -> Iterator[Detail]:
    if isinstance(value, str) and value.strip():
        yield _detail(field, value, "")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            is_numbered = field and isinstance(item, dict) and _is_field_map(item)
            yield from _details(item, f"{field}.{index}" if is_numbered else field)
    elif isinstance(value, dict):
        fields = _by_plain_key(value)
        message, code = _message(fields), _code(fields)
        if message or code:
            yield _detail(_field(fields) or field, message or code, code if message else "")
            yield from _details([fields[key] for key in _DETAIL_KEYS if isinstance(fields.get(key), list)], field)
        else:
            yield from _details_by_field(value, field)


def _details_by_field(fields: dict[str, Any], parent: str) -> Iterator[Detail]:
    for key, item in fields.items():
        if not key.startswith("@"):
            yield from _details(item, parent if key in _NO_FIELD else f"{parent}.{key}".lstrip("."))


def _detail(field: str, message: str, code: str) -> Detail:
    parts = {
        "field": _one_line(field, _MAX_NAME_LENGTH),
        "message": _one_line(message, _MAX_DETAIL_LENGTH),
        "code": code,
    }
    return {key: text for key, text in parts.items() if text}


def _first(details: Iterator[Detail]) -> list[Detail]:
    return list(islice(details, _MAX_DETAILS))


def _adds_to(headline: str, detail: Detail) -> bool:
    return "field" in detail or detail.get("message") != headline


def _in_words(detail: Detail) -> str:
    return f"{detail['field']}: {detail.get('message', '')}" if "field" in detail else detail.get("message", "")


def _one_line(value: Any, limit: int) -> str:
    return shorten(" ".join(as_text(value)[: 20 * limit].split()), limit)
