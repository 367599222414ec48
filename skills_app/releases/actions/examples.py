"""Saves a recorded call as an example in a skill's next version."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.conf import settings

from policies.models import Account
from policies.roles import RolePermission
from skills_app.calls.history.visibility import visible_payload
from skills_app.calls.runtime import current_snapshot
from skills_app.changes.lookups import find_skill, find_version
from skills_app.changes.refusals import blocked, invalid, stale
from skills_app.changes.transaction import change
from skills_app.detection.field_paths import masked_at
from skills_app.formats.jsontext import from_json, to_json
from skills_app.formats.path_syntax import read_path
from skills_app.formats.tolerances import WRITE_A_PATH
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.loading import LoadedManifest, load_manifest, uploaded_schemas
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg, shorten
from skills_app.models import Call, CallKind, Skill, Version
from skills_app.registry.actions.registration import register_with_example
from skills_app.registry.numbering import proposed_number
from skills_app.releases.example_tolerance import untested_paths
from skills_app.releases.examples import example_of, version_to_extend
from skills_app.releases.review_state import reviews_of
from skills_app.releases.shadow_report import shadow_report
from skills_app.rights import may_add_examples, require_developer_or_owner, require_permission
from skills_app.schemas.redaction import MASK


class ExamplePlan(NamedTuple):
    example: dict[str, Any]
    base: Version
    loaded: LoadedManifest
    # The paths that people have chosen to mask, now or for an earlier example in `base`.
    mask: list[str]
    untested: list[str]


def can_be_an_example(call: Call) -> bool:
    if call.kind != CallKind.CALL or not (call.ended_at and call.skill_version):
        return False
    return not Skill.objects.filter(name=call.skill_name, kind=SkillKind.PACKAGE).exists()


def plan_example(*, actor: Account, call: Call, mask: Sequence[str] = ()) -> ExamplePlan:
    """Returns what `save_example` would save. `mask` has more paths to mask, in the input and in the output."""
    require_permission(actor, RolePermission.READ_PAYLOADS)
    if not may_add_examples(actor, skill := find_skill(call.skill_name)):
        require_developer_or_owner(actor, skill)
    if skill.kind == SkillKind.PACKAGE:
        raise blocked(msg("A package has no examples."), msg("Choose another call."))
    payload = visible_payload(actor, call) if can_be_an_example(call) else None
    if not (payload and isinstance(payload["input"], dict) and payload["outcome"]) or payload["samples"]:
        cause = msg("Only a real call that has ended, and whose whole input is still kept, can be an example.")
        raise blocked(cause, msg("Choose another call."))
    if mask:
        _check_paths(mask, [payload["input"], payload["outcome"]["data"]])
    base = version_to_extend(skill)
    report = shadow_report(skill.staging_version() or base)
    mask = list(dict.fromkeys([*base.example_mask, *mask]))
    example = example_of(current_snapshot(), call, payload, base, report, mask)
    return ExamplePlan(example, base, _with_example(base, example), mask, untested_paths(report, example))


def _check_paths(paths: Sequence[str], parts: list[Any]) -> None:
    """A mistyped path would leave its value in the example. One that names a masked value is not mistyped."""
    parts = from_json(to_json(parts).replace(MASK, "masked"))
    for path in paths:
        try:
            steps = read_path(path)
        except ValueError:
            raise invalid("mask", msg("{path!r} is not a path.", path=shorten(path, 80)), WRITE_A_PATH) from None
        if all(masked_at(part, steps, []) == part for part in parts):
            cause = msg("{path!r} names no value in this call's input or output.", path=shorten(path, 80))
            raise invalid("mask", cause, msg("Correct the path, or leave it out."))


def _must_stay(version: Version) -> bool:
    """A change to a draft would cancel its reviews, and its request for them."""
    return bool(version.left_dev or version.review_requested_at or reviews_of(version).all)


def _with_example(base: Version, example: dict[str, Any]) -> LoadedManifest:
    manifest, number = base.manifest, base.number
    if _must_stay(base) and example not in manifest.examples:
        number = proposed_number(list(base.skill.versions.all()), manifest, manifest)[0]
    # An earlier example with the same input is replaced, so saving twice adds one.
    examples = [example if each["input"] == example["input"] else each for each in manifest.examples]
    contract = manifest.document["contract"] | {"examples": examples if example in examples else [*examples, example]}
    text = to_json(manifest.document | {"version": number, "contract": contract})
    return load_manifest(SourceFile(f"{base.skill.name}.json", text.encode()), uploaded_schemas({}), settings.LIMITS)


def save_example(*, actor: Account, call: Call, mask: Sequence[str] = ()) -> tuple[Version, ExamplePlan]:
    """Adds the example to the skill's newest draft, or to a new draft if there is none or it is under review."""
    plan = plan_example(actor=actor, call=call, mask=mask)
    base, loaded = plan.base, plan.loaded
    with change(actor) as current:
        latest = find_version(call.skill_name, base.number)
        if loaded.manifest.digest == latest.digest:
            return latest, plan
        would_replace = loaded.manifest.version == latest.number and _must_stay(latest)
        if would_replace or (latest.digest, version_to_extend(latest.skill)) != (base.digest, base):
            raise stale(msg("The versions of {name} have changed meanwhile.", name=call.skill_name))
        version = register_with_example(current, loaded, latest, plan.mask)
        current.record("version.example_added", version, after={"call_id": str(call.pk)})
    return version, plan
