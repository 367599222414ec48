"""Flattens an operation's parameters and body into top-level inputs, with bindings that map them back to a request."""

import contextlib
import re
from typing import Any

from skills_app.formats.jsontext import JsonError, as_floats, parse_json
from skills_app.imports.drafts import SkipError, text_of
from skills_app.imports.openapi.document import Api, ApiObject, listed, mapping
from skills_app.imports.openapi.schemas import SchemaConverter, Shape
from skills_app.limits import Limits
from skills_app.manifests.checks.http import is_reserved
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg, shorten
from skills_app.schemas.schema import Node, types_of

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_LOCATIONS = ("path", "query", "header", "cookie")
_STYLES = {"spaceDelimited": "space", "pipeDelimited": "pipe", "deepObject": "deep"}
_SWAGGER_STYLES = {"csv": "comma", "ssv": "space", "tsv": "tab", "pipes": "pipe"}


def is_json(media_type: str) -> bool:
    return bool(re.search(r"[/+]json\b|^(\*|application)/\*$", media_type))


def is_text(media_type: str) -> bool:
    return bool(re.search(r"^text/|[/+-](xml|yaml|graphql|sql|ndjson|javascript)\b", media_type))


def examples_in(api: Api, holder: ApiObject) -> list[tuple[str, Any]]:
    """Returns (summary, value) for each example of a parameter or a media type."""
    found = [("", holder[key]) for key in ("example", "x-example") if key in holder]
    for example in map(api.resolve, mapping(holder.get("examples")).values()):
        found += [(text_of(example.get("summary"), 200), example["value"])] if "value" in example else []
    return found


def unquoted(example: Any) -> Any:
    """Parses an example that is JSON inside a string, as many documents write it. Returns other examples unchanged."""
    if isinstance(example, str) and example.lstrip().startswith(("{", "[")):
        with contextlib.suppress(JsonError):
            return as_floats(parse_json(example, Limits.nesting))
    return example


