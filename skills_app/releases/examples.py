"""Turns a recorded call into an example. Agents read examples, so it is masked more than the record is."""

from collections.abc import Sequence
from typing import Any

from policies.models import Effect, Phase
from policies.rules import CompiledRule
from skills_app.calls.results.rule_masks import RuleMasks
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.changes.refusals import blocked
from skills_app.detection.field_paths import masked_at
from skills_app.detection.repeats import without_repeats
from skills_app.detection.scanning import Scan
from skills_app.formats.jsontext import Path, as_floats, is_same_json, to_json
from skills_app.formats.path_syntax import read_path
from skills_app.manifests.guarantees import find_breaches
from skills_app.messages import msg
from skills_app.models import Call, Skill, Status, Version
from skills_app.registry.reach import reach_of
from skills_app.releases.example_tolerance import exact_fields
from skills_app.releases.shadow_report import ShadowReport
from skills_app.schemas.defaults import without_defaults
from skills_app.schemas.redaction import MASK, Secrets, redact
from skills_app.schemas.samples import sample
from skills_app.schemas.schema import Schema, required_of


def version_to_extend(skill: Skill) -> Version:
    """Returns the newest draft, unless it is older than the staging or released version that it would follow."""
    versions = list(skill.versions.all())
    base = next((each for each in versions if each.status == Status.STAGING), skill.leading_version)
    return next((each for each in versions if not each.left_dev and each.pk > base.pk), base)


def example_of(
    snapshot: Snapshot, call: Call, payload: dict[str, Any], base: Version, report: ShadowReport, mask: Sequence[str]
) -> dict[str, Any]:
    """The call's own result is the expected output, unless it failed, wrote, or does not fit `base` once masked."""
    manifest, outcome, hidden = base.manifest, payload["outcome"], Secrets([call.user_id])
    versions = [base, *base.skill.versions.filter(number=call.skill_version)]
    rules = _result_rules(snapshot, versions)
    given = redact(without_defaults(payload["input"], call.defaulted or ()), manifest.input_schema, hidden)
    data = redact(outcome["data"], manifest.output_schema, hidden)
    given, data = _masked(snapshot, given, data, rules, mask, hidden)
    replaced = list[Path]()
    example = {"input": _fitted(given, manifest.input_schema, (), [])}
    if outcome["error"] or call.degraded or not manifest.execution.read_only or _may_be_hidden(snapshot, versions):
        return example
    schema = manifest.output_schema or Schema({})
    output = _fitted(data, schema, (), replaced)
    in_effect = manifest.as_in_effect(manifest.as_sent(example["input"]))
    if not schema.accepts(output) or find_breaches(manifest.guarantees, in_effect, output):
        return example
    if (
        not is_same_json(example["input"], given)
        or MASK in to_json(given)
        or "output_mismatch" in outcome.get("execution_metadata", {})
    ):
        return example | {"output": output}  # Another input need not give the same result.
    return example | {"output": output} | exact_fields(report, given, output, replaced)


def _result_rules(snapshot: Snapshot, versions: list[Version]) -> list[CompiledRule]:
    """Returns the rules for any agent and user, since all of them can read an example."""
    rules = (rule for rule in snapshot.rules if rule.phase == Phase.RESULT and rule.enforced)
    return [rule for rule in rules if any(rule.covers_skill(each.skill.name, each.manifest.tags) for each in versions)]


def _may_be_hidden(snapshot: Snapshot, versions: list[Version]) -> bool:
    """Returns whether a rule may keep from some caller a part of the result that cannot be found and masked here."""
    inner = _result_rules(snapshot, [each.version for root in versions for each in reach_of(root) if each.version])
    withholding = (rule for rule in (*_result_rules(snapshot, versions), *inner) if rule.effect == Effect.WITHHOLD)
    # A rule that reads only `found` is about kinds of data, and all of those are masked.
    return any(rule.masked_paths for rule in inner) or any(rule.variables != {"found"} for rule in withholding)


def _masked(
    snapshot: Snapshot, given: Any, data: Any, rules: list[CompiledRule], paths: Sequence[str], hidden: Secrets
) -> list[Any]:
    scan, texts, found = Scan(snapshot.detectors), list[str](), dict[str, str]()
    parts = [given, (masks := RuleMasks(scan, rules)).of_data(data)]
    for path in paths:
        parts = [masked_at(part, read_path(path), texts) for part in parts]
    parts = scan.masked(parts, scan.detectors.kinds, found)
    if scan.too_slow:
        cause = msg("The search for {name} was too slow on this call.", name=min(scan.too_slow))
        raise blocked(cause, msg("Choose another call."))
    hidden.add(*texts, *found, *masks.texts())
    return as_floats(without_repeats(parts, hidden))


def _fitted(value: Any, schema: Schema, path: Path, replaced: list[Path]) -> Any:
    """Makes up a value where the schema refuses the mask. `replaced` gets each path that has no real value."""
    nodes = schema.at(path, certain=True)
    if isinstance(value, list):
        return [_fitted(item, schema, (*path, n), replaced) for n, item in enumerate(value)]
    if isinstance(value, dict):
        missing = dict.fromkeys((name for name in required_of(nodes) if name not in value), MASK)
        # No real result has a masked key, and a test accepts fields that its example lacks.
        kept = {key: item for key, item in value.items() if MASK not in key}
        return {key: _fitted(item, schema, (*path, key), replaced) for key, item in (kept | missing).items()}
    if not (isinstance(value, str) and MASK in value):
        return value
    replaced.append(path)
    return value if all(schema.part_accepts(node, value) for node in nodes) else sample(schema, path)
