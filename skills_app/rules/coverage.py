"""Which skills a rule covers, and the names in it that match nothing."""

import re
from collections.abc import Collection, Iterator

from django.contrib.auth.models import Group

from policies.approvers import groups_among
from policies.models import Account
from policies.roles import ROLE_NAMES
from policies.rules import CompiledRule
from skills_app.access.consents import scopes_in_use
from skills_app.calls.checks.checkers import checker_problem
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.formats.path_syntax import read_path
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import Tag
from skills_app.schemas.paths import find_path_problem
from skills_app.schemas.schema import properties_of, subschemas

_TEXT = r"""(?:"[^"\\\n]*"|'[^'\\\n]*')"""
_LIST = rf"\[\s*(?:{_TEXT}\s*,?\s*)*\]"
# The usual ways in which a condition compares a skill's name, a tag or a scope with constants.
_SKILL_NAMES = re.compile(rf"(?:\.skill_name|\bskill\.name)\s*(?:[=!]=\s*{_TEXT}|in\s*{_LIST})")
_TAGS, _SCOPES = (
    re.compile(rf"{_TEXT}\s+in\s+\w+\.{field}\b|\.{field}\.exists\(\w+,\s*\w+\s*(?:==\s*{_TEXT}|in\s*{_LIST})")
    for field in ("tags", "scopes")
)
_KINDS = re.compile(rf"{_TEXT}\s+in\s+[\w.]*found\b|\bfound\.\w+\.exists\(\w+,\s*\w+\s*(?:==\s*{_TEXT}|in\s*{_LIST})")


def _covered(rule: CompiledRule, snapshot: Snapshot) -> Iterator[Manifest]:
    skills = filter(None, map(snapshot.skills.get, sorted(rule.skills))) if rule.skills else snapshot.skills_by_name
    manifests = (version.manifest for skill in skills for version in skill.versions.values())
    return (manifest for manifest in manifests if rule.covers_skill(manifest.name, manifest.tags))


def covered_skills(rule: CompiledRule, snapshot: Snapshot) -> list[str]:
    if not rule.tags:
        return sorted(snapshot.skills.keys() & rule.skills if rule.skills else snapshot.skills)
    return list(dict.fromkeys(manifest.name for manifest in _covered(rule, snapshot)))


def _constants(pattern: re.Pattern[str], rule: CompiledRule) -> set[str]:
    return {text[1:-1] for found in pattern.findall(rule.when.text) for text in re.findall(_TEXT, found)}


def warnings_for(rule: CompiledRule, snapshot: Snapshot) -> list[str]:
    """Returns likely mistakes. They never prevent saving, since a rule may be written before the skills it covers."""
    warnings, covered = list(_unknown_names(rule, snapshot)), set(covered_skills(rule, snapshot))
    for name in sorted(snapshot.skills.keys() & rule.skills - covered):
        warnings.append(msg("{name} is named, but has none of the tags, so it is not covered.", name=name))
    if not covered:
        return warnings or [msg("It covers no skill.")]
    for _, *steps in (path for path in rule.paths if path[0] == "input" and len(path) > 1):
        if lacking := sorted({each.name for each in _covered(rule, snapshot) if not _declares(each, steps)}):
            facts = {"field": ".".join(steps), "names": ", ".join(lacking[:10]) + ("…" if lacking[10:] else "")}
            warnings.append(msg("It reads input.{field}, which is not declared by: {names}.", **facts))
    for path in rule.masked_paths:
        names = {step for step in read_path(path) if isinstance(step, str)}
        if all(_lacks_output(manifest, names) for manifest in _covered(rule, snapshot)):
            warnings.append(msg("No output schema that it covers has {path}, so that may mask nothing.", path=path))
    return warnings


def _lacks_output(manifest: Manifest, folded_names: set[str]) -> bool:
    nodes = [node for _, node in subschemas(manifest.output_schema.root)] if manifest.output_schema else []
    declared = set(map(str.casefold, properties_of(nodes)))
    return bool(declared) and not folded_names <= declared


def missing_groups(names: Collection[str]) -> list[str]:
    existing = set(Group.objects.filter(name__in=names).values_list("name", flat=True)) - ROLE_NAMES
    return [name for name in names if name not in existing]


def _declares(manifest: Manifest, steps: list[str]) -> bool:
    schema = manifest.input_schema
    return steps[0] in properties_of(schema.at()) and not (steps[1:] and find_path_problem(schema, steps))


def _unknown_names(rule: CompiledRule, snapshot: Snapshot) -> Iterator[str]:
    for name in sorted((rule.skills | _constants(_SKILL_NAMES, rule)) - snapshot.skills.keys()):
        yield msg("No skill is named {name}.", name=name)
    if tags := rule.tags | _constants(_TAGS, rule):
        for name in sorted(
            tags - set(Tag.objects.filter(name__in=tags, versions__isnull=False).values_list("name", flat=True))
        ):
            yield msg("No skill has the tag {name}.", name=name)
    if scopes := _constants(_SCOPES, rule):
        for name in sorted(scopes - scopes_in_use(snapshot).keys()):
            yield msg("No skill asks for the scope {scope}.", scope=name)
    for name in sorted(rule.agents - set(Account.objects.filter(name__in=rule.agents).values_list("name", flat=True))):
        yield msg("No account is named {name}.", name=name)
    for name in sorted(_constants(_KINDS, rule).difference(snapshot.detectors.kinds)):
        yield msg("No detector finds the kind {name}.", name=name)
    if rule.checker and (problem := checker_problem(snapshot, rule.checker)):
        yield msg("Its checker cannot be asked, because {problem}.", problem=problem)
    for name in missing_groups(groups_among(rule.approvers)):
        yield msg("No group is named {name}, so nobody can approve as its member.", name=name)
