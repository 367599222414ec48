"""Lays a workflow's steps out for `parts/diagram.html`: a row of boxes for the steps that run at the same time."""

from dataclasses import dataclass, field

from django.conf import settings

from skills_app.calls.history.causes import cause_of, last_failure
from skills_app.manifests.steps import Step, step_levels
from skills_app.models import Call, CallKind, Version
from skills_app.models.calls import steps_of
from skills_app.registry.dependencies import reachable_versions


@dataclass
class StepBox:
    step: Step
    # The versions that the step may get. In a call's diagram, `call` says which one it got.
    versions: list[Version] = field(default_factory=list)
    # The numbers of the steps whose results it uses.
    uses: list[int] = field(default_factory=list)
    nested: list[list["StepBox"]] = field(default_factory=list)
    call: Call | None = None
    has_failed: bool = False
    cause: str = ""

    @property
    def writes(self) -> bool:
        return not (self.versions and all(version.manifest.execution.read_only for version in self.versions))

    @property
    def fallbacks(self) -> list[str]:
        return list(
            dict.fromkeys(filter(None, (version.manifest.execution.fallback_skill for version in self.versions)))
        )


Diagram = list[list[StepBox]]


def _rows(workflow: Version) -> Diagram:
    steps = workflow.manifest.steps
    numbers = {step.key: step.number for step in steps}
    versions = {key: reachable_versions(*key) for key in {(step.skill, step.range) for step in steps}}
    boxes = {
        step.number: StepBox(
            step, versions[step.skill, step.range], sorted(numbers[key] for key in step.reads if key in numbers)
        )
        for step in steps
    }
    levels = step_levels(steps, [number for number, box in boxes.items() if box.writes])
    return [[boxes[step.number] for step in level] for level in levels]


def planned_diagram(workflow: Version) -> Diagram:
    """Returns the steps with those of nested workflows inside them, as far as a call could go."""
    diagram = _rows(workflow)
    pending = [(box, 1) for row in diagram for box in row]
    for box, level in pending:
        has_room = level < settings.LIMITS.workflow_levels and len(pending) <= settings.LIMITS.workflow_calls
        if box.versions and box.versions[0].manifest.steps and has_room:
            box.nested = _rows(box.versions[0])
            pending += [(inner, level + 1) for row in box.nested for inner in row]
    return diagram


def call_diagram(call: Call, version: Version | None) -> Diagram:
    """Returns a call's steps with their results. A Python skill has no plan, so its calls stand one below the other."""
    diagram = _rows(version) if version and call.kind == CallKind.CALL else []
    boxes = {box.step.number: box for row in diagram for box in row}
    for child in steps_of(call.pk):
        if (number := child.step or 0) not in boxes:
            boxes[number] = StepBox(Step(number, child.skill_name))
            diagram.append([boxes[number]])
        boxes[number].call, boxes[number].cause = child, cause_of(child, follows_steps=False)
        boxes[number].has_failed = bool(child.error_code)
    if failed := boxes.get(last_failure(call).get("failed_step", 0)):
        failed.has_failed = True
    return diagram
