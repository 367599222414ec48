"""The request that reads a resource or gets a prompt, and the data that its result gives."""

from typing import Any

from skills_app.manifests.manifest import Execution, Manifest
from skills_app.runners.base import Job


def read_request(execution: Execution, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the method and its params. It runs at admission too, so a SkillwardError refuses the call."""
    if execution.resource:
        return "resources/read", {"uri": execution.resource}
    return "prompts/get", {"name": execution.prompt, "arguments": fields}


def read_data(result: dict[str, Any], manifest: Manifest, job: Job) -> Any:
    return {key: result[key] for key in ("contents", "description", "messages") if key in result}
