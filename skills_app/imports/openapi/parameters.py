"""Turns an operation's path, query, header and cookie parameters into inputs."""

import re
from typing import Any

from skills_app.imports.drafts import SkipError, holds_nul, snake_case, text_of
from skills_app.imports.openapi.inputs import RequestInputs
from skills_app.imports.openapi.media import (
    JSON,
    accept_header,
    examples_in,
    is_json,
    is_sendable,
    reply_types,
)
from skills_app.imports.openapi.parsing import ApiObject, listed, mapping
from skills_app.imports.openapi.schemas import with_alternative, with_default
from skills_app.messages import msg, shorten
from skills_app.schemas.schema import Node

# Documents use these to say that a path parameter spans several segments.
_KEEPS_SLASHES = ("allowReserved", "x-multi-segment", "x-ms-skip-url-encoding")
_FILE_PATH = re.compile(r"(^|[_-])(path|filepath|dir|directory)$")


def is_required(parameter: ApiObject) -> bool:
    return parameter.get("in") == "path" or parameter.get("required") in (True, "true")


def read_parameter(inputs: RequestInputs, parameter: ApiObject, path: str) -> None:
    location, name, required = parameter["in"], parameter["name"], is_required(parameter)
    if inputs.api.is_swagger and mapping(parameter.get("items")).get("type") == "array":
        return leave_out(inputs, parameter, msg("it is a list of lists"))
    node = _schema_of(inputs, parameter)
    if media_type := next(iter(mapping(parameter.get("content"))), None):
        is_compound = inputs.kinds_of(node) in ({"object"}, {"array"})
        style = ("json" if is_compound else "strict_json") if is_json(media_type) else None
        if style is None and not inputs.kinds_of(node).isdisjoint(("object", "array")):
            node = {"type": "string", "description": f"{node.get('description', '')} As {media_type}.".lstrip()}
    else:
        style = inputs.style_of(parameter, node, "form" if location in ("query", "cookie") else "simple")
        node = inputs.for_text(node, required)
    if parameter.get("allowEmptyValue") is True and location == "query" and not _takes_any_text(inputs, node):
        node = with_alternative(node, {"const": ""})
    is_file_path = location == "path" and not style and _FILE_PATH.search(snake_case(name))
    has_root = is_file_path and _takes_any_text(inputs, node) and _may_be_empty(inputs, name, path)
    if has_root:
        node = node | {"description": f'{node.get("description", "A path")} ("" is the top folder)'}
    field = inputs.bind(location, name, node, required, "file_path" if is_file_path else style)
    if has_root:
        inputs.list_under("allow_empty", field)
    if location in ("path", "query") and any(parameter.get(key) is True for key in _KEEPS_SLASHES):
        inputs.list_under("allow_reserved", field)
    if "examples" in node and (required or _examples_of(inputs, parameter)):
        inputs.example[field] = node["examples"][0]
    return None


def leave_out(inputs: RequestInputs, parameter: ApiObject, why: str) -> None:
    """Notes a parameter that cannot be sent, or skips the operation if it needs that parameter."""
    name = shorten(str(parameter.get("name")), 80)
    if is_required(parameter):
        raise SkipError(msg("Its parameter {name} cannot be sent: {why}.", name=name, why=why))
    inputs.notes.append(msg("Its optional parameter {name} is left out: {why}.", name=name, why=why))


def _holder(parameter: ApiObject) -> ApiObject:
    """Returns the object that has the parameter's schema and examples."""
    return next(map(mapping, mapping(parameter.get("content")).values()), None) or parameter


def _written_schema(inputs: RequestInputs, parameter: ApiObject) -> ApiObject:
    return mapping(_holder(parameter).get("schema")) or (parameter if inputs.api.is_swagger else {})


def _examples_of(inputs: RequestInputs, parameter: ApiObject) -> list[Any]:
    return [value for _, value in examples_in(inputs.api, _holder(parameter))][:3]


def _schema_of(inputs: RequestInputs, parameter: ApiObject) -> Node:
    written = _written_schema(inputs, parameter)
    node = inputs.schemas.dereference(inputs.schemas.convert(written))
    default = inputs.api.resolve(written).get("default")
    if description := text_of(parameter.get("description"), 1000):
        node = node | {"description": with_default(description, default)}
    if default is not None and not holds_nul(default):
        node = node | {"x-default": default}
    if examples := _examples_of(inputs, parameter):
        node = node | {"examples": examples}
    if isinstance(parameter.get("x-sensitive"), bool):
        node = node | {"x-sensitive": parameter["x-sensitive"]}
    return node


def _takes_any_text(inputs: RequestInputs, node: Node) -> bool:
    is_limited = node.get("minLength") or node.keys() & {"enum", "const", "pattern"}
    return not is_limited and "string" in (inputs.kinds_of(node) or {"string"})


def _may_be_empty(inputs: RequestInputs, name: str, path: str) -> bool:
    """Returns whether a file's path may be empty: not to change the top folder, or to reach another operation."""
    parent = path.removesuffix(f"/{{{name}}}")
    others = (mapping(inputs.api.root["paths"].get(each)) for each in (parent, f"{parent}/"))
    is_shadowed = any(inputs.method in item or "$ref" in item for item in others)
    return parent != path and not is_shadowed and (not inputs.writes or inputs.method == "post")


def media_types_in(inputs: RequestInputs, parameter: ApiObject) -> tuple[list[str], list[str]]:
    """Returns the only values that an Accept or Content-Type parameter allows, and its default and examples."""
    schema = inputs.api.resolve(_written_schema(inputs, parameter))
    allowed = [schema.get("const"), *listed(schema.get("enum"))]
    usual = [schema.get("default"), *_examples_of(inputs, parameter), schema.get("example")]
    return list(filter(is_sendable, allowed)), list(filter(is_sendable, [*usual, *listed(schema.get("examples"))]))


def read_accept(inputs: RequestInputs, operation: ApiObject, parameter: ApiObject | None) -> None:
    """Asks for the declared types of reply. An Accept parameter lets the caller ask for another."""
    types = reply_types(inputs.api, operation)
    # The runner's own header already prefers plain JSON, and accepts anything else.
    accept = "" if types[:1] in ([JSON], ["*/*"]) else accept_header(types)
    if parameter:
        allowed, usual = media_types_in(inputs, parameter)
        if allowed:
            accept = next(each for each in (*usual, *types, *allowed) if each in allowed)
        elif is_required(parameter):
            accept = next(iter((*usual, *types)), "")
        read_parameter(inputs, parameter | {"required": is_required(parameter) and not accept}, "")
    if accept:
        inputs.bindings["accept"] = accept
