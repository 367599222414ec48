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
from skills_app.formats.jsontext import to_json
from skills_app.formats.path_syntax import read_path
from skills_app.formats.tolerances import WRITE_A_PATH
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.loading import LoadedManifest, load_manifest, uploaded_schemas
from skills_app.messages import msg, shorten
from skills_app.models import Call, CallKind, Version
from skills_app.registry.actions.registration import register_with_example
from skills_app.registry.numbering import proposed_number
from skills_app.releases.examples import example_of, version_to_extend
from skills_app.releases.shadow_report import shadow_report
from skills_app.rights import may_add_examples, require_developer_or_owner, require_permission


class ExamplePlan(NamedTuple):
    example: dict[str, Any]
    base: Version
    loaded: LoadedManifest


def can_be_an_example(call: Call) -> bool:
    return call.kind == CallKind.CALL and bool(call.ended_at and call.skill_version)


def plan_example(*, actor: Account, call: Call, mask: Sequence[str] = ()) -> ExamplePlan:
    """Returns what `save_example` would save. `mask` has more paths to mask, in the input and in the output."""
    require_permission(actor, RolePermission.READ_PAYLOADS)
    if not may_add_examples(actor, skill := find_skill(call.skill_name)):
        require_developer_or_owner(actor, skill)
    for path in mask:
        try:
            read_path(path)
        except ValueError:
            raise invalid("mask", msg("{path!r} is not a path.", path=shorten(path, 80)), WRITE_A_PATH) from None
    payload = visible_payload(actor, call) if can_be_an_example(call) else None
    if not (payload and isinstance(payload["input"], dict) and payload["outcome"]) or payload["samples"]:
        cause = msg("Only a real call that has ended, and whose whole input is still kept, can be an example.")
        raise blocked(cause, msg("Choose another call."))
    base = version_to_extend(skill)
    report = shadow_report(skill.staging_version() or base)
    example = example_of(current_snapshot(), call, payload, base.manifest, report, mask)
    return ExamplePlan(example, base, _with_example(base, example))


def _with_example(base: Version, example: dict[str, Any]) -> LoadedManifest:
    manifest, number = base.manifest, base.number
    if base.left_dev:
        number = proposed_number(list(base.skill.versions.all()), manifest, manifest)[0]
    # An earlier example with the same input is replaced, so saving twice adds one.
    examples = [example if each["input"] == example["input"] else each for each in manifest.examples]
    contract = manifest.document["contract"] | {"examples": examples if example in examples else [*examples, example]}
    text = to_json(manifest.document | {"version": number, "contract": contract})
    return load_manifest(SourceFile(f"{base.skill.name}.json", text.encode()), uploaded_schemas({}), settings.LIMITS)


def save_example(*, actor: Account, call: Call, mask: Sequence[str] = ()) -> Version:
    """Adds the example to the skill's newest draft, or to a new draft if there is none."""
    _, base, loaded = plan_example(actor=actor, call=call, mask=mask)
    with change(actor) as current:
        latest = find_version(call.skill_name, base.number)
        if (latest.digest, latest.left_dev, version_to_extend(latest.skill)) != (base.digest, base.left_dev, base):
            raise stale(msg("The versions of {name} have changed meanwhile.", name=call.skill_name))
        if loaded.manifest.digest == latest.digest:
            return latest
        version = register_with_example(current, loaded, latest)
        current.record("version.example_added", version, after={"call_id": str(call.pk)})
    return version
