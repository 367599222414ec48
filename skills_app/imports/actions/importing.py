"""Reads an OpenAPI document or an MCP server into a preview, and registers the preview's items as dev versions."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from itertools import islice
from typing import Any

from django.conf import settings
from django.db import transaction

from policies.destinations import split_origin
from policies.models import Account, Actor
from policies.roles import RolePermission
from skills_app.calls.runtime import current_runtime
from skills_app.calls.snapshot.entries import read_destinations
from skills_app.calls.workers.upstream_requests import list_tools
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import change
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.imports.drafts import Draft, SkipError, load_draft
from skills_app.imports.earlier import keep_names, with_earlier_options
from skills_app.imports.items import highest_version, last_imported, notes_on_unchanged, predecessor, standing_version
from skills_app.imports.mcp_tools import draft_of
from skills_app.imports.names import name_drafts
from skills_app.imports.openapi.drafting import draft_operations
from skills_app.imports.options import ImportOptions
from skills_app.imports.revisions import revised
from skills_app.imports.sources.destinations import download_api
from skills_app.imports.sources.uploads import uploaded_api
from skills_app.infra import clock
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.loading import LoadedManifest
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.models import PLANNED, Import, ImportItem, ImportKind, ItemState, Skill, Status
from skills_app.registry.actions.registration import register_loaded
from skills_app.registry.numbering import number_after
from skills_app.rights import require_permission
from skills_app.runners.targets import DestinationAccess

MAX_ITEMS = 5000
_PREVIEW_RETENTION = timedelta(days=1)
_FIRST_VERSION = "1.0.0"


def read_openapi(
    *,
    actor: Account,
    document: SourceFile | None = None,
    files: Mapping[str, bytes] = {},
    url: str = "",
    base_url: str = "",
    **given: Any,
) -> Import:
    """Saves and returns a preview of a document's operations. `given` has the fields of ImportOptions.

    Without `document`, it is downloaded from `url`. Otherwise no server is contacted, and `url` says where it was.
    """
    require_permission(actor, RolePermission.REGISTER)
    options = ImportOptions(**given)
    options.check("base_url", {"method": "http_get", "endpoint": base_url or "${URL}"})
    if "?" in base_url:
        raise invalid("base_url", msg("A base URL has no query."), msg("Put a key in auth, with query_name."))
    if url and not split_origin(url := url.partition("#")[0]):
        raise invalid("url", msg("That is not an http or https URL."), msg("Write it whole, and with no password."))
    if document:
        api = uploaded_api(document, files, settings.LIMITS, url)
    else:
        with _developer_access(actor) as access:
            api = download_api(url, options.auth or {}, access)
    operations = _within_limit(list(islice(api.operations(), MAX_ITEMS + 1)))
    drafts = draft_operations(api, operations, base_url, options.prefix, options.auth)
    return _save_preview(actor, ImportKind.OPENAPI, api.title, options, drafts)


def read_mcp_server(*, actor: Account, url: str, **given: Any) -> Import:
    """Saves and returns a preview of a server's tools. `given` has the fields of ImportOptions."""
    require_permission(actor, RolePermission.REGISTER)
    options = ImportOptions(**given)
    options.check("url", {"method": "mcp", "endpoint": url, "tool": "any"})
    runtime, auth = current_runtime(), options.auth or {}
    with _developer_access(actor) as access:
        tools = runtime.submit(list_tools(runtime, Execution("mcp", url, auth), access)).result()
    drafts = [draft_of(tool, url, auth, options.prefix) for tool in _within_limit(tools)]
    return _save_preview(actor, ImportKind.MCP, url, options, drafts)


@contextlib.contextmanager
def _developer_access(actor: Account) -> Iterator[DestinationAccess]:
    """Nobody has reviewed the URL of an import, so the access rules of a dev version apply."""
    try:
        yield DestinationAccess(read_destinations(), None if actor.is_admin else (actor.pk, actor.name))
    except SkillwardError as error:
        if error.code is Code.FORBIDDEN:
            error.message = msg("Only an admin or one of its destination's developers may import from a server.")
            error.suggestion = msg("Ask security to add you to them, under Destinations.")
        elif error.code is Code.NOT_CONFIGURED:
            error.status = 400
        elif "tell the user" in error.suggestion.lower():
            # That suggestion was written for a model, and a person reads this one.
            error.suggestion = msg(
                "Check the address and the credential, and that the server is running. Then try again."
            )
        raise


def _within_limit(found: list[Any]) -> list[Any]:
    if len(found) > MAX_ITEMS:
        cause = msg("It has more than {most:,} operations or tools.", most=MAX_ITEMS)
        raise SkillwardError(Code.TOO_LARGE, cause, msg("Split it, and import each part."))
    return found


