"""Finds the mistakes in a rule's phase, mask and checker, and in its use of `output` and `found`."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from policies.expressions import Expression
from policies.models import Phase, Rule
from policies.models.rules import PHASES
from skills_app.calls.checks.checkers import unfit_as_checker
from skills_app.formats.jsontext import Path
from skills_app.formats.path_syntax import read_path
from skills_app.messages import either, msg, nearest
from skills_app.models import Status, Version
from skills_app.rules.detectors import known_kinds
from skills_app.schemas.violations import Violation

# `found` is an object, so its size and its equality say nothing about what was found.
_FOUND_AS_A_LIST = re.compile(r"size\(\s*(\w+\.)?found\s*\)|\bfound\s*(\.\s*size\(|[=!]=)")


def phase_mistakes(rule: dict[str, Any]) -> Iterator[Violation]:
    effect, phases = rule["effect"], PHASES[rule["effect"]]
    if rule.get("phase", Phase.CALL) not in phases:
        problem = msg("must be {phase} for the effect {effect}", phase=phases[0], effect=effect)
        yield Violation(("phase",), problem, msg("Set phase to {phase}, or choose another effect.", phase=phases[0]))


def variable_mistakes(at: Path, expression: Expression, phase: str) -> Iterator[Violation]:
    paths = [path for path in expression.paths if path[0] not in expression.shadowed_names]
    if phase == Phase.CALL and any(path[0] == "output" or path[:2] == ("found", "output") for path in paths):
        fix = msg("Set phase to result. For the results of earlier calls, read found.output in history.")
        yield Violation(at, msg("reads the output, which a call does not have yet"), fix)
    if not expression.variables.isdisjoint(("found", "history")) and _FOUND_AS_A_LIST.search(expression.code):
        yield Violation(at, msg("takes found for a list"), msg("Use found.input or found.output, which are lists."))


def mask_mistakes(mask: dict[str, list[str]]) -> Iterator[Violation]:
    if not any(mask.values()):
        yield Violation(("mask",), msg("names nothing to mask"), msg("Give kinds, paths or both."))
    known = known_kinds() if mask.get("kinds") else []
    for index, kind in enumerate(mask.get("kinds", ())):
        if kind not in known:
            fix = msg("Use {names}, or add a detector first.", names=either(nearest(kind, known) or known))
            yield Violation(("mask", "kinds", index), msg("there is no kind {name!r}", name=kind), fix)
    for index, path in enumerate(mask.get("paths", ())):
        try:
            read_path(path)
        except ValueError:
            fix = msg("Write a path such as customers[*].salary, or **.salary for that field at any depth.")
            yield Violation(("mask", "paths", index), msg("{path!r} is not a path", path=path), fix)


def checker_mistakes(rule_name: str, checker: str, coming_skills: Collection[str]) -> Iterator[Violation]:
    # A rule whose checker has since been withdrawn must stay editable, and must not keep an exported file from loading.
    if Rule.objects.filter(name=rule_name, checker=checker).exists():
        return
    active = Version.objects.filter(skill__name=checker, status=Status.ACTIVE)
    if checker in coming_skills and not active:
        active = Version.objects.filter(skill__name=checker, status__in=(Status.DEV, Status.STAGING))[:1]
    problems = [unfit_as_checker(version.manifest) for version in active]
    if problem := next(filter(None, problems), "") if problems else msg("{name} has no active version", name=checker):
        yield Violation(("checker",), problem, msg("Name a released, read-only skill that works on its own."))
