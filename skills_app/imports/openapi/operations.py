"""Converts each operation of an OpenAPI document to a draft manifest."""

import re
from dataclasses import dataclass
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.imports.drafts import Draft, SkipError, describe_required, tags_of, text_of
from skills_app.imports.openapi.auth import auth_of
from skills_app.imports.openapi.document import Api, ApiObject, listed, mapping
from skills_app.imports.openapi.requests import RequestMapping, examples_in, is_json, is_text, unquoted
from skills_app.imports.openapi.schemas import SchemaConverter
from skills_app.manifests.endpoints import origin_of
from skills_app.messages import msg
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.samples import sample
from skills_app.schemas.schema import Node, Schema

_SIDE_EFFECTS = {
    "get": "reads_external_api",
    "post": "writes_external_api",
    "put": "writes_external_api",
    "patch": "writes_external_api",
    "delete": "deletes_external_data",
}
# These limit the size of a schema's $defs. In some APIs, every definition refers indirectly to all the others.
_MAX_INPUT_BYTES, _MAX_OUTPUT_BYTES = 200_000, 16_000
_MAX_EXAMPLES, _MAX_EXAMPLE_LENGTH = 3, 20_000
_TEXT = {"type": "string"}
_FILE_SCHEMA = {"type": "object", "properties": {"media_type": _TEXT, "base64": _TEXT}}


@dataclass
class _ResponseShape:
    schema: Node | None = None
    examples: list[Any] | None = None
    is_file: bool = False


