"""Writes a block for a system prompt: a card for each skill, example calls, and an instruction to use only these."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from skills_app.discovery.cards import card
from skills_app.formats.jsontext import to_json
from skills_app.manifests.manifest import Manifest
from skills_app.messages import shorten
from skills_app.schemas.redaction import Secrets, redact
from skills_app.schemas.schema import properties_of, required_of
from skills_app.schemas.violations import find_violations, invalid_input

_MAX_VALID_EXAMPLES = 3
_MAX_INPUT_LENGTH = 400
_MAX_RESULT_LENGTH = 300
_OPENING = "You can call these skills. Each line is name: purpose (inputs) -> result. ? marks an optional input."
_INSTRUCTION = (
    "Use only these skills, by exactly these names, and invent no other skill or input. If none fits, say so. "
    "When a call fails, follow its suggestion."
)


def prompt(manifests: Sequence[Manifest]) -> str:
    if not manifests:
        return "You have no skills to call. Do not invent one: say that you cannot do what would need one."
    cards = "\n".join(f"- {card(manifest)}" for manifest in manifests)
    # Skills whose manifests have examples come first, since the others' inputs must be generated from a schema.
    sources = sorted(manifests, key=lambda manifest: not manifest.examples)[:20]
    usable = [(manifest, given) for manifest in sources if (given := _short_input(manifest)) is not None]
    examples = [_valid_call(*pair) for pair in usable[:_MAX_VALID_EXAMPLES]]
    examples += islice((text for pair in usable for text in _invalid_calls(*pair)), 1)
    return "\n\n".join([f"{_OPENING}\n{cards}", *(["Examples:", *examples] if examples else []), _INSTRUCTION])


def _short_input(manifest: Manifest) -> dict[str, Any] | None:
    given, schema = manifest.example_input(), manifest.input_schema
    if not isinstance(given, dict):
        return None
    needed = {name: given[name] for name in required_of(schema.at(certain=True)) if name in given}
    choices = (given, needed) if manifest.examples else (needed, given)
    return next((c for c in choices if len(to_json(c)) <= _MAX_INPUT_LENGTH and schema.accepts(c)), None)


def _call(manifest: Manifest, given: dict[str, Any]) -> str:
    return "Call: " + to_json({"skill": manifest.name, "input": given})


def _valid_call(manifest: Manifest, given: dict[str, Any]) -> str:
    example = next((each for each in manifest.examples if each["input"] == given), {})
    lines = [f"User: {' '.join(example['query'].split())}"] if example.get("query") else []
    lines.append(_call(manifest, given))
    if "output" in example:
        result = redact(example["output"], manifest.output_schema, Secrets(), for_caller=True)
        lines.append(f"Result: {shorten(to_json(result), _MAX_RESULT_LENGTH)}")
    return "\n".join(lines)


def _invalid_calls(manifest: Manifest, given: dict[str, Any]) -> Iterator[str]:
    """Yields examples of invalid calls, each with the error and the suggestion that a real call would get."""
    schema = manifest.input_schema
    altered = [{key: value for key, value in given.items() if key != name} for name in given]
    altered += [given | {name: wrong} for name in [*properties_of(schema.at()), "other"] for wrong in (0, "?")]
    for attempt in altered:
        if violations := find_violations(schema, attempt, attempt, Secrets()):
            error = invalid_input(violations)
            lines = (_call(manifest, attempt), f"Error: {error.message}", f"Suggestion: {error.suggestion}")
            yield "\n".join(["An invalid call, and its correction:", *lines, _call(manifest, given)])
