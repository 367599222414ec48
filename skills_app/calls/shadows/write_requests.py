"""Describes the request that a version makes for an input, so that two writes can be compared without sending one."""

import re
from typing import Any

from skills_app.calls.checks.routing import Audience
from skills_app.calls.checks.workflow_steps import resolve_step
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.formats.jsontext import as_text
from skills_app.manifests.bindings import sql_parameters
from skills_app.manifests.composition import workflow_result
from skills_app.manifests.manifest import PLACES, Manifest
from skills_app.manifests.placement import layout_of, placed_values
from skills_app.manifests.steps import template_scope
from skills_app.manifests.templates import fill

_PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}]+)\}")

# For each skill, the results of the original workflow's steps that called it, in order.
StepResults = dict[str, list[Any]]


def results_by_skill(original: Manifest, by_key: dict[str, Any]) -> StepResults:
    results: StepResults = {}
    for step in original.steps:
        results.setdefault(step.skill, []).append(by_key.get(step.key))
    return results


def describe_request(manifest: Manifest, given: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    """Variables and credentials appear only by name."""
    execution = manifest.execution
    if execution.method == "sql":
        parameters = sql_parameters(execution, given, context)
        return {"database": execution.endpoint, "statement": execution.statement, "parameters": parameters}
    if not execution.is_http_or_mcp:
        return {"function": execution.function, "input": given}
    placed, whole = placed_values(manifest, given, context), layout_of(manifest).whole
    url = _PLACEHOLDER.sub(lambda found: as_text(placed["path"].get(found[1])), execution.endpoint)
    request = {"url": url, "query": placed["query"], "headers": placed["header"], "cookie": placed["cookie"]}
    request["sign_in"] = execution.auth
    if execution.method == "mcp":
        return request | {"tool": execution.tool, "arguments": placed["body"]}
    encoding = {key: value for key, value in execution.request.items() if key not in (*PLACES, "whole_body")}
    return request | {
        "method": execution.method.removeprefix("http_").upper(),
        "body": given.get(whole) if whole else placed["body"],
        "encoding": {"body_format": "json"} | encoding,
    }


def describe_steps(
    snapshot: Snapshot, audience: Audience, workflow: VersionEntry, given: dict[str, Any], results: StepResults
) -> dict[str, Any]:
    """Runs no step. Each is taken to give what the original's step to the same skill gave. Raises SkillwardError."""
    unused, outputs, steps = {skill: iter(each) for skill, each in results.items()}, dict[str, Any](), []
    for step in workflow.manifest.steps:
        sent = fill(step.input, template_scope(given, outputs), strict=False)
        number = resolve_step(snapshot, audience, workflow, step).number
        steps.append({"skill": step.skill, "version": number, "input": sent})
        outputs[step.key] = next(unused.get(step.skill, iter(())), None)
    return {"steps": steps, "output": workflow_result(workflow.manifest, given, outputs)}