def _save_preview(actor: Account, kind: str, title: str, options: ImportOptions, drafts: list[Draft]) -> Import:
    batch = Import(kind=kind, title=title, prefix=options.prefix, author=actor.name)
    options.apply_to(drafts)
    name_drafts(drafts, options.prefix, known := keep_names(drafts, batch))
    items = [
        ImportItem(batch=batch, source=d.source, name=d.name, notes=d.notes, generated=to_json(d.document))
        for d in drafts
    ]
    for item, draft in zip(items, drafts, strict=True):
        _skip(item, draft.reason) if draft.reason else _classify(actor, item, options)
    items += _removed_items(batch, known - {draft.name for draft in drafts})
    with transaction.atomic():
        unused = Import.objects.filter(created_at__lt=clock.now() - _PREVIEW_RETENTION)
        unused.exclude(items__state=ItemState.IMPORTED).delete()
        batch.save()
        ImportItem.objects.bulk_create(items, batch_size=100)
    return batch


def _removed_items(batch: Import, names: set[str]) -> Iterator[ImportItem]:
    """Yields an item for each skill whose operation the source has dropped, unless it has been retired already."""
    for skill in Skill.objects.filter(name__in=names).prefetch_related("versions"):
        if (earlier := last_imported(skill)) and skill.leading_version.status != Status.INACTIVE:
            yield ImportItem(
                batch=batch,
                source=earlier.source,
                name=skill.name,
                state=ItemState.REMOVED,
                version=skill.leading_version,
            )


def _skip(item: ImportItem, reason: str) -> None:
    item.state, item.reason, item.generated = ItemState.SKIPPED, reason, ""


def _classify(actor: Actor, item: ImportItem, options: ImportOptions | None = None) -> ImportItem | None:
    """Sets the item's state to new, changed, unchanged or skipped. Returns the earlier import of it, if any."""
    try:
        earlier = predecessor(actor, item)
    except SkipError as skip:
        _skip(item, str(skip))
        return None
    if earlier and options:
        item.generated = to_json(with_earlier_options(item.document, earlier.document, options))
    if earlier and earlier.version and earlier.document == item.document:
        item.state, item.generated, item.version = ItemState.UNCHANGED, "", standing_version(earlier)
        item.notes = notes_on_unchanged(item.version)
    else:
        item.state = ItemState.CHANGED if earlier else ItemState.NEW
        if earlier and (old := earlier.endpoint) != item.endpoint:
            note = msg("It was at {old}. If this is another API, import it with another prefix.", old=old)
            item.notes = list(dict.fromkeys([*item.notes, note]))
    return earlier


def _first_version(item: ImportItem) -> LoadedManifest:
    return load_draft({"name": item.name, "version": _FIRST_VERSION, **item.document}, settings.LIMITS)


def check_preview(batch: Import) -> None:
    """Skips the items that registering would refuse. This is as slow as registering, so use it only for a preview."""
    for item in batch.items.filter(state__in=PLANNED):
        try:
            _first_version(item)
        except SkipError as skip:
            _skip(item, str(skip))
            item.save()


def apply_import(*, actor: Account, batch: Import, names: Collection[str] | None = None) -> list[str]:
    """Registers the chosen items, each in its own transaction, and returns the names of those that it registered.

    To finish an interrupted import, apply it again.
    """
    require_permission(actor, RolePermission.REGISTER)
    if batch.author != actor.name and not actor.is_admin:
        cause = msg("This preview is {name}'s.", name=batch.author)
        raise SkillwardError(Code.FORBIDDEN, cause, msg("Make an import of your own."))
    planned = batch.items.filter(state__in=PLANNED).values_list("pk", "name")
    return [
        name for pk, name in planned if (names is None or name in names) and _apply_item(actor, batch.items.get(pk=pk))
    ]


def _apply_item(actor: Account, item: ImportItem) -> bool:
    earlier = _classify(actor, item) if item.state in PLANNED else None
    try:
        if item.state == ItemState.NEW:
            return register_item(actor, item, _first_version(item))
        if item.state == ItemState.CHANGED and earlier and earlier.version:
            return register_item(actor, item, revision_of(earlier.version.skill, earlier.document, item))
    except SkipError as skip:
        _skip(item, str(skip))
    except SkillwardError as error:
        _skip(item, error.message)
    # The filter on the state leaves the item alone if another request has applied it meanwhile.
    waiting = ImportItem.objects.filter(pk=item.pk, state__in=PLANNED)
    waiting.update(
        state=item.state, reason=item.reason, generated=item.generated, version=item.version, notes=item.notes
    )
    return False


def revision_of(skill: Skill, before: dict[str, Any], item: ImportItem, number: str | None = None) -> LoadedManifest:
    """Returns the skill's highest version with the source's changes since `before` applied. Raises SkipError."""
    current, versions = highest_version(skill), list(skill.versions.all())
    document = load_draft(revised(current.manifest.document, before, item.document), settings.LIMITS)
    number = number or number_after(versions, document.manifest)
    return load_draft(document.manifest.document | {"version": number}, settings.LIMITS)


def register_item(actor: Actor, item: ImportItem, loaded: LoadedManifest) -> bool:
    """Returns whether it registered the item, and False if someone else has just done so."""
    with change(actor):
        skill = Skill.objects.filter(name=item.name).first()
        source = highest_version(skill) if skill else None
        reason = msg("Imported from {title}.", title=item.batch.title)
        registration = register_loaded(actor, loaded, reason, is_imported=True, base=source)
        item.version, item.state = registration.version, ItemState.IMPORTED
        item.save()
    return registration.changed
