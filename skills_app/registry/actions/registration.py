"""Registering and deleting versions."""

from dataclasses import dataclass

from django.conf import settings

from policies.models import Account, Actor
from policies.roles import Right, RolePermission
from skills_app.access.actions.grants import add_grant
from skills_app.calls.breakers import set_breaker
from skills_app.changes.lookups import find_version
from skills_app.changes.transaction import Change, change
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.infra import clock
from skills_app.manifests.composition import check_composition, inherited_by
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.editing import has_same_behaviour
from skills_app.manifests.findings import ManifestError, Severity
from skills_app.manifests.loading import LoadedManifest, load_manifest, uploaded_schemas
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import Rollout, Skill, Tag, Version
from skills_app.registry.actions.inheritance import refresh_callers
from skills_app.registry.dependencies import find_manifests
from skills_app.rights import Grant, may_release, require_developer, require_draft_editor, require_permission


@dataclass(frozen=True)
class Registration:
    version: Version
    changed: bool


def register_version(*, actor: Account, file: SourceFile, schemas: dict[str, SourceFile]) -> Registration:
    require_permission(actor, RolePermission.REGISTER)
    return register_loaded(actor, load_manifest(file, uploaded_schemas(schemas), settings.LIMITS))


def register_loaded(
    actor: Actor, loaded: LoadedManifest, reason: str = "", *, is_imported: bool = False, base: Version | None = None
) -> Registration:
    """Registers a manifest. `base` is the version that it was made from, which lets an owner register it too."""
    manifest = loaded.manifest
    with change(actor) as current:
        skill = Skill.objects.filter(name=manifest.name).first() or _create_skill(current, actor, manifest.name)
        if not (
            base and base.skill == skill and may_release(actor, skill) and has_same_behaviour(base.manifest, manifest)
        ):
            require_developer(actor, skill)
        version = skill.versions.filter(number=manifest.version).first()
        if version and version.digest == manifest.digest:
            return Registration(version, changed=False)
        if version and version.left_dev:
            cause = msg("{version} has been released, so it can no longer change.", version=version)
            fix = msg("Raise the version number in the manifest and register it again.")
            raise SkillwardError(Code.VERSION_EXISTS, cause, fix)
        if version:
            require_draft_editor(actor, version)
        if errors := [each for each in check_composition(manifest, find_manifests) if each.severity is Severity.ERROR]:
            raise ManifestError(list(map(loaded.with_location, errors)))
        before = {"digest": version.digest} if version else None
        version = version or Version(skill=skill, number=manifest.version)
        version.status_period = current.begin_period(skill)
        version.is_imported = is_imported or _keeps_imported_schema(skill, manifest)
        _store(version, loaded, actor)
        # The version inherits unreviewed content from `base`, whose authors must not be able to review it.
        if base and not base.left_dev:
            version.authors.add(*base.authors.all())
        refresh_callers(current, skill)
        current.record("version.registered", version, before, {"digest": version.digest}, reason)
        if version.health == "degraded":
            set_breaker(current, version, False, msg("It was registered again."))
    return Registration(version, changed=True)


def _keeps_imported_schema(skill: Skill, manifest: Manifest) -> bool:
    """Returns whether the manifest is a copy of an imported one, perhaps edited, with the same output schema."""
    schema = manifest.document["contract"].get("output_schema")
    imported = (version.manifest.document["contract"] for version in skill.versions.filter(is_imported=True))
    return bool(manifest.execution.tool_digest) or any(each.get("output_schema") == schema for each in imported)


def _create_skill(current: Change, author: Actor, name: str) -> Skill:
    skill = Skill.objects.create(name=name)
    Rollout.objects.create(skill=skill)
    if isinstance(author, Account):
        add_grant(current, Grant(skill, author, Right.DEVELOP))
    return skill


def _store(version: Version, loaded: LoadedManifest, author: Actor) -> None:
    manifest = loaded.manifest
    version.document, version.digest = to_json(manifest.document), manifest.digest
    version.title, version.description, version.tier = manifest.title, manifest.description, manifest.tier
    version.findings = [finding.as_dict() for finding in loaded.findings]
    version.registered_at = clock.now()
    version.review_requested_at, version.probed_at, version.probe_problem = None, None, ""
    version.reviewed_footprint, version.first_tool_digest, version.approved_tool = None, "", ""
    version.inherited = inherited_by(manifest, find_manifests)
    version.save()
    version.reviews.update(void=True)
    if isinstance(author, Account):
        version.authors.add(author)
    version.tags.set(Tag.objects.get_or_create(name=name)[0] for name in manifest.tags)


def delete_version(*, actor: Actor, name: str, number: str) -> None:
    """Deletes a dev version. Deleting a skill's last version deletes the skill too, which frees its name."""
    require_permission(actor, RolePermission.READ_CATALOG)
    with change(actor) as current:
        version = find_version(name, number)
        skill = version.skill
        require_draft_editor(actor, version)
        if version.left_dev:
            cause = msg("{version} has been released, so it is kept.", version=version)
            raise SkillwardError(Code.RELEASE_BLOCKED, cause, msg("Make it inactive instead."))
        current.record("version.deleted", version, before={"digest": version.digest})
        version.delete()
        current.touch_skill(skill)
        refresh_callers(current, skill)
        if not skill.versions.exists():
            skill.delete()
