"""Completes the generated OpenAPI document with the agents' routes and the error shape, which DRF does not know."""

from pathlib import Path
from typing import Any

import yaml

from skills_app.errors import Code
from skills_app.gateway import rest


def complete_document(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    failure = {
        "description": "A refusal or failure.",
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Outcome"}}},
    }
    for operations in result["paths"].values():
        for operation in operations.values():
            operation["responses"]["default"] = failure
            operation["summary"] = operation["description"].partition(". ")[0].rstrip(".")
    for schema in result["components"]["schemas"].values():
        for field in schema.get("properties", {}).values():
            # drf-spectacular writes "anything or null" as a oneOf. Null matches both choices, so that rejects null.
            if field.get("oneOf") == [{}, {"type": "null"}]:
                del field["oneOf"]
    gateway = yaml.safe_load(Path(rest.__file__).with_name("openapi.yaml").read_bytes())
    gateway["components"]["schemas"]["ErrorCode"] = {"type": "string", "enum": [code.value for code in Code]}
    for operations in gateway["paths"].values():
        # drf-spectacular treats every key of a path as an operation, so shared parameters move into each operation.
        shared = operations.pop("parameters", [])
        for operation in operations.values():
            operation["parameters"] = [*shared, *operation.get("parameters", [])]
    result["paths"] = gateway["paths"] | result["paths"]
    for kind, components in gateway["components"].items():
        result["components"].setdefault(kind, {}).update(components)
    return result
