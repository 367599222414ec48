"""Converts each operation of an OpenAPI document to a draft manifest."""

import re
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.imports.drafts import Draft, SkipError, describe_required, holds_nul, tags_of, text_of
from skills_app.imports.openapi.auth import auth_of
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.inputs import RequestInputs
from skills_app.imports.openapi.parsing import ApiObject, listed, mapping
from skills_app.imports.openapi.requests import read_request
from skills_app.imports.openapi.responses import ResponseShape, read_responses
from skills_app.imports.openapi.schemas import SchemaConverter
from skills_app.manifests.endpoints import origin_of
from skills_app.messages import msg
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.samples import sample
from skills_app.schemas.schema import Node, Schema

_SIDE_EFFECTS = {
    "get": "reads_external_api",
    "head": "reads_external_api",
    "options": "reads_external_api",
    "post": "writes_external_api",
    "put": "writes_external_api",
    "patch": "writes_external_api",
    "delete": "deletes_external_data",
}
# This limits the size of a schema's $defs. In some APIs, every definition refers indirectly to all the others.
_MAX_INPUT_BYTES = 200_000
_MAX_EXAMPLES, _MAX_EXAMPLE_LENGTH = 3, 20_000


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
        request = RequestInputs(api, self._inputs, method, notes)
        path = read_request(request, path, item, operation, auth)
        # A reply to HEAD has no body, although documents often repeat that of GET.
        result = ResponseShape() if method == "head" else read_responses(api, self._outputs, operation, notes)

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
            "on_invalid_output": "pass" * bool(result.schema),
            "max_retries": int(not request.writes),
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


def _in_words(identifier: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]+", " ", identifier).strip().capitalize()


def _examples(request: RequestInputs, given: Node, result: ResponseShape) -> list[dict[str, Any]]:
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
    return [each for each in usable if not holds_nul(each)][:_MAX_EXAMPLES]
