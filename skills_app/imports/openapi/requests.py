"""Flattens an operation's parameters and body into top-level inputs, with bindings that map them back to a request."""

import re
from typing import Any

from skills_app.formats.jsontext import to_json
from skills_app.imports.drafts import SkipError
from skills_app.imports.openapi.bodies import BodyReader, format_of
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.inputs import RequestInputs
from skills_app.imports.openapi.media import FORM, JSON, MULTIPART
from skills_app.imports.openapi.parameters import is_required, leave_out, media_types_in, read_accept, read_parameter
from skills_app.imports.openapi.parsing import ApiObject, listed, mapping
from skills_app.manifests.checks.http import is_reserved
from skills_app.manifests.manifest import METHODS_WITH_BODY, Execution
from skills_app.messages import msg, shorten

_LOCATIONS = ("path", "query", "header", "cookie", "querystring")
# Some documents keep their router's syntax, as in {+name}, {name+}, {name:path} or {name=shelves/*}.
_PLACEHOLDER = re.compile(r"{([+*]?)([^{}/:=+*]+)([+*]|[:=][^{}]*)?}")


def read_request(inputs: RequestInputs, path: str, item: ApiObject, operation: ApiObject, auth: dict[str, Any]) -> str:
    """Fills in `inputs`, and returns the path as a manifest's endpoint writes it."""
    api, execution = inputs.api, Execution(auth=auth)
    written = list(map(api.resolve, [*listed(item.get("parameters")), *listed(operation.get("parameters"))]))
    path, in_path = _path_parameters(path, [each for each in written if each.get("in") == "path"])
    # If a parameter is defined twice the later definition wins, so the operation's overrides the path item's.
    by_key = {
        (each.get("in"), str(each.get("name")).lower() if each.get("in") == "header" else each.get("name")): each
        for each in (*in_path, *(each for each in written if each.get("in") != "path"))
    }
    accept, content_type = by_key.pop(("header", "accept"), None), by_key.pop(("header", "content-type"), None)
    for parameter in (each for location in _LOCATIONS for each in by_key.values() if each.get("in") == location):
        if not isinstance(name := parameter.get("name"), str) or not name:
            raise SkipError(msg("One of its parameters has no name."))
        if parameter["in"] == "querystring":
            leave_out(inputs, parameter, msg("it stands for the whole query"))
        elif not is_reserved(execution, parameter["in"], name):
            read_parameter(inputs, parameter, path)
        elif name.lower() == "authorization" and not auth:
            inputs.notes.append(msg("No input may set its Authorization header. Give the import its own auth."))
        elif name.lower() == "cookie" and not auth:
            leave_out(inputs, parameter, msg("no input may set the whole Cookie header"))
    known = (*_LOCATIONS, "body", "formData") if api.is_swagger else _LOCATIONS
    for parameter in (each for each in by_key.values() if each.get("in") not in known):
        place = shorten(to_json(parameter.get("in")), 40)
        leave_out(inputs, parameter, msg('its "in" is {place}, which this version of OpenAPI lacks', place=place))
    read_accept(inputs, operation, accept)

    parameters = list(by_key.values())
    body = _swagger_body(api, parameters, operation) if api.is_swagger else api.resolve(operation.get("requestBody"))
    if mapping(body.get("content")):
        (reader := BodyReader(inputs, body)).read()
        if content_type and reader.format in ("json", "ndjson", "text"):
            _read_content_type(inputs, content_type, reader, body)
        return path
    if f"http_{inputs.method}" in METHODS_WITH_BODY:
        inputs.bindings["body_format"] = "none"
    if content_type and is_required(content_type):
        allowed, usual = media_types_in(inputs, content_type)
        inputs.bindings.setdefault("header", {})["Content-Type"] = {"value": next(iter(allowed + usual), JSON)}
    return path


def _path_parameters(path: str, written: list[ApiObject]) -> tuple[str, list[ApiObject]]:
    """Returns the path with plain placeholders, and a parameter for each, even if the document declares none."""
    declared, found = {each.get("name"): each for each in written}, []
    # Fastify names the rest of a path "*".
    path, declared["wildcard+"] = path.replace("{*}", "{wildcard+}"), declared.get("*", {})

    def plain(match: re.Match[str]) -> str:
        before, name, after = match[1], match[2], match[3] or ""
        implied = {"in": "path", "schema": {"type": "string"}}
        spans_segments = before or after in ("+", "*", ":path", ":.*", ":.+") or re.match(r"=.*(/|\*\*)", after)
        parameter = declared.get(match[0][1:-1]) or declared.get(name) or implied
        found.append(parameter | {"name": name} | ({"allowReserved": True} if spans_segments else {}))
        return f"{{{name}}}"

    # A URI template's query, such as {?page}, only repeats the query parameters.
    return _PLACEHOLDER.sub(plain, re.sub(r"{[?&][^{}]*}", "", path)), found


def _read_content_type(inputs: RequestInputs, parameter: ApiObject, reader: BodyReader, body: ApiObject) -> None:
    """Offers only the types that fit the body's format. With another, the upstream would not read what rules saw."""
    allowed, usual = media_types_in(inputs, parameter)
    candidates = [
        *(each for each in usual if each in (allowed or usual)),
        reader.media_type,
        *allowed,
        *body["content"],
    ]
    fitting = [each for each in dict.fromkeys(candidates) if format_of(each) == reader.format and "*" not in each]
    if fitting := [each for each in fitting if each in allowed] or fitting:
        node = {"type": "string", "enum": fitting, "description": f"The body's type. Without it, {fitting[0]} is sent."}
        inputs.bind("header", parameter["name"], node, False)
        inputs.bindings["content_type"] = fitting[0]


def _swagger_body(api: Api, parameters: list[ApiObject], operation: ApiObject) -> ApiObject:
    """Converts Swagger 2.0's body or formData parameters to an OpenAPI 3 requestBody."""
    consumes = [str(each) for each in listed(operation.get("consumes", api.root.get("consumes")))]
    if body := next((each for each in parameters if each.get("in") == "body"), None):
        media_types = [each for each in consumes if not each.startswith((FORM, MULTIPART))]
        return body | {"content": dict.fromkeys(media_types or [JSON], body)}
    if not (fields := {str(each.get("name")): each for each in parameters if each.get("in") == "formData"}):
        return {}
    has_file = any("file" in (each.get("type"), mapping(each.get("items")).get("type")) for each in fields.values())
    formats = set(map(format_of, consumes))
    media_type = MULTIPART if has_file or ("multipart" in formats and "form" not in formats) else FORM
    return {"required": True, "content": {media_type: {"schema": {"properties": fields}, "encoding": fields}}}
