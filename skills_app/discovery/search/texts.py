"""The texts of a skill that a search reads."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from skills_app.manifests.manifest import Manifest
from skills_app.schemas.schema import subschemas

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_MAX_TEXT_LENGTH = 8000
# The model reads only the start of a text.
_MAX_PASSAGE_LENGTH = 1000


def split_camel_case(text: str) -> str:
    return _CAMEL_CASE_BOUNDARY.sub(" ", text)


def whole_text(manifest: Manifest) -> str:
    """Returns the text whose words are matched."""
    return _joined(" ", _all_parts(manifest))[:_MAX_TEXT_LENGTH]


def _all_parts(manifest: Manifest) -> Iterator[Any]:
    yield from dict.fromkeys((manifest.name, manifest.title, manifest.intent, manifest.description))
    yield from (manifest.category, *manifest.tags, *(example.get("query") for example in manifest.examples))
    for _, node in subschemas(manifest.input_schema.root):
        yield from (*node.get("properties", ()), node.get("title"), node.get("description"), *node.get("enum", ()))


def purpose_text(manifest: Manifest) -> str:
    """Returns what the skill is for, as prose for the model."""
    name = _as_words(manifest.name)
    title = name if manifest.title == manifest.name else manifest.title
    queries = (example.get("query") for example in manifest.examples)
    parts = (name, title, manifest.intent, manifest.description, *queries)
    sentences = dict.fromkeys(part.rstrip(". ") for part in parts if isinstance(part, str))
    return ". ".join(sentences)[:_MAX_PASSAGE_LENGTH]


def inputs_text(manifest: Manifest) -> str:
    """Returns the inputs that have a description or choices, as prose for the model."""
    described = []
    for _, node in subschemas(manifest.input_schema.root):
        for name, child in node.get("properties", {}).items():
            if isinstance(child, dict) and ("description" in child or "enum" in child):
                choices = _joined(", ", child.get("enum", ()))
                described.append(_joined(" ", (f"{_as_words(name)}:", child.get("description"), choices)))
    return " ".join(described)[:_MAX_PASSAGE_LENGTH]


def _as_words(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", split_camel_case(name)).strip()


def _joined(separator: str, parts: Iterable[Any]) -> str:
    return separator.join(part for part in parts if isinstance(part, str))
