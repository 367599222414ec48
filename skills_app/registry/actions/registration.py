"""Registering and deleting versions."""

import io
from dataclasses import dataclass

from django.conf import settings

from policies.models import Account, Actor
from policies.roles import Right, RolePermission
from skills_app.access.actions.grants import add_grants
from skills_app.calls.breakers import set_breaker
from skills_app.changes.lookups import find_version
from skills_app.changes.transaction import Change, change
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import is_same_json, payload_to_json
from skills_app.infra import clock
from skills_app.infra.rows import insert_rows
from skills_app.manifests.composition import check_composition, inherited_by
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.editing import has_same_behaviour
from skills_app.manifests.findings import ManifestError, Severity
from skills_app.manifests.loading import LoadedManifest, load_manifest, uploaded_schemas
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.messages import msg
from skills_app.models import Rollout, Skill, Tag, Version
from skills_app.models.instances import insert_models
from skills_app.packages.loading import load_archive
from skills_app.registry.actions.inheritance import refresh_callers
from skills_app.registry.actions.package_files import delete_unused_contents, store_contents
from skills_app.registry.dependencies import find_manifests
from skills_app.rights import may_release, may_revise, require_developer, require_draft_editor, require_permission


@dataclass(frozen=True)
class Registration:
    version: Version
    changed: bool


def register_version(*, actor: Account, file: SourceFile, schemas: dict[str, SourceFile]) -> Registration:
    require_permission(actor, RolePermission.REGISTER)
    return register_loaded(actor, load_manifest(file, uploaded_schemas(schemas), settings.LIMITS))


def register_package(*, actor: Account, archive: bytes, number: str | None) -> Registration:
    """With no `number`, the version is the one that SKILL.md gives."""
    require_permission(actor, RolePermission.REGISTER)
    return register_loaded(actor, load_archive(io.BytesIO(archive), number))


def register_loaded(
    actor: Actor, loaded: LoadedManifest, reason: str = "", *, is_imported: bool = False, base: Version | None = None
) -> Registration:
    """Registers a manifest. `base` is the version that it was made from, which lets an owner register it too."""
    with change(actor) as current:
        (result,) = register_each(current, [(loaded, base)], reason, is_imported=is_imported)
        if isinstance(result, SkillwardError):
            raise result
        if loaded.manifest.is_package:
            delete_unused_contents()
    return result


def register_each(
    current: Change, manifests: list[tuple[LoadedManifest, Version | None]], reason: str, *, is_imported: bool
) -> list[Registration | SkillwardError]:
    """Registers manifests of different skills, each with its base. One that is refused changes nothing.

    The files of a replaced draft are kept for comparing, until the caller runs `delete_unused_contents`.
    """
    actor = current.actor
    skills = Skill.objects.in_bulk([loaded.manifest.name for loaded, _ in manifests], field_name="name")
    results: list[Registration | SkillwardError] = []
    accepted: list[tuple[Version, Manifest, Version | None]] = []
    events, packages = [], []
    for loaded, base in manifests:
        manifest = loaded.manifest
        try:
            skill = skills.get(manifest.name) or Skill(name=manifest.name, kind=manifest.kind.value)
            version = _version_for(actor, skill, loaded, base)
        except SkillwardError as error:
            results.append(error)
            continue
        results.append(Registration(version, changed=version.digest != manifest.digest))
        if version.digest != manifest.digest:
            events.append((version, {"digest": version.digest} if version.pk else None, {"digest": manifest.digest}))
            version.is_imported = is_imported or _keeps_imported_schema(version.skill, manifest)
            _set_content(version, loaded)
            accepted.append((version, manifest, base))
            packages += [(version, loaded.contents)] if manifest.is_package else []
    if accepted:
        replaced = [version for version, _, _ in accepted if version.pk]
        _store(current, accepted, actor)
        for version, contents in packages:
            store_contents(version, contents)
        current.record_each("version.registered", events, reason)
        for version in replaced:
            if version.health == "degraded":
                set_breaker(current, version, False, msg("It was registered again."))
    return results


def register_with_example(current: Change, loaded: LoadedManifest, base: Version, mask: list[str]) -> Version:
    """Registers `base` with one more example. The caller has checked `may_add_examples`."""
    manifest, actor = loaded.manifest, current.actor
    version = base
    if manifest.version != base.number:
        version = Version(skill=base.skill, number=manifest.version, is_imported=base.is_imported)
    before = {"digest": version.digest} if version.pk else None
    _set_content(version, loaded)
    version.example_mask, version.has_saved_example = mask, True
    # A reviewer who only chose a real call has written none of the version, and so may still review it.
    _store(current, [(version, manifest, base)], actor if may_revise(actor, base.skill) else None)
    current.record("version.registered", version, before, {"digest": manifest.digest})
    return version


