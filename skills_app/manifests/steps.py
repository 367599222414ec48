"""A workflow's steps, and what each of them reads."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from semantic_version import NpmSpec, Version

from skills_app.manifests.templates import has_default, placeholders
from skills_app.messages import msg

# In a template, both of these keys refer to the workflow's own input.
INPUT_KEYS = ("input", "user")


@dataclass(frozen=True)
class Step:
    """One step of a workflow, or one call from a Python skill to a dependency. Steps are numbered from 1."""

    number: int
    skill: str
    range: str = "*"
    input: Any = None
    key: str = ""

    def __str__(self) -> str:
        return msg("step {number} ({skill})", number=self.number, skill=self.skill)

    @cached_property
    def reads(self) -> frozenset[str]:
        """Returns the keys of the steps whose outputs this step's input uses."""
        return frozenset(path[0] for _, _, path in placeholders(self.input) if path) - set(INPUT_KEYS)


@lru_cache(maxsize=4096)
def in_range(number: str, wanted: str) -> bool:
    return wanted == "*" or Version(number) in NpmSpec(wanted)


def read_steps(written: list[dict[str, Any]], ranges: Mapping[str, str] = {}) -> list[Step]:
    """Parses steps. A step's default output_key is its skill's name, plus the step's number if that name is taken."""
    steps, taken = [], {*INPUT_KEYS, *(step.get("output_key") for step in written)}
    for number, step in enumerate(written, 1):
        skill = step["skill_id"]
        taken.add(key := step.get("output_key") or (f"{skill}_{number}" if skill in taken else skill))
        steps.append(Step(number, skill, step.get("version", ranges.get(skill, "*")), step.get("input", {}), key))
    return steps


def step_levels(steps: list[Step], writes: Collection[int]) -> list[list[Step]]:
    """Groups the steps that can run at the same time, in order. `writes` has the numbers of the steps that write.

    A read waits for the steps that it uses and for the last write, and a write waits for every step before it.
    """
    levels: list[list[Step]] = []
    level_of, after_write = dict[str, int](), 0
    for step in steps:
        level = (
            len(levels)
            if step.number in writes
            else max([after_write, *(level_of.get(key, -1) + 1 for key in step.reads)])
        )
        after_write = level + 1 if step.number in writes else after_write
        level_of[step.key] = level
        levels += [[]] if level == len(levels) else []
        levels[level].append(step)
    return levels


def with_default_ranges(
    dependencies: list[dict[str, Any]], steps: list[dict[str, Any]], ranges: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Fills in the default range where the author wrote none. A step with no version is listed with the range *."""
    unversioned = {step["skill_id"] for step in steps if "version" not in step}

    def lacks_range(needed: dict[str, Any]) -> bool:
        return "version" not in needed or (needed["version"] == "*" and needed["name"] in unversioned)

    return [
        needed | {"version": ranges[needed["name"]]} if needed["name"] in ranges and lacks_range(needed) else needed
        for needed in dependencies
    ]


def caret_range(numbers: list[str]) -> str:
    """Returns a range of these versions and their compatible successors, such as "^1.2.0 || ^2.0.0"."""
    ranges: list[str] = []
    for number in sorted(numbers, key=Version):
        if not any(in_range(number, each) for each in ranges):
            ranges.append(f"^{number}")
    return " || ".join(ranges)


def template_scope(given: Any, outputs: dict[str, Any]) -> dict[str, Any]:
    return dict.fromkeys(INPUT_KEYS, given) | outputs


def implied_input_schema(steps: list[Step], output: Any) -> dict[str, Any]:
    """Infers a workflow's input schema from its templates. An input is required if a step reads it with no default."""
    properties: dict[str, Any] = {}
    required = []
    for step in steps:
        for location, text, name in _inputs_read(step.input):
            use = f"For {'.'.join(map(str, location)) or 'the input'} of {step.skill}."
            properties.setdefault(name, {"description": use})
            required += [] if has_default(text) else [name]
    for _, _, name in _inputs_read(output):
        properties.setdefault(name, {"description": "For the result."})
    return {"type": "object", "required": list(dict.fromkeys(required)), "properties": properties}


def forwards_whole_input(steps: list[Step], output: Any, schema: dict[str, Any]) -> bool:
    """Returns whether a workflow with an inferred schema gives its whole input to a step, which then validates it."""
    paths = (path for step in steps for _, _, path in placeholders(step.input))
    reads_whole_input = any(path and path[0] in INPUT_KEYS and not path[1:] for path in paths)
    return reads_whole_input and schema == implied_input_schema(steps, output)


def _inputs_read(template: Any) -> Iterator[tuple[Any, str, str]]:
    for location, text, path in placeholders(template):
        if path and len(path) > 1 and path[0] in INPUT_KEYS:
            yield location, text, path[1]
