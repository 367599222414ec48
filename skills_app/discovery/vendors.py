"""Converts skills to the `tools` argument of each model vendor's API."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from skills_app.manifests.manifest import Manifest
from skills_app.messages import shorten
from skills_app.schemas.exporting import listed_input
from skills_app.schemas.schema import Node

# The lowest limit of any vendor, which is that of OpenAI's API on Azure.
_MAX_DESCRIPTION_LENGTH = 1024


@lru_cache(maxsize=4096)
def _parameters(manifest: Manifest) -> Node:
    return {key: value for key, value in listed_input(manifest.input_schema.root).items() if key != "$schema"}


def _tool(manifest: Manifest, key: str) -> dict[str, Any]:
    description = shorten(manifest.text_for_models, _MAX_DESCRIPTION_LENGTH)
    return {"name": manifest.name, "description": description, key: _parameters(manifest)}


def _gemini(manifests: Iterable[Manifest]) -> list[dict[str, Any]]:
    declarations = [_tool(manifest, "parameters_json_schema") for manifest in manifests]
    return [{"function_declarations": declarations}] if declarations else []


VENDORS: dict[str, Callable[[Iterable[Manifest]], list[dict[str, Any]]]] = {
    "openai": lambda manifests: [{"type": "function", "function": _tool(m, "parameters")} for m in manifests],
    # Strict mode, its default, would make every optional input required.
    "openai-responses": lambda manifests: [
        {"type": "function", **_tool(m, "parameters"), "strict": False} for m in manifests
    ],
    "anthropic": lambda manifests: [_tool(m, "input_schema") for m in manifests],
    "gemini": _gemini,
}
