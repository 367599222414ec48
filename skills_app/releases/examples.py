"""Turns a recorded call into an example. Agents read examples, so it is masked more than the record is."""

from collections.abc import Sequence
from typing import Any

from skills_app.calls.snapshot.entries import Snapshot
from skills_app.changes.refusals import blocked
from skills_app.detection.field_paths import masked_at
from skills_app.detection.repeats import without_repeats
from skills_app.detection.scanning import Scan
from skills_app.formats.json_differences import ChangeKind
from skills_app.formats.jsontext import Path, as_floats
from skills_app.formats.path_syntax import read_path, write_path
from skills_app.formats.tolerances import MAX_TOLERATED_PATHS, tolerance_problem
from skills_app.manifests.guarantees import find_breaches
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import Call, Skill, Status, Version
from skills_app.releases.shadow_report import ShadowReport
from skills_app.schemas.defaults import without_defaults
from skills_app.schemas.redaction import MASK, Secrets, redact
from skills_app.schemas.samples import sample
from skills_app.schemas.schema import Schema, required_of
from skills_app.stats.shadow_counts import paths_in


def version_to_extend(skill: Skill) -> Version:
    """Returns the newest draft, unless it is older than the staging or released version that it would follow."""
    versions = list(skill.versions.all())
    base = next((each for each in versions if each.status == Status.STAGING), skill.leading_version)
    return next((each for each in versions if not each.left_dev and each.pk > base.pk), base)


def example_of(
    snapshot: Snapshot,
    call: Call,
    payload: dict[str, Any],
    manifest: Manifest,
    report: ShadowReport,
    mask: Sequence[str],
) -> dict[str, Any]:
    """The call's own result is the expected output, unless it failed, or wrote, or does not fit this contract."""
    outcome, hidden = payload["outcome"], Secrets([call.user_id])
    given = redact(without_defaults(payload["input"], call.defaulted or ()), manifest.input_schema, hidden)
    data = redact(outcome["data"], manifest.output_schema, hidden)
    given, data = _masked(snapshot, [given, data], mask, hidden)
    replaced_inputs, replaced = list[Path](), list[Path]()
    example = {"input": _fitted(given, manifest.input_schema, (), replaced_inputs)}
    if outcome["error"] or call.degraded or not manifest.execution.read_only:
        return example
    schema = manifest.output_schema or Schema({})
    output = _fitted(data, schema, (), replaced)
    in_effect = manifest.as_in_effect(manifest.as_sent(example["input"]))
    if not schema.accepts(output) or find_breaches(manifest.guarantees, in_effect, output):
        return example
    if replaced_inputs or "output_mismatch" in outcome.get("execution_metadata", {}):
        return example | {"output": output}  # Another input need not give the same result.
    return example | {"output": output, "exact": True} | _tolerated(report, replaced)


def _masked(snapshot: Snapshot, parts: list[Any], paths: Sequence[str], hidden: Secrets) -> list[Any]:
    scan, texts, found = Scan(snapshot.detectors), list[str](), dict[str, str]()
    for path in paths:
        parts = [masked_at(part, read_path(path), texts) for part in parts]
    parts = scan.masked(parts, scan.detectors.kinds, found)
    if scan.too_slow:
        cause = msg("The search for {name} was too slow on this call.", name=min(scan.too_slow))
        raise blocked(cause, msg("Choose another call."))
    hidden.add(*texts, *found)
    return as_floats(without_repeats(parts, hidden))


def _fitted(value: Any, schema: Schema, path: Path, replaced: list[Path]) -> Any:
    """Makes up a value where the schema refuses the mask. `replaced` gets each path that has no real value."""
    nodes = schema.at(path, certain=True)
    if isinstance(value, list):
        return [_fitted(item, schema, (*path, n), replaced) for n, item in enumerate(value)]
    if isinstance(value, dict):
        missing = dict.fromkeys((name for name in required_of(nodes) if name not in value), MASK)
        return {key: _fitted(item, schema, (*path, key), replaced) for key, item in (value | missing).items()}
    if not (isinstance(value, str) and MASK in value):
        return value
    replaced.append(path)
    return value if all(schema.part_accepts(node, value) for node in nodes) else sample(schema, path)


def _tolerated(report: ShadowReport, replaced: list[Path]) -> dict[str, list[str]]:
    noise = [path for key in report.counts.varied for path in paths_in(key) if report.counts.is_noise(path)]
    ignore = [*report.rollout.shadow_ignore, *(each.path for each in noise if each.kind != ChangeKind.ORDER)]
    unordered = [*report.rollout.shadow_unordered, *(each.path for each in noise if each.kind == ChangeKind.ORDER)]
    found = {"ignore": [*ignore, *map(write_path, replaced)], "unordered": unordered}
    usable = {key: [path for path in dict.fromkeys(found[key]) if not tolerance_problem(key, path)] for key in found}
    return {key: paths[:MAX_TOLERATED_PATHS] for key, paths in usable.items() if paths}
