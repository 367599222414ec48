"""The request that reads a resource or gets a prompt, and the data that its result gives."""

from typing import Any

from skills_app.formats import content_blocks
from skills_app.formats.jsontext import as_text
from skills_app.formats.uri_templates import MAX_URI_LENGTH, has_dot_segment, template_of
from skills_app.manifests.manifest import Execution, Manifest
from skills_app.messages import msg
from skills_app.runners.base import Job
from skills_app.runners.mcp.failures import unusable_result
from skills_app.schemas.violations import Violation, invalid_input


def read_request(execution: Execution, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the method and its params. It runs at admission too, so a SkillwardError refuses the call."""
    if execution.resource:
        return "resources/read", {"uri": uri_for(execution, fields)}
    return "prompts/get", {"name": execution.prompt, "arguments": _as_texts(fields)}


def _as_texts(fields: dict[str, Any]) -> dict[str, str]:
    return {name: as_text(value) for name, value in fields.items() if value is not None}


def uri_for(execution: Execution, fields: dict[str, Any]) -> str:
    """Raises SkillwardError unless the upstream would read from the URI the very values that the rules have seen."""
    template, texts = template_of(execution.resource), _as_texts(fields)
    if not (values := {each.name: texts[each.name] for each in template.variables if each.name in texts}):
        return template.expand({})
    if sum(map(len, values.values())) > MAX_URI_LENGTH or len(uri := template.expand(values)) > MAX_URI_LENGTH:
        problem = msg("The URI would be longer than {limit:,} characters.", limit=MAX_URI_LENGTH)
        suggestion = msg("Give shorter values.")
    elif has_dot_segment(uri):
        problem = msg('No part of the URI\'s path can be "." or "..".')
        suggestion = msg("Give the path from the top folder.")
    elif template.match(uri) != values:
        problem = msg("In {template}, these values would be read as others.", template=template.text)
        suggestion = msg("Leave out of each value the characters that separate it from the next.")
    else:
        return uri
    raise invalid_input([Violation((), problem, suggestion)])


def read_data(result: dict[str, Any], manifest: Manifest, job: Job) -> dict[str, Any]:
    if manifest.execution.resource:
        if not content_blocks.holds_contents(result):
            raise unusable_result(msg("The resource's contents are not a list of texts and blobs."))
        return {"contents": result["contents"]}
    if not content_blocks.holds_messages(result):
        raise unusable_result(msg("The prompt's messages are not a list of roles with content."))
    described = {"description": result["description"]} if isinstance(result.get("description"), str) else {}
    return described | {"messages": result["messages"]}
