"""Builds the MCP tool descriptions of skills, and of the gateway's three built-in tools."""

from functools import lru_cache
from typing import Any

from msgspec import Raw

from skills_app.discovery.skills import MAX_SENTENCE_LENGTH, SkillPage
from skills_app.formats import mcp
from skills_app.formats.jsontext import checked_to_json
from skills_app.gateway.mcp.content import declares_output_schema, wraps_result
from skills_app.manifests.manifest import Execution, Manifest
from skills_app.schemas.exporting import listed_input, listed_output, wrapped
from skills_app.schemas.schema import Node

_READ_ONLY_HINTS = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True, "openWorldHint": False}
DEFAULT_SEARCH_LIMIT = 5
# A person rarely decides within any client's timeout, and the OpenAI Agents SDK gives up after 5 seconds.
DEFAULT_APPROVAL_WAIT = 3
VERSION_META_KEY = "skillward/version"


def _built_in(name: str, title: str, description: str, hints: dict[str, bool], /, **inputs: Node) -> dict[str, Any]:
    """Describes a built-in tool. Only its first input is required."""
    schema = {"type": "object", "properties": inputs, "required": list(inputs)[:1], "additionalProperties": False}
    return {"name": name, "title": title, "description": description, "inputSchema": schema, "annotations": hints}


_BUILT_IN_TOOLS = (
    _built_in(
        mcp.FIND_TOOL,
        "Find a skill",
        f"Finds the skills that can do a task, with their input schemas. Then call one with {mcp.CALL_TOOL}.",
        _READ_ONLY_HINTS,
        query={"type": "string", "maxLength": MAX_SENTENCE_LENGTH, "description": "The task, in a sentence."},
        limit={"type": "integer", "minimum": 1, "maximum": 50, "default": DEFAULT_SEARCH_LIMIT},
    ),
    _built_in(
        mcp.CALL_TOOL,
        "Call a skill",
        f"Calls a skill that {mcp.FIND_TOOL} has found.",
        {hint: not value for hint, value in _READ_ONLY_HINTS.items()},
        name={"type": "string", "description": "The skill's name."},
        arguments={"type": "object", "additionalProperties": True, "description": "Its input, as input_schema says."},
    ),
    _built_in(
        mcp.RESULT_TOOL,
        "Collect a result",
        "Waits a while for a pending call, and gives its result. Use it again if the call is still pending."
        " It also reads on in a result that was cut short, or searches it.",
        _READ_ONLY_HINTS,
        call_id={"type": "string", "description": "From the result that was pending, or was cut short."},
        cursor={"type": "string", "description": "From the last part that you got, to get the next."},
        select={
            "type": "string",
            "description": "JMESPath over the whole result, such as items[?city=='Oslo'].name"
            " or lines(text)[?contains(@, 'refund')]",
        },
        wait={
            "type": "integer",
            "minimum": 0,
            "default": DEFAULT_APPROVAL_WAIT,
            "description": "The most seconds to wait for a person's approval.",
        },
    ),
)
BUILT_IN = {tool["name"]: tool for tool in _BUILT_IN_TOOLS}


def _annotations(execution: Execution) -> dict[str, bool]:
    effects = execution.side_effects
    adds_only = bool(effects) and all(effect.startswith(("creates_", "appends_", "reads_")) for effect in effects)
    stays_local = bool(effects) and all(effect in ("none", "writes_cache") or "_local" in effect for effect in effects)
    return {
        "readOnlyHint": execution.read_only,
        "destructiveHint": not (execution.read_only or adds_only),
        "idempotentHint": execution.repeatable,
        "openWorldHint": not stays_local,
    }


@lru_cache(maxsize=8192)
def tool_for(manifest: Manifest, *, is_stateless: bool = False) -> dict[str, Any]:
    """Describes a skill. The stateless revision requires that a 2020-12 schema keep its conditions."""
    tool = {
        "name": manifest.name,
        "title": manifest.title,
        "description": manifest.text_for_models,
        "inputSchema": listed_input(manifest.input_schema.root, may_keep_conditions=is_stateless),
        "annotations": _annotations(manifest.execution),
        "_meta": {VERSION_META_KEY: manifest.version},
    }
    if manifest.output_schema and declares_output_schema(manifest):
        schema = manifest.output_schema.root
        if listed := listed_output(wrapped(schema, "result") if wraps_result(manifest) else schema):
            tool["outputSchema"] = listed
    return tool


@lru_cache(maxsize=32)
def encoded_tools(
    page: SkillPage, without_output: frozenset[str] | None, *, is_first: bool, is_stateless: bool, lists_tasks: bool
) -> Raw:
    """`without_output` names the tools whose output schemas are left out. None stands for all."""
    tools = [tool_for(version.manifest, is_stateless=is_stateless) for version in page.versions]
    if lists_tasks:
        tools = [tool | {"execution": {"taskSupport": "optional"}} for tool in tools]
    for index, tool in enumerate(tools):
        if without_output is None or tool["name"] in without_output:
            tools[index] = {key: value for key, value in tool.items() if key != "outputSchema"}
    return Raw(checked_to_json([*tools, BUILT_IN[mcp.RESULT_TOOL]] if tools and is_first else tools))
