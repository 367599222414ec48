"""The input schemas of an MCP server's resources and prompts, which list variables and arguments instead."""

from typing import Any

from skills_app.formats.uri_templates import Variable, template_of
from skills_app.imports.drafts import SkipError, text_of
from skills_app.manifests.checks.resources import uri_problem
from skills_app.messages import msg
from skills_app.schemas.schema import Node


def resource_inputs(uri: str, resource: dict[str, Any]) -> Node:
    if problem := uri_problem(uri):
        raise SkipError(problem)
    variables = template_of(uri).variables
    if variables and "uri" in resource and "uriTemplate" not in resource:
        raise SkipError(msg("Its URI has braces, but it is not listed as a template."))
    required = [each.name for each in variables if each.is_required]
    return _object({each.name: _variable_schema(each) for each in variables}, required)


def _variable_schema(variable: Variable) -> Node:
    schema: Node = {"type": "string", "description": f"The value of {variable.name} in the resource's URI."}
    return schema | ({"minLength": 1} if variable.is_required and not variable.has_slashes else {})


def prompt_inputs(prompt: dict[str, Any]) -> Node:
    arguments = prompt.get("arguments") or []
    if not (isinstance(arguments, list) and all(isinstance(a, dict) and text_of(a.get("name"), 9) for a in arguments)):
        raise SkipError(msg("Its arguments are not a list of objects with names."))
    required = dict.fromkeys(each["name"] for each in arguments if each.get("required") is True)
    return _object({each["name"]: _argument_schema(each) for each in arguments}, list(required))


def _argument_schema(argument: dict[str, Any]) -> Node:
    texts = {key: text_of(argument.get(key), 4000) for key in ("title", "description")}
    return {"type": "string"} | {key: text for key, text in texts.items() if text}


def _object(properties: dict[str, Node], required: list[str]) -> Node:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