def _version_for(actor: Actor, skill: Skill, loaded: LoadedManifest, base: Version | None) -> Version:
    """Checks the registration, and returns the version that has the manifest's number. It may be a new, unsaved one."""
    manifest = loaded.manifest
    if skill.pk is None:
        may_register = actor.may(RolePermission.REGISTER)  # The author becomes the new skill's developer.
    else:
        is_revision = base and base.skill == skill and may_release(actor, skill)
        may_register = bool(base and is_revision and has_same_behaviour(base.manifest, manifest))
    if not may_register:
        require_developer(actor, skill)
    if skill.kind != manifest.kind:
        cause = msg("{name} is a {kind}, and a skill's kind cannot change.", name=skill.name, kind=msg(skill.kind))
        raise SkillwardError(Code.VERSION_EXISTS, cause, msg("Choose another name."))
    version = skill.versions.filter(number=manifest.version).first() if skill.pk else None
    if version and version.digest == manifest.digest:
        return version
    if version and version.left_dev:
        cause = msg("{version} has been released, so it can no longer change.", version=version)
        fix = msg("Raise the version number in the manifest and register it again.")
        if manifest.is_package:
            fix = msg("Raise metadata.version in SKILL.md, or give a higher version, and register it again.")
        raise SkillwardError(Code.VERSION_EXISTS, cause, fix)
    if version:
        require_draft_editor(actor, version)
    if version and version.has_saved_example and version != base:
        _check_keeps_examples(version, manifest)
    if errors := [each for each in check_composition(manifest, find_manifests) if each.severity is Severity.ERROR]:
        raise ManifestError(list(map(loaded.with_location, errors)))
    return version or Version(skill=skill, number=manifest.version)


def _check_keeps_examples(draft: Version, manifest: Manifest) -> None:
    inputs = [example["input"] for example in manifest.examples]
    if not all(any(is_same_json(example["input"], each) for each in inputs) for example in draft.manifest.examples):
        cause = msg("A call was saved as an example in {version}, and this manifest would remove it.", version=draft)
        fix = msg("Copy the examples from `skillward download {version}`, or delete that draft.", version=draft)
        raise SkillwardError(Code.VERSION_EXISTS, cause, fix)


def _keeps_imported_schema(skill: Skill, manifest: Manifest) -> bool:
    """Returns whether the manifest is a copy of an imported one, perhaps edited, with the same output schema."""
    schema = manifest.document["contract"].get("output_schema")
    versions = skill.versions.filter(is_imported=True) if skill.pk else ()
    imported = (version.manifest.document["contract"] for version in versions)
    return bool(manifest.execution.tool_digest) or any(each.get("output_schema") == schema for each in imported)


def _set_content(version: Version, loaded: LoadedManifest) -> None:
    manifest = loaded.manifest
    version.document, version.digest = payload_to_json(manifest.document).decode(), manifest.digest
    version.title, version.description, version.tier = manifest.title, manifest.description, manifest.tier
    version.findings = [finding.as_dict() for finding in loaded.findings]
    version.registered_at, version.has_saved_example = clock.now(), False
    version.review_requested_at, version.probed_at, version.probe_problem = None, None, ""
    version.reviewed_footprint, version.first_tool_digest, version.approved_tool = None, "", ""
    version.inherited = inherited_by(manifest, find_manifests)
    version.manifest = Manifest(manifest.document, version.inherited, is_imported=version.is_imported)


def _store(current: Change, accepted: list[tuple[Version, Manifest, Version | None]], author: Actor | None) -> None:
    versions = [version for version, _, _ in accepted]
    skills = [version.skill for version in versions]
    _create_skills(current, [skill for skill in skills if skill.pk is None])
    period = current.begin_period(*skills)
    for version, skill in zip(versions, skills, strict=True):
        version.skill, version.status_period = skill, period  # A new skill had no id when it was first assigned.
        if version.pk:
            version.save()
            version.reviews.update(void=True)
            version.tags.clear()
    # bulk_create would send the manifests in one array, which psycopg is slow to escape.
    insert_models(Version, [version for version in versions if version.pk is None])
    authors = [(version.pk, author.pk) for version in versions if isinstance(author, Account)]
    for version, _, base in accepted:
        # The version inherits unreviewed content from `base`, whose authors must not be able to review it.
        if base and not base.left_dev:
            authors += [(version.pk, pk) for pk in base.authors.values_list("pk", flat=True)]
    insert_rows(Version.authors.through, [{"version_id": pk, "account_id": other} for pk, other in authors])
    _add_tags([(version, name) for version, manifest, _ in accepted for name in manifest.tags])
    refresh_callers(current, *skills)


def _create_skills(current: Change, skills: list[Skill]) -> None:
    Skill.objects.bulk_create(skills)
    Rollout.objects.bulk_create(Rollout(skill=skill) for skill in skills)
    if skills and isinstance(current.actor, Account):
        add_grants(current, skills, current.actor, Right.DEVELOP)


def _add_tags(tagged: list[tuple[Version, str]]) -> None:
    names = {name for _, name in tagged}
    tags = Tag.objects.in_bulk(names, field_name="name")
    tags |= {tag.name: tag for tag in Tag.objects.bulk_create(Tag(name=name) for name in names - tags.keys())}
    insert_rows(Version.tags.through, [{"version_id": each.pk, "tag_id": tags[name].pk} for each, name in tagged])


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
        if skill.kind == SkillKind.PACKAGE:
            delete_unused_contents()
        current.touch_skill(skill)
        refresh_callers(current, skill)
        if not skill.versions.exists():
            skill.delete()
