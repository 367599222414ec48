"""A plan: the differences between what the server held before a folder was applied and after, as lines of a diff."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from skills_app.calls.snapshot.toolsets import ToolsetEntry
from skills_app.catalog import stored
from skills_app.catalog.sections import ALL_SECTIONS, CatalogSection
from skills_app.catalog.warnings import entry_warnings
from skills_app.manifests.findings import Finding
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import Version
from skills_app.packages.outlines import allowed_tools
from skills_app.registry.impact import changes_of
from skills_app.schemas.differences import DifferenceKind

_MAX_NAMES_IN_A_LINE = 8
# A plan's id is the fingerprint of the server before it, and then the fingerprint after it.
FINGERPRINT_LENGTH = 12


class Outcome(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    DELETED = "deleted"


@dataclass(frozen=True)
class Line:
    # "+" is added, "-" is removed, "!" needs a reviewer's attention, and "~" is any other change.
    sign: str
    text: str


@dataclass(frozen=True)
class PlannedChange:
    kind: str
    name: str
    outcome: Outcome
    lines: list[Line]


@dataclass(frozen=True)
class Kept:
    """Something that the server has and the folder lacks, and that only pruning removes."""

    kind: str
    name: str


@dataclass
class Plan:
    id: str = ""
    changes: list[PlannedChange] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)
    # What the changes mean for agents and users, and what else a reviewer should know.
    consequences: list[Line] = field(default_factory=list)
    # Why the key that asked for the plan may not apply it.
    forbidden: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class State:
    sections: dict[CatalogSection, stored.Entries]
    digests: dict[str, str]

    @classmethod
    def read(cls) -> "State":
        return cls({section: section.read_stored() for section in ALL_SECTIONS}, stored.digests())

    @property
    def fingerprint(self) -> str:
        """Calls, ramps and sign-ins change nothing that a folder holds, and so leave this as it is."""
        text = json.dumps([*self.sections.values(), self.digests], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:FINGERPRINT_LENGTH]


def _shown(value: Any) -> str:
    is_plain = isinstance(value, str) and value.isprintable() and value == value.strip()
    return value if is_plain and value else json.dumps(value, ensure_ascii=False)


def _list_lines(sign: str, key: str, items: list[Any]) -> Iterator[Line]:
    for start in range(0, len(items), _MAX_NAMES_IN_A_LINE):
        yield Line(sign, f"{key}: {', '.join(map(_shown, items[start : start + _MAX_NAMES_IN_A_LINE]))}")


def _lines(old: stored.Entry, new: stored.Entry, prefix: str = "") -> Iterator[Line]:
    for name in new | old:
        key, was, now = prefix + name, old.get(name), new.get(name)
        present = [entry[name] for entry in (old, new) if name in entry]
        if len(present) == 2 and was == now:
            continue
        if all(isinstance(each, dict) and each for each in present):
            yield from _lines(was or {}, now or {}, f"{key}.")
        elif all(_is_names(each) for each in present) and (before := set(was or ())) != (after := set(now or ())):
            yield from _list_lines("-", key, sorted(before - after))
            yield from _list_lines("+", key, sorted(after - before))
        else:
            sides = (("-", old), ("+", new))
            yield from (Line(sign, f"{key}: {_shown(entry[name])}") for sign, entry in sides if name in entry)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def section_changes(section: CatalogSection, before: stored.Entries, after: stored.Entries) -> Iterator[PlannedChange]:
    for name in sorted(before | after):
        if (old := before.get(name, {})) != (new := after.get(name, {})):
            lines = list(_lines(old | {section.key: name}, new | {section.key: name}))
            lines += (Line("!", text) for text in entry_warnings(section, old, new))
            outcome = Outcome.UPDATED if old and new else Outcome.CREATED if new else Outcome.DELETED
            yield PlannedChange(section.kind, name, outcome, lines)


def _first_version_lines(manifest: Manifest) -> Iterable[Line]:
    execution = manifest.execution
    facts = {
        "description": manifest.description,
        "runs": execution.address.strip(),
        "files": list(manifest.files),
        "allowed_tools": allowed_tools(manifest),
        "side_effects": execution.side_effects,
        "credentials": [*execution.auth_variables, *execution.env, *execution.optional_env],
        "statement": execution.statement,
        "consents": manifest.consents_with_connections,
        "steps": " → ".join(f"{step.skill} {step.range}" for step in manifest.steps),
        "dependencies": [] if manifest.steps else [each["name"] for each in manifest.dependencies],
        "fallback": execution.fallback_skill,
        "tags": manifest.tags,
    }
    return _lines({}, {key: value for key, value in facts.items() if value})


def version_change(version: Version, against: Version | None, toolsets: Collection[ToolsetEntry]) -> PlannedChange:
    """`against` is the draft that it replaces, or else the version that stood for its skill."""
    is_replacement = against is not None and against.number == version.number
    if against is None:
        lines = list(_first_version_lines(version.manifest))
    elif is_replacement:
        lines = [Line("~", msg("It replaces the draft, whose reviews no longer count."))]
    else:
        lines = [Line("~", msg("Compared with {number}:", number=against.number))]
    if version.is_imported and not (against and against.is_imported):
        lines.append(
            Line("~", msg("It counts as imported, so by default it passes on any reply and sends no defaults."))
        )
    if against and (ranges := version.manifest.carried_ranges):
        lines += _lines({}, {"ranges": ranges})
    for each in changes_of(toolsets, version, against):
        is_serious = each.kind is not DifferenceKind.OTHER
        lines.append(Line("!", f"{each.kind.value}: {each.message}") if is_serious else Line("~", each.message))
    lines += (Line("!", f"blocker: {each['message']}") for each in version.findings if each["severity"] == "blocker")
    return PlannedChange("version", str(version), Outcome.UPDATED if is_replacement else Outcome.CREATED, lines)
