"""The jobs that check a preview's items, and that register them as dev versions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.conf import settings

from policies.models import Account, Actor
from policies.roles import RolePermission
from skills_app.changes.refusals import stale
from skills_app.changes.transaction import Change, change
from skills_app.errors import Code, SkillwardError
from skills_app.imports.drafts import SkipError, load_draft
from skills_app.imports.first_versions import as_checked, first_version
from skills_app.imports.items import highest_version
from skills_app.imports.jobs import JobHandler, JobTarget, Refusals
from skills_app.imports.planning import classify, existing_skills, skip
from skills_app.imports.revisions import revised
from skills_app.infra.rows import update_rows
from skills_app.manifests.loading import LoadedManifest
from skills_app.messages import msg
from skills_app.models import PLANNED, Import, ImportItem, ItemState, Skill
from skills_app.registry.actions.registration import Registration, register_each
from skills_app.registry.numbering import number_after
from skills_app.rights import require_permission


class _Prepared(NamedTuple):
    item: ImportItem
    # None if there is nothing to register. The item's state then says why.
    loaded: LoadedManifest | None = None


class CheckHandler(JobHandler):
    """Skips the items that registering would refuse. Only a preview has it, since registering makes the same checks."""

    min_chunk = 100

    def check(self, actor: Account, batch: Import) -> None:
        require_permission(actor, RolePermission.REGISTER)

    def prepare(self, actor: Account, batch: Import, targets: list[JobTarget]) -> Iterator[tuple[JobTarget, Any]]:
        items = batch.items.in_bulk([target.id for target in targets])
        for target in targets:
            try:
                if (item := items[target.id]).state in PLANNED:
                    loaded = first_version(item)
                    item.checked = as_checked(item, loaded) if item.state == ItemState.NEW else ""
            except SkipError as error:
                skip(item, str(error))
            yield target, item

    def write(self, current: Change, batch: Import, chunk: dict[JobTarget, ImportItem]) -> Refusals:
        # Another request may have applied some of the items meanwhile.
        new = ImportItem.objects.filter(pk__in=[target.id for target in chunk], state=ItemState.NEW)
        checked = {item.pk: item.checked for item in chunk.values()}
        update_rows(ImportItem, [{"id": pk, "checked": checked[pk]} for pk in new.values_list("pk", flat=True)])
        return {target: _leave_out(item) for target, item in chunk.items() if item.state == ItemState.SKIPPED}


class ApplyHandler(JobHandler):
    min_chunk = 25

    def check(self, actor: Account, batch: Import) -> None:
        require_permission(actor, RolePermission.REGISTER)
        if batch.author != actor.name and not actor.is_admin:
            cause = msg("This preview is {name}'s.", name=batch.author)
            raise SkillwardError(Code.FORBIDDEN, cause, msg("Make an import of your own."))

    def prepare(self, actor: Account, batch: Import, targets: list[JobTarget]) -> Iterator[tuple[JobTarget, Any]]:
        items = batch.items.in_bulk([target.id for target in targets])
        skills = existing_skills(list(items.values()))
        for target in targets:
            item = items[target.id]
            yield target, _Prepared(item, _load(actor, item, skills.get(item.name)) if item.state in PLANNED else None)

    def write(self, current: Change, batch: Import, chunk: dict[JobTarget, _Prepared]) -> Refusals:
        # Another request may have applied some of the items meanwhile.
        states = dict(ImportItem.objects.filter(pk__in=[target.id for target in chunk]).values_list("pk", "state"))
        ready = {item: loaded for item, loaded in chunk.values() if loaded and states[item.pk] in PLANNED}
        results, refusals = _register(current, batch, list(ready.items())), Refusals()
        by_item = dict(zip(ready, results, strict=True))
        for target, (item, _) in chunk.items():
            if isinstance(result := by_item.get(item), SkillwardError):
                skip(item, result.message)
            if not (isinstance(result, Registration) and result.changed):
                refusals[target] = _leave_out(item)
        return refusals


def _load(actor: Account, item: ImportItem, skill: Skill | None) -> LoadedManifest | None:
    """Classifies the item again, since the catalog may have changed after the preview, and loads its manifest."""
    earlier = classify(actor, item, skill)
    try:
        if item.state == ItemState.NEW:
            return first_version(item)
        if item.state == ItemState.CHANGED and earlier and skill:
            return revision_of(skill, earlier.document, item)
    except SkipError as error:
        skip(item, str(error))
    except SkillwardError as error:
        skip(item, error.message)
    return None


def _leave_out(item: ImportItem) -> SkillwardError:
    """Stores why the item is not registered, unless another request has dealt with it, and returns that as an error."""
    if item.state in (ItemState.SKIPPED, ItemState.UNCHANGED):
        ImportItem.objects.filter(pk=item.pk, state__in=PLANNED).update(
            state=item.state,
            reason=item.reason,
            generated=item.generated,
            version=item.version,
            notes=item.notes,
            checked="",
        )
    if item.state == ItemState.SKIPPED:
        return SkillwardError(Code.MANIFEST_INVALID, item.reason, msg("Read the import again."))
    return stale(msg("{name} has been imported already.", name=item.name))


def revision_of(skill: Skill, before: dict[str, Any], item: ImportItem, number: str | None = None) -> LoadedManifest:
    """Returns the skill's highest version with the source's changes since `before` applied. Raises SkipError."""
    current, versions = highest_version(skill), list(skill.versions.all())
    document = load_draft(revised(current.manifest.document, before, item.document), settings.LIMITS)
    number = number or number_after(versions, document.manifest)
    return load_draft(document.manifest.document | {"version": number}, settings.LIMITS)


def register_item(actor: Actor, item: ImportItem, loaded: LoadedManifest) -> None:
    """Saves a new item, and registers it."""
    with change(actor) as current:
        item.save()
        if isinstance(result := _register(current, item.batch, [(item, loaded)])[0], SkillwardError):
            raise result


def _register(
    current: Change, batch: Import, items: list[tuple[ImportItem, LoadedManifest]]
) -> list[Registration | SkillwardError]:
    bases = {name: highest_version(skill) for name, skill in existing_skills([item for item, _ in items]).items()}
    manifests = [(loaded, bases.get(item.name)) for item, loaded in items]
    results = register_each(current, manifests, msg("Imported from {title}.", title=batch.title), is_imported=True)
    rows = []
    for (item, _), result in zip(items, results, strict=True):
        if isinstance(result, Registration):
            item.version, item.state = result.version, ItemState.IMPORTED
            rows.append(
                {"id": item.pk, "version_id": item.version_id, "state": ItemState.IMPORTED.value, "checked": ""}
            )
            if item.name in bases:
                item.save(update_fields=["notes"])  # Classifying a changed item may have added one.
    update_rows(ImportItem, rows)
    return results