class OperationConverter:
    def __init__(self, api: Api, base_url: str, prefix: str, auth: dict[str, Any] | None) -> None:
        """If `auth` is given, it replaces the document's security requirements."""
        self._api, self._base_url, self._prefix, self._auth = api, base_url, prefix.strip("_-"), auth
        self._inputs, self._outputs = SchemaConverter(api, for_input=True), SchemaConverter(api, for_input=False)

    def draft(self, method: str, path: str, item: ApiObject | SkipError) -> Draft:
        key = text_of(f"{method.upper()} {path}", 300)
        if isinstance(item, SkipError):
            return Draft(key, key, key, reason=str(item))
        operation = mapping(item[method])
        source = text_of(operation.get("operationId"), 300) or key
        draft = Draft(source, key, source if source.isascii() else key)
        try:
            draft.document = self._document(method, path, item, operation, draft.notes)
        except SkipError as skip:
            draft.reason = str(skip)
        except (TypeError, RecursionError):
            draft.reason = msg("A part of it is not of the type that OpenAPI prescribes, or refers to itself.")
        return draft

    def _server(self, item: ApiObject, operation: ApiObject) -> str:
        server = self._base_url or self._api.server_of(item, operation)
        if not re.match(r"https?://|\$\{", server, re.IGNORECASE):
            cause = msg("The document names no server by a full URL.")
            fix = msg("Give a base URL, such as https://api.example.com{path}", path=server.rstrip("/"))
            raise SkillwardError(Code.VALIDATION_FAILED, cause, fix, details=[{"path": "/base_url", "message": cause}])
        return server.rstrip("/")

    def _document(
        self, method: str, path: str, item: ApiObject, operation: ApiObject, notes: list[str]
    ) -> dict[str, Any]:
        if method not in _SIDE_EFFECTS:
            raise SkipError(msg("Skills do not send {method}.", method=method.upper()))
        if "${" in path:
            raise SkipError(msg("Its path holds what would be read as a variable."))
        api, server = self._api, self._server(item, operation)
        # Some documents tell operations on one path apart by a fragment, which is never sent.
        path = "/" + path.partition("#")[0].removeprefix("/")
        auth = auth_of(api, operation, self._prefix or api.title, server) if self._auth is None else self._auth
        request = RequestMapping(api, self._inputs, auth, notes)
        request.read(method, path, item, operation)
        result = self._result(operation, notes)

        given, is_complete = self._inputs.with_definitions(request.schema, _MAX_INPUT_BYTES)
        notes += [msg("Its deepest inputs are not checked: their schemas are too large.")] * (not is_complete)
        notes += describe_required(given)
        examples = _examples(request, given, result)
        contract = {"input_schema": given, "output_schema": result.schema, "examples": examples}
        execution = {
            "method": f"http_{method}",
            "endpoint": server + path,
            "auth": auth,
            "request": request.bindings,
            "reply_format": "base64" * result.is_file,
            "max_retries": int(method == "get"),
            "side_effects": [_SIDE_EFFECTS[method]],
        }
        summary, details = (text_of(operation.get(key) or item.get(key), 4000) for key in ("summary", "description"))
        title = summary or _in_words(text_of(operation.get("operationId"), 200)) or f"{method.upper()} {path}"
        is_deprecated = operation.get("deprecated") is True
        return {
            "title": text_of(" ".join(title.split()), 200),
            "description": details or text_of(title, 4000),
            **({"intent": summary} if summary and details else {}),
            "tags": tags_of(self._prefix, *listed(operation.get("tags")), is_deprecated and "deprecated"),
            "security_requirements": [{"network_access": origin_of(server)}],
            "contract": {key: value for key, value in contract.items() if value},
            "execution": {key: value for key, value in execution.items() if value},
        }

    def _result(self, operation: ApiObject, notes: list[str]) -> _ResponseShape:
        """Describes the operation's result, which has a schema only if every 2xx response is JSON with a schema."""
        successes = (reply for status, reply in mapping(operation.get("responses")).items() if status.startswith("2"))
        try:
            contents = [self._content(operation, reply) for reply in successes]
            media = [next((mapping(m) for kind, m in content.items() if is_json(kind)), None) for content in contents]
            all_media = [(kind, mapping(m)) for content in contents for kind, m in content.items()]
            if all_media and all(self._is_file(kind, m) for kind, m in all_media):
                return _ResponseShape(_FILE_SCHEMA, is_file=True)
            examples = [unquoted(value) for m in filter(None, media) for _, value in examples_in(self._api, m)]
            written = [self._outputs.dereference(self._outputs.convert(m and m.get("schema"))) for m in media]
            if not written or not all(each.keys() - {"description"} for each in written):
                return _ResponseShape(None, examples)
            distinct = list({to_json(each): each for each in written}.values())
            root = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
            return _ResponseShape(self._outputs.with_definitions(root, _MAX_OUTPUT_BYTES)[0], examples)
        except SkipError as skip:
            notes.append(msg("Its results are not checked. {why}", why=skip))
            return _ResponseShape()

    def _is_file(self, media_type: str, media: ApiObject) -> bool:
        schema = self._api.resolve(media.get("schema"))
        is_binary = schema.get("format") == "binary" or schema.get("type") == "file"
        return not is_text(media_type) and (is_binary or not is_json(media_type))

    def _content(self, operation: ApiObject, written: Any) -> ApiObject:
        reply = self._api.resolve(written)
        if not self._api.is_swagger or not {"schema", "examples"} & reply.keys():
            return mapping(reply.get("content"))
        examples = mapping(reply.get("examples"))
        kinds = listed(operation.get("produces", self._api.root.get("produces"))) or ["application/json"]
        return {
            kind: {"schema": reply.get("schema")} | ({"example": examples[kind]} if kind in examples else {})
            for kind in map(str, kinds)
        }


def _in_words(identifier: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]+", " ", identifier).strip().capitalize()


def _examples(request: RequestMapping, given: Node, result: _ResponseShape) -> list[dict[str, Any]]:
    """Returns manifest examples if the document has any. Required inputs that they lack get generated values."""
    if not (request.example or request.body_examples or result.examples):
        return []
    try:
        inputs, outputs = InputSchema(given), Schema(result.schema or {})
        fitting = [value for value in result.examples or () if outputs.validator.is_valid(value)]
        properties = given["properties"]
        own = {name: value for name, value in request.example.items() if inputs.part_accepts(properties[name], value)}
        required = {name: properties[name] for name in given["required"]}
        generated = mapping(sample(Schema(given | {"properties": required})))
    except ValueError:
        return []  # The schema's own check will say what is wrong with it.
    outcome = {"output": fitting[0]} if fitting and len(to_json(fitting[0])) <= _MAX_EXAMPLE_LENGTH else {}
    examples = [
        ({"query": summary} if summary else {}) | {"input": generated | own | body} | outcome
        for summary, body in request.body_examples or [("", {})]
    ]
    usable = (each for each in examples if inputs.accepts(each["input"]))
    return [each for each in usable if "\\u0000" not in to_json(each)][:_MAX_EXAMPLES]