class RequestMapping:
    def __init__(self, api: Api, schemas: SchemaConverter, auth: dict[str, Any], notes: list[str]) -> None:
        self._api, self._schemas, self._notes = api, schemas, notes
        self._execution = Execution(auth=auth)
        self.schema: Node = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
        self.bindings: dict[str, Any] = {}
        # `example` maps inputs to their parameters' examples. `body_examples` has (summary, inputs) for each body.
        self.example: dict[str, Any] = {}
        self.body_examples: list[tuple[str, dict[str, Any]]] = []

    def read(self, method: str, path: str, item: ApiObject, operation: ApiObject) -> None:
        written = map(self._api.resolve, [*listed(item.get("parameters")), *listed(operation.get("parameters"))])
        placeholders = re.findall(r"{([^{}/]+)}", path)
        implied = [{"name": name, "in": "path", "schema": {"type": "string"}} for name in placeholders]
        # If a parameter is defined twice the later definition wins, so the operation's overrides the path item's.
        by_key = {
            (each.get("in"), str(each.get("name")).lower() if each.get("in") == "header" else each.get("name")): each
            for each in (*implied, *written)
        }
        for location in _LOCATIONS:
            for parameter in by_key.values():
                if parameter.get("in") == location and (location != "path" or f"{{{parameter.get('name')}}}" in path):
                    self._read_parameter(location, parameter)
        if self._api.is_swagger:
            body = self._swagger_body(list(by_key.values()), operation)
        else:
            body = self._api.resolve(operation.get("requestBody"))
        if mapping(body.get("content")):
            self._read_body(body, allow_extra_inputs=method not in ("get", "delete"))
        elif method not in ("get", "delete"):
            self.bindings["body_format"] = "none"

    def _add_input(self, location: str, name: str, node: Node, is_required: bool) -> str:
        field = name
        while field in self.schema["properties"]:
            field = f"{location}_{field}"
        self.schema["properties"][field] = node
        self.schema["required"] += [field] * is_required
        return field

    def _bind(self, location: str, name: str, node: Node, is_required: bool, style: str | None) -> str:
        field = self._add_input(location, name, node, is_required)
        self.bindings.setdefault(location, {})[name] = f"input.{field}"
        if style:
            self.bindings.setdefault("styles", {})[field] = style
        return field

    def _read_parameter(self, location: str, parameter: ApiObject) -> None:
        name, is_required = parameter.get("name"), location == "path" or parameter.get("required") in (True, "true")
        if not isinstance(name, str) or not name:
            raise SkipError(msg("One of its parameters has no name."))
        sets_media_type = location == "header" and name.lower() in ("accept", "content-type")
        if is_reserved(self._execution, location, name) or sets_media_type:
            if name.lower() == "authorization" and not self._execution.auth:
                self._notes.append(msg("No input may set its Authorization header. Give the import its own auth."))
            return
        if location == "cookie":
            if is_required:
                raise SkipError(msg("It needs the cookie {name}, and skills send no cookies.", name=shorten(name, 80)))
            return
        media = next(map(mapping, mapping(parameter.get("content")).values()), None)
        written = (media or parameter).get("schema") or {k: v for k, v in parameter.items() if self._api.is_swagger}
        node = self._schemas.dereference(self._schemas.convert(written))
        if description := text_of(parameter.get("description"), 1000):
            node = node | {"description": description}
        if (default := self._api.resolve(written).get("default")) is not None and not isinstance(default, dict):
            node = node | {"default": default}
        if examples := [value for _, value in examples_in(self._api, media or parameter)][:3]:
            node = node | {"examples": examples}
        style = "json" if media else self._style(parameter, node, "form" if location == "query" else "simple")
        field = self._bind(location, name, node, is_required, style)
        if examples or (is_required and "examples" in node):
            self.example[field] = node["examples"][0]

    def _style(self, written: ApiObject, node: Node, default_style: str) -> str | None:
        branches = [node, *map(self._schemas.dereference, [*node.get("anyOf", ()), *node.get("allOf", ())])]
        kinds = {*types_of(branches), *("object" for branch in branches if "properties" in branch)}
        if kinds.isdisjoint(("array", "object")):
            return None
        if self._api.is_swagger:
            return _SWAGGER_STYLES.get(written.get("collectionFormat", "csv"))
        style = written.get("style", default_style)
        if style == "deepObject" or (style in _STYLES and not written.get("explode")):
            return _STYLES[style]
        if style in ("matrix", "label"):
            raise SkipError(msg("A parameter has the style {style}, which is not supported.", style=style))
        if style == "simple" or written.get("explode") is False:
            return "comma"
        return "spread" if "object" in kinds else None

    def _swagger_body(self, parameters: list[ApiObject], operation: ApiObject) -> ApiObject:
        """Converts Swagger 2.0's body or formData parameters to an OpenAPI 3 requestBody."""
        consumes = [str(each) for each in listed(operation.get("consumes", self._api.root.get("consumes")))]
        if body := next((each for each in parameters if each.get("in") == "body"), None):
            media_types = [each for each in consumes if not each.startswith((_FORM, _MULTIPART))]
            return body | {"content": dict.fromkeys(media_types or ["application/json"], body)}
        if not (fields := {str(each.get("name")): each for each in parameters if each.get("in") == "formData"}):
            return {}
        has_file = any(each.get("type") == "file" for each in fields.values())
        media_type = _MULTIPART if has_file or (_MULTIPART in consumes and _FORM not in consumes) else _FORM
        return {"required": True, "content": {media_type: {"schema": {"properties": fields}, "encoding": fields}}}

    def _read_body(self, body: ApiObject, *, allow_extra_inputs: bool) -> None:
        media_type, body_format = _best_media_type(list(body["content"]))
        media = mapping(body["content"][media_type])
        node = self._schemas.convert(media.get("schema"))
        examples = examples_in(self._api, media)
        examples = examples or [("", value) for value in self._schemas.dereference(node).get("examples", ())]
        examples = examples if body_format == "text" else [(summary, unquoted(value)) for summary, value in examples]
        if body_format != "json":
            self.bindings["body_format"] = body_format
        if body_format in ("json", "text") and "*" not in media_type and media_type != "application/json":
            self.bindings.setdefault("header", {})["Content-Type"] = {"value": media_type}
        shape = None if body_format == "text" else self._schemas.shape_of(node)
        is_free_form = shape and (not shape.properties or shape.additional is not None)
        # If a body's arbitrary fields became top-level inputs, a misspelled parameter would pass as one of them.
        if shape and (not is_free_form or (allow_extra_inputs and (shape.properties or body_format != "json"))):
            # OpenAPI reads a missing `required` as false, but documents mostly leave it out by mistake.
            is_required = body.get("required") is not False
            self.bindings |= {"omit_empty_body": True} if shape.required and not is_required else {}
            fields = self._read_fields(shape, body_format, mapping(media.get("encoding")), is_required)
            for summary, value in examples:
                if isinstance(value, dict):
                    names = [name for name in value if name in fields or is_free_form]
                    self.body_examples.append((summary, {str(fields.get(name, name)): value[name] for name in names}))
        elif body_format == "json" and self._is_file(node):
            raise SkipError(msg("Its body is a file, and skills send only text."))
        elif body_format in ("json", "text"):
            node = {"type": "string"} if body_format == "text" else self._schemas.dereference(node)
            described = {"description": text_of(body.get("description"), 1000) or f"The body, as {media_type}."}
            field = self._add_input("body", "body", described | node, body.get("required") is True)
            self.bindings["whole_body"] = f"input.{field}"
            self.body_examples = [(summary, {field: value}) for summary, value in examples]
        else:
            raise SkipError(msg("Its {type} body is not made of fields.", type=media_type))

    def _is_file(self, node: Node, depth: int = 0) -> bool:
        """Returns whether the schema describes a file, a list of files, or a file that may be null."""
        node = self._schemas.dereference(node)
        parts = [*node.get("anyOf", ()), *node.get("allOf", ()), node.get("items", {})] if depth < 3 else []
        return node.get("format") == "binary" or any(self._is_file(part, depth + 1) for part in parts)

    def _read_fields(self, shape: Shape, body_format: str, encodings: ApiObject, is_required: bool) -> dict[str, str]:
        """Adds an input for each field of the body, and returns the inputs' names by field name."""
        fields, files = {}, []
        for name in dict.fromkeys([*shape.properties, *shape.required]):
            node = shape.properties.get(name, {})
            resolved, style = self._schemas.dereference(node), None
            if body_format == "multipart" and self._is_file(node):
                files.append(name)
                continue
            if body_format == "form" and (name in encodings or self._api.is_swagger):
                style = self._style(mapping(encodings.get(name)), resolved, "form")
            fields[name] = self._bind("body", name, node, is_required and name in shape.required, style)
        if files and (not fields or not set(files).isdisjoint(shape.required)):
            raise SkipError(msg("It uploads a file ({names}), and skills send only text.", names=", ".join(files)))
        if files:
            self._notes.append(msg("Its optional files are left out: {names}.", names=shorten(", ".join(files), 200)))
        if shape.has_alternatives:
            note = msg("Its body has several forms. The skill takes the fields of all; the upstream judges.")
            self._notes.append(note)
        if shape.additional is not None or not shape.properties:
            self.schema["additionalProperties"] = shape.additional or True
        return fields


def _best_media_type(available: list[str]) -> tuple[str, str]:
    tests = (
        ("json", "application/json".__eq__),
        ("json", is_json),
        ("form", _FORM.__eq__),
        ("multipart", _MULTIPART.__eq__),
        ("text", is_text),
    )
    for body_format, suits in tests:
        for media_type in available:
            if suits(media_type.partition(";")[0].strip().lower()):
                return media_type, body_format
    raise SkipError(msg("Its body is {types}, and skills send only text.", types=shorten(", ".join(available), 200)))
