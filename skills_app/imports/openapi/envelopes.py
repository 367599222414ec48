"""Proposes `response.error_when` for an operation whose document shows that it reports errors with status 200.

A wrong proposal would turn a result into an error. So none is made where the fields could be a record's own data.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from skills_app.imports.drafts import snake_case
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.media import examples_in, is_json, unquoted
from skills_app.imports.openapi.parsing import ApiObject, listed, mapping
from skills_app.imports.openapi.responses import content_of
from skills_app.messages import msg

# Fields are compared in lower case and without separators, so that errCode and err_code are both "errcode".
_FLAGS = ("ok", "success", "issuccess")
_ERROR_CODES = ("errcode", "errno", "errorcode")
_CODES = ("code", "ret", "retcode", "resultcode", "statuscode")
_ERROR_MESSAGES = ("errmsg", "errormsg", "errormessage", "error", "errors")
_MESSAGES = (*_ERROR_MESSAGES, "msg", "message", "messages", "retmsg", "resultmsg")
_PAYLOADS = ("data", "result", "results", "payload", "rows")
_ENVELOPE_FIELDS = {
    *(*_FLAGS, *_ERROR_CODES, *_CODES, *_MESSAGES, *_PAYLOADS, "description", "warning", "requestid", "traceid"),
    *("logid", "timestamp", "time", "total", "count", "page", "pagesize", "hasmore", "nextcursor"),
}
_RECORD_FIELDS = {"id", "uuid", "sid", "status", "state", "createdat", "startedat", "finishedat", "duration", "jobid"}
_HTTP_SUCCESSES = [200, 201, 202, 204]
_SUCCESS = r"(?:success\w*|succeeded|ok\b|no error|成功|正常)"
_NAMED_SUCCESS = re.compile(
    rf"(?<![\w.-])(?<!non )(?<!not )(?<!than )(\d{{1,9}})[\s:=：\-\"'`)(（]*(?:(?:means|is|for|on|indicates|if)\s+"
    rf"|表示|代表|为|即)?(?:请求|操作|调用)?{_SUCCESS}|(?<![a-z不未]){_SUCCESS}(?:时?为|时?返回| is) ?(\d{{1,9}})\b",
    re.IGNORECASE | re.ASCII,
)
_NONZERO_FAILS = re.compile(r"non-? ?(zero|0)|非 ?[0零]", re.IGNORECASE)
_FAILURE_CODE = re.compile(r"\d|err|fail|invalid|denied|forbidden|unauthori|not.?found", re.IGNORECASE)
_MAX_DEPTH = 4


@dataclass(frozen=True)
class Proposal:
    response: dict[str, str]
    note: str


@dataclass(frozen=True)
class _ReplyField:
    name: str
    schema: ApiObject
    # The values that the examples of whole replies give it.
    examples: list[Any]

    @property
    def path(self) -> str:
        return f"response.body.{self.name}" if self.name.isidentifier() else f"response.body[{json.dumps(self.name)}]"

    @property
    def types(self) -> set[str]:
        written = listed(self.schema.get("type")) or [self.schema.get("type")]
        seen = {bool: "boolean", int: "integer", str: "string"}
        shown = {seen[type(value)] for value in self.values if type(value) in seen}
        return {kind for kind in written if isinstance(kind, str)} - {"null"} or shown

    @property
    def values(self) -> list[Any]:
        own = [self.schema[key] for key in ("const", "default", "example") if key in self.schema]
        return [*own, *listed(self.schema.get("examples")), *self.examples, *listed(self.schema.get("enum"))]

    @property
    def is_scalar(self) -> bool:
        return not self.types.isdisjoint(("string", "integer", "number", "boolean"))


_Fields = dict[str, _ReplyField]


def propose_error_when(api: Api, path: str, operation: ApiObject) -> Proposal | None:
    responses = mapping(operation.get("responses"))
    successes = [reply for status, reply in responses.items() if status.startswith("2")]
    fields = _reply_fields(api, operation, successes or [responses.get("default")])
    if not (
        response := _graphql(path, fields) or _error_code(fields) or _flag(api, operation, fields) or _code(fields)
    ):
        return None
    note = msg(
        "A 2xx reply counts as an error when {condition}. Check that this is so.", condition=response["error_when"]
    )
    return Proposal(response, note)


def _graphql(path: str, fields: _Fields) -> dict[str, str]:
    is_shaped_so = {"data", "errors"} <= {each.name for each in fields.values() if not each.is_scalar}
    if fields.keys() <= {"data", "errors", "extensions"} and (is_shaped_so or path.rstrip("/").endswith("/graphql")):
        return {"error_when": "size(response.body.errors) > 0 && response.body.?data.orValue(null) == null"}
    return {}


def _error_code(fields: _Fields) -> dict[str, str]:
    code, message = _first(fields, _ERROR_CODES), _first(fields, _ERROR_MESSAGES)
    if not code or not message or not code.is_scalar:
        return {}
    # APIs that spell it errmsg put their data beside it. Longer names are also common in records of failed jobs.
    if not (_is_envelope(fields) or ("errmsg" in fields and _RECORD_FIELDS.isdisjoint(fields))):
        return {}
    successes = _success_codes(code) or ([] if "string" in code.types else [0])
    return {"error_when": _is_none_of(code, successes)} if successes else {}


def _flag(api: Api, operation: ApiObject, fields: _Fields) -> dict[str, str]:
    if not (flag := _first(fields, _FLAGS)) or flag.types != {"boolean"}:
        return {}
    # Slack's document describes the success with `ok` fixed to true, and the failure as the default response.
    is_fixed = flag.schema.get("const") is True or flag.schema.get("enum") == [True]
    default = _reply_fields(api, operation, [mapping(operation.get("responses")).get("default")])
    is_flat = flag.name == "ok" and "error" in fields and _RECORD_FIELDS.isdisjoint(fields) and "name" not in fields
    is_wrapper = _is_envelope(fields) and _first(fields, (*_MESSAGES, *_PAYLOADS))
    if is_wrapper or is_flat or (is_fixed and _first(default, _FLAGS)):
        return {"error_when": f"{flag.path} == false"}
    return {}


def _code(fields: _Fields) -> dict[str, str]:
    code, payload = _first(fields, _CODES), _first(fields, _PAYLOADS)
    if not code or not code.is_scalar or not _first(fields, _MESSAGES) or not _is_envelope(fields):
        return {}
    if successes := _success_codes(code):
        response = {"error_when": _is_none_of(code, successes)}
        # Many APIs give 500 for any refusal, which must not pass for an outage unless the document says so.
        if re.search(r"\bHTTP\b", str(code.schema.get("description")), re.IGNORECASE) and "string" not in code.types:
            response["error_status"] = f"{code.path} >= 400 && {code.path} <= 599 ? {code.path} : 400"
        return response
    if "string" in code.types or not (payload or "msg" in fields):
        return {}
    # The document does not say which code is success. It is nearly always 0 or 200, and a reply with data is kept.
    condition = _is_none_of(code, [0, *_HTTP_SUCCESSES])
    if payload and payload.name.isidentifier():
        condition += f" && response.body.?{payload.name}.orValue(null) in [null, '', [], {{}}]"
    return {"error_when": condition}


def _success_codes(code: _ReplyField) -> list[Any]:
    """Returns the values that the document shows to mean success."""
    description = str(code.schema.get("description", ""))[:2000]
    named = [before or after for before, after in _NAMED_SUCCESS.findall(description)]
    named = named or ["0"] * bool(_NONZERO_FAILS.search(description))
    shown = [str(value) for value in code.values if re.fullmatch(r"0+|200+|ok|success", str(value), re.IGNORECASE)]
    if "string" in code.types:
        # A word such as "accepted" among the choices may be a success too.
        others = (str(each) for each in listed(code.schema.get("enum")) if each not in (*named, *shown))
        return list(dict.fromkeys(named or shown)) if all(map(_FAILURE_CODE.search, others)) else []
    # A generator writes 0 as the example of any integer, so 0 in an example does not rule out 200.
    numbers = list(map(int, named)) or [*(int(each) for each in shown if each.isdigit()), *[200] * ("0" in shown)]
    return list(dict.fromkeys([*numbers, *_HTTP_SUCCESSES * (200 in numbers)]))


def _is_none_of(code: _ReplyField, successes: list[Any]) -> str:
    """A code may arrive as a number or as text, whatever the document says. A null or a missing one is no error."""
    texts = [*map(str, successes), *[""] * ("string" in code.types)]
    return f"!(string({code.path}) in {json.dumps(texts)})" if texts[1:] else f'string({code.path}) != "{texts[0]}"'


def _first(fields: _Fields, names: tuple[str, ...]) -> _ReplyField | None:
    return next((fields[name] for name in names if name in fields), None)


def _is_envelope(fields: _Fields) -> bool:
    """Returns whether the reply only wraps its data. A plain value of its own makes it a record."""
    return all(name in _ENVELOPE_FIELDS or not each.is_scalar for name, each in fields.items())


def _reply_fields(api: Api, operation: ApiObject, replies: list[Any]) -> _Fields:
    schemas: ApiObject = {}
    examples: list[ApiObject] = []
    for reply in replies:
        for media_type, media in content_of(api, operation, reply).items():
            if is_json(media_type):
                schema = api.resolve(mapping(media).get("schema"))
                schemas = _properties(api, schema, 0) | schemas
                values = [schema.get("example"), *(value for _, value in examples_in(api, mapping(media)))]
                examples += [mapping(unquoted(value)) for value in values]
    names = schemas or dict.fromkeys(name for example in examples for name in example)
    return {
        re.sub("[_-]", "", snake_case(name)) or name: _ReplyField(
            name, schemas.get(name, {}), [example[name] for example in examples if name in example]
        )
        for name in names
    }


def _properties(api: Api, schema: ApiObject, depth: int) -> ApiObject:
    """Returns the top-level fields of a schema and of the schemas that it combines."""
    found = {name: _flattened(api, part) for name, part in mapping(schema.get("properties")).items()}
    for part in _parts(api, schema) if depth < _MAX_DEPTH else ():
        found = _properties(api, part, depth + 1) | found
    return found


def _parts(api: Api, schema: ApiObject) -> list[ApiObject]:
    return [api.resolve(part) for keyword in ("allOf", "anyOf", "oneOf") for part in listed(schema.get(keyword))]


def _flattened(api: Api, written: Any) -> ApiObject:
    """Returns a field's schema, with the type that it may have only in a part, as a nullable field has."""
    schema = api.resolve(written)
    return next((part for part in _parts(api, schema) if part.get("type") != "null"), {}) | schema
