"""The impact of replacing one version with another: what changes, and which skills, agents and calls it affects."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import QuerySet

from skills_app.access.toolsets import toolset_changes
from skills_app.calls.runtime import current_snapshot
from skills_app.calls.snapshot.toolsets import ToolsetEntry
from skills_app.calls.storage.samples import SAMPLE_PREFIX
from skills_app.formats.jsontext import from_json, to_json
from skills_app.manifests.diff import diff_manifests
from skills_app.messages import joined, msg
from skills_app.metrics.gate_totals import RECENT_WINDOW
from skills_app.models import Call, CallKind, CallPayload, Status, Version
from skills_app.registry.dependencies import Dependency, dependents_of
from skills_app.registry.package_review import FileChange, file_changes, package_changes
from skills_app.schemas.diff import has_same_constraints
from skills_app.schemas.differences import Difference, DifferenceKind
from skills_app.schemas.redaction import MASK
from skills_app.schemas.schema import Schema

_MAX_CALLS_REPLAYED = 500
_INPUTS_AT_ONCE = 20
_MAX_CALLS_READ = 5000
_MAX_CHARACTERS_REPLAYED = 20_000_000


@dataclass
class InputReplay:
    calls: int = 0
    refused: int = 0
    # Calls that cannot be judged, because the result depends on a value that was redacted.
    masked: int = 0
    erased: int = 0

    def __str__(self) -> str:
        if not self.calls:
            return msg("There are no recent calls to try on it.")
        parts = [msg("{refused} of the last {calls} calls would be refused.", refused=self.refused, calls=self.calls)]
        if self.calls == 1 and not (self.masked or self.erased):
            if self.refused:
                return msg("Its one recent call would be refused.")
            return msg("Its one recent call would pass.")
        if self.masked:
            parts.append(msg("{count} could not be judged, because a value in question is masked.", count=self.masked))
        if self.erased:
            parts.append(msg("{count} could not be tried, because the input is no longer kept.", count=self.erased))
        return joined(parts)


@dataclass
class Impact:
    version: Version
    against: Version | None
    changes: list[Difference] = field(default_factory=list)
    dependents: list[Dependency] = field(default_factory=list)
    # The name of each agent that called recently, with its number of calls.
    agents: list[tuple[str, int]] = field(default_factory=list)
    replay: InputReplay = field(default_factory=InputReplay)

    @cached_property
    def files(self) -> list[FileChange]:
        """Returns the lines that differ in a package's files."""
        manifest = self.version.manifest
        return file_changes(self.against.manifest if self.against else None, manifest) if manifest.is_package else []

    @property
    def breaking(self) -> bool:
        return any(change.kind is DifferenceKind.BREAKING for change in self.changes)


def newer_version(version: Version) -> Version | None:
    """Returns the newer active version, if this is the older one."""
    active = version.skill.active_versions() if version.status == Status.ACTIVE else []
    return active[0] if version in active[1:] else None


def baseline_version(version: Version) -> Version | None:
    """Returns the version that this one replaces. Of two active ones, that is the older until the newer has 100%."""
    active = version.skill.active_versions()
    others = active[active.index(version) + 1 :] if version in active else active
    if len(others) == 2 and others[0].traffic_ratio < 1:
        return others[1]
    released_before = version.skill.versions.exclude(pk=version.pk).exclude(activation=None)
    if version.status == Status.ACTIVE:
        released_before = released_before.filter(activation__lt=version.activation or 0)
    return others[0] if others else released_before.filter(status=Status.DEPRECATED).order_by("-activation").first()


def changes_of(toolsets: Collection[ToolsetEntry], version: Version, against: Version | None) -> list[Difference]:
    """Returns what a reviewer is told of a version, the most serious first."""
    in_manifest = diff_manifests(against.manifest, version.manifest) if against else []
    in_files = package_changes(against.manifest, version.manifest) if against and version.manifest.is_package else []
    changes = [*toolset_changes(toolsets, version, against), *in_manifest, *in_files]
    return sorted(changes, key=lambda change: list(DifferenceKind).index(change.kind))


def impact_of(version: Version, against: Version | None, now: datetime) -> Impact:
    columns = ("id", "kind", "created_at", "agent_name", "skill_version", "error_code")
    latest = Call.objects.filter(skill_name=version.skill.name).values_list(*columns, named=True)[:_MAX_CALLS_READ]
    number = (against or version).number
    calls: list[Any] = [call for call in latest if call.kind == CallKind.CALL and call.skill_version == number]
    agents = Counter(call.agent_name for call in calls if now - call.created_at < RECENT_WINDOW).most_common()
    changes = changes_of(current_snapshot().toolsets.values(), version, against)
    if against is None or version.manifest.is_package:
        return Impact(version, against, changes, dependents_of(version.skill), agents)
    accepted = [call.id for call in calls if call.error_code not in ("VALIDATION_FAILED", "BAD_REQUEST")]
    return Impact(
        version,
        against,
        changes,
        dependents_of(version.skill),
        agents,
        _replay(accepted[:_MAX_CALLS_REPLAYED], against.manifest.input_schema, version.manifest.input_schema, now),
    )


def _newest_inputs(payloads: QuerySet[CallPayload]) -> Iterator[str]:
    """Reads a few inputs at a time, because each may be large and the replay may stop early."""
    newest = payloads.order_by("-pk")
    ids = list(newest.values_list("pk", flat=True))
    for start in range(0, len(ids), _INPUTS_AT_ONCE):
        yield from newest.filter(pk__in=ids[start : start + _INPUTS_AT_ONCE]).values_list("input", flat=True)


def _replay(call_ids: list[Any], old: Schema, new: Schema, now: datetime) -> InputReplay:
    kept = CallPayload.objects.filter(pk__in=call_ids).exclude(input="").exclude(erase_at__lte=now)
    kept = kept.exclude(input__startswith=SAMPLE_PREFIX)
    replay, characters = InputReplay(erased=len(call_ids) - kept.count()), 0
    replay.calls = replay.erased
    for text in _newest_inputs(kept):
        replay.calls += 1
        given = from_json(text)
        errors = [e for e in new.validator.iter_errors(given) if not _is_due_to_mask(e, old, new)]
        if not all(map(_may_be_due_to_mask, errors)) or any(new.unlisted_fields(given)):
            replay.refused += 1
        elif errors or _masks_changed_field(given, (), old, new):
            replay.masked += 1
        if (characters := characters + len(text)) > _MAX_CHARACTERS_REPLAYED:
            break
    return replay


def _is_due_to_mask(error: Any, old: Schema, new: Schema) -> bool:
    """Returns whether the error is on a masked value whose schema is unchanged, so that the real value would pass."""
    is_masked = isinstance(error.instance, str) and MASK in error.instance
    return is_masked and has_same_constraints(old, new, tuple(error.instance_path))


def _may_be_due_to_mask(error: Any) -> bool:
    about_keys = error.kind.name in ("required", "additionalProperties", "unevaluatedProperties")
    return not about_keys and MASK in to_json(error.instance)


def _masks_changed_field(value: Any, path: tuple[str | int, ...], old: Schema, new: Schema) -> bool:
    """Returns whether a masked value's schema changed. The mask may then pass where the real value would fail."""
    if isinstance(value, str):
        return MASK in value and not has_same_constraints(old, new, path)
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return any(_masks_changed_field(item, (*path, step), old, new) for step, item in parts)
