"""Rewrites the other forms of a manifest (flat, with an `id` key, or a short workflow) as the main form."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from skills_app.manifests.documents import Document
from skills_app.manifests.findings import ManifestError
from skills_app.manifests.manifest import PLACES
from skills_app.manifests.steps import Step, read_steps
from skills_app.messages import msg, shorten
from skills_app.schemas.schema import SHARED_KEYWORDS, subschemas

_CARRIED_OVER = ("title", "description", "intent", "tier", "category", "tags", "dependencies", "security_requirements")
_INTEGER_KEYS = ("timeout_ms", "max_retries", "max_concurrency", "memory_mb", "max_rows", "max_duration_ms")
_DATA = "#/properties/data"


def contract_part(source: Document, key: str) -> Document | None:
    """Returns a schema, the examples or the guarantees, which may be written at the top level or under `contract`."""
    nested = key in source.value.get("contract", ())
    if nested and key in source.value:
        raise _given_twice(source, (key,), f"contract.{key}")
    if nested:
        return source.at("contract", key)
    return source.at(key) if key in source.value else None


def data_schema(source: Document, output: Document) -> Document:
    """Returns the schema of `data` if a manifest with an `id` describes the whole reply. Otherwise returns `output`."""
    properties = output.value.get("properties")
    if "id" not in source.value or not isinstance(properties, dict) or not {"status_code", "data"} <= set(properties):
        return output
    data = output.at("properties", "data")
    shared = {keyword: output.value[keyword] for keyword in SHARED_KEYWORDS if keyword in output.value}
    schema = deepcopy({**shared, **(data.value if isinstance(data.value, dict) else {})})
    for _, node in subschemas(schema):
        if f"{node.get('$ref')}/".startswith(f"{_DATA}/"):
            node["$ref"] = "#" + node["$ref"].removeprefix(_DATA)
    return replace(data, value=schema)


def main_form(source: Document, contract: dict[str, Any]) -> dict[str, Any]:
    written = source.value
    document = {"name": written.get("id") or written["name"], "version": written.get("version", "1.0.0")}
    if "id" in written and "name" in written:
        if "title" in written:
            raise _given_twice(source, ("title",), "name")
        document["title"] = written["name"]
    document |= {key: written[key] for key in _CARRIED_OVER if key in written}
    if "tags" in document:
        document["tags"] = list(dict.fromkeys(document["tags"]))
    execution = execution_of(source)
    if execution["method"] == "workflow":
        document = _with_workflow_defaults(document, read_steps(execution.get("steps", [])))
    document |= {"contract": contract, "execution": execution}
    if response := _response(written.get("response", {})):
        document["response"] = response
    return document


def in_main_order(document: dict[str, Any]) -> dict[str, Any]:
    """Orders a stored manifest's keys as registering it again would. A workflow's defaults were added at the end."""
    first = ("name", "version", *_CARRIED_OVER)
    return {key: document[key] for key in first if key in document} | document


def _with_workflow_defaults(document: dict[str, Any], steps: list[Step]) -> dict[str, Any]:
    declared = document.get("dependencies", [])
    called = dict.fromkeys((step.skill, step.range) for step in steps)
    others = [needed for needed in declared if (needed["name"], needed.get("version", "*")) not in called]
    description = shorten(f"Runs {', then '.join(step.skill for step in steps)}.", 4000)
    return document | {
        "description": document.get("description", description),
        "tier": document.get("tier", "composite"),
        "dependencies": [*({"name": name, "version": wanted, "required": True} for name, wanted in called), *others],
    }


def execution_of(source: Document) -> dict[str, Any]:
    execution = dict(source.value.get("execution", {"method": "workflow" if "steps" in source.value else "mock"}))
    for key in filter(source.value.__contains__, ("steps", "output")):
        if key in execution:
            raise _given_twice(source, (key,), f"execution.{key}")
        if execution["method"] != "workflow":
            cause = msg("{key} is for workflows, and the method is {method}.", key=key, method=execution["method"])
            raise ManifestError([source.finding("unknown_key", (key,), cause, msg("Remove it, or change the method."))])
        execution[key] = source.value[key]
    for written, value in source.value.get("runtime_policy", {}).items():
        key = "timeout_ms" if written == "timeout_seconds" else written
        if key in execution:
            raise _given_twice(source, ("runtime_policy", written), f"execution.{key}")
        execution[key] = round(value * 1000) if key == "timeout_ms" else value
    if "request" in execution:
        execution["request"] = {
            place: {name: f"input.{name}" for name in bound} if place in PLACES and isinstance(bound, list) else bound
            for place, bound in execution["request"].items()
        }
    return execution | {key: int(execution[key]) for key in _INTEGER_KEYS if key in execution}


def _response(written: dict[str, Any]) -> dict[str, Any]:
    # A template's status_code is dropped: agents rely on each status meaning the same for every skill.
    kept = {"success_template": ("data",), "error_template": ("error_message", "suggestion")}
    parts = {
        name: {key: part[key] for key in kept[name] if key in part} if name in kept else part
        for name, part in written.items()
    }
    parts |= {"max_chars": int(written["max_chars"])} if "max_chars" in parts else {}
    return {name: part for name, part in parts.items() if part}


def _given_twice(source: Document, path: tuple[str, ...], other: str) -> ManifestError:
    cause = msg("{one} and {other} set the same thing.", one=".".join(path), other=other)
    return ManifestError([source.finding("given_twice", path, cause, msg("Keep one of the two."))])
