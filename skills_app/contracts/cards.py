"""A skill in one line, for a model's prompt."""

from skills_app.contracts.manifest import Manifest
from skills_app.contracts.schemas import properties_of, required_of
from skills_app.messages import shorten

MAX_INTENT = 80


def card(manifest: Manifest) -> str:
    nodes = manifest.input_schema.at()
    required = required_of(manifest.input_schema.at(certain=True))
    inputs = ", ".join(name if name in required else f"{name}?" for name in properties_of(nodes))
    line = f"{manifest.name}: {shorten(' '.join(manifest.intent.split()), MAX_INTENT)} ({inputs})"
    if outputs := properties_of(manifest.output_schema.at()) if manifest.output_schema else []:
        line += " -> " + ", ".join(outputs)
    return " ".join(line.split())
