"""Reads an OpenAPI document or an MCP server into a preview, whose items a job can then register."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from itertools import islice
from typing import Any

from django.conf import settings
from django.db.models import Exists, OuterRef

from policies.destinations import split_origin
from policies.models import Account, Provider
from policies.roles import RolePermission
from skills_app.calls.runtime import current_runtime
from skills_app.calls.snapshot.entries import read_destinations
from skills_app.calls.workers.upstream_requests import list_definitions, offers_kind
from skills_app.changes.chunks import for_each_chunk
from skills_app.changes.refusals import invalid
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.formats.uri_templates import template_of
from skills_app.imports.drafts import Draft
from skills_app.imports.earlier import keep_names
from skills_app.imports.items import last_imported
from skills_app.imports.mcp_tools import McpEntry, draft_of
from skills_app.imports.names import name_drafts
from skills_app.imports.openapi.drafting import draft_operations
from skills_app.imports.options import ImportOptions
from skills_app.imports.planning import classify, existing_skills, skip
from skills_app.imports.sources.destinations import download_api
from skills_app.imports.sources.uploads import uploaded_api
from skills_app.infra import clock
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.manifest import Execution, SkillKind
from skills_app.messages import as_sentence, either, listed, msg
from skills_app.models import Import, ImportItem, ImportJob, ImportKind, ItemState, Skill, Status
from skills_app.rights import require_permission
from skills_app.runners.http_errors import CORRECT_THE_CREDENTIAL
from skills_app.runners.targets import DestinationAccess

MAX_ITEMS = 5000
MCP_KINDS = (SkillKind.TOOL, SkillKind.RESOURCE, SkillKind.PROMPT)
_PREVIEW_RETENTION = timedelta(days=1)
_RECENT_JOB = timedelta(minutes=1)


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
    return _save_preview(actor, Import(kind=ImportKind.OPENAPI, title=api.title), options, drafts, [SkillKind.TOOL])


def read_mcp_server(*, actor: Account, url: str, kinds: Collection[str] = (SkillKind.TOOL,), **given: Any) -> Import:
    """Saves and returns a preview of what a server has of these kinds. `given` has the fields of ImportOptions.

    A server that needs a user's account is read with the actor's own connection.
    """
    require_permission(actor, RolePermission.REGISTER)
    if not kinds or not set(kinds) <= set(MCP_KINDS):
        fix = msg("Give one or more of {kinds}.", kinds=either(kind.value for kind in MCP_KINDS))
        raise invalid("kinds", msg("That is not what an MCP server offers."), fix)
    if given.get("auth") is None and not given.get("provider"):
        given["provider"] = _provider_discovered_from(url)
    options = ImportOptions(**given)
    options.check("url", {"method": "mcp", "endpoint": url, "tool": "any"})
    runtime, auth = current_runtime(), options.auth or {}
    execution, user_id = Execution("mcp", url, auth), actor.own_user_id if actor.is_person else ""
    entries, others = list[McpEntry](), list[str]()
    with _developer_access(actor) as access:
        for kind in filter(kinds.__contains__, MCP_KINDS):
            found = runtime.submit(list_definitions(runtime, execution, access, kind, user_id)).result()
            entries += (McpEntry(kind, name, fields) for name, fields in found.items())
        for kind in MCP_KINDS:
            if kind not in kinds and runtime.submit(offers_kind(runtime, execution, access, kind, user_id)).result():
                others.append(msg(kind.value))
    drafts = [draft_of(entry, url, auth, options.prefix) for entry in _within_limit(entries)]
    _note_overlaps(drafts)
    note = msg("The server also offers kinds that were not asked for: {kinds}.", kinds=listed(others))
    batch = Import(kind=ImportKind.MCP, title=url, notes=[note] if others else [])
    return _save_preview(actor, batch, options, drafts, kinds)


def _note_overlaps(drafts: list[Draft]) -> None:
    """A reviewer who leaves out one resource must know that a template would still read it."""
    resources = [(each, template_of(each.key)) for each in drafts if each.kind is SkillKind.RESOURCE and each.document]
    fixed = [template.text for _, template in resources if not template.variables]
    for draft, template in resources:
        start = template.text.partition("{")[0]
        near = (uri for uri in fixed if uri.startswith(start)) if template.variables else ()
        if covered := next((uri for uri in near if template.match(uri) is not None), None):
            note = msg("It also reads listed resources, such as {uri}, until their own skills leave dev.", uri=covered)
            draft.notes.append(note)


def _provider_discovered_from(url: str) -> str:
    normal = "".join(split_origin(url) or ()).rstrip("/")
    discovered = Provider.objects.exclude(mcp_url="")
    return next((provider.name for provider in discovered if provider.mcp_url.rstrip("/") == normal), "")


@contextlib.contextmanager
def _developer_access(actor: Account) -> Iterator[DestinationAccess]:
    """Nobody has reviewed the URL of an import, so the access rules of a dev version apply."""
    try:
        yield DestinationAccess(read_destinations(), None if actor.is_admin else (actor.pk, actor.name))
    except SkillwardError as error:
        if error.code is Code.FORBIDDEN:
            error.message = msg("Only an admin or one of its destination's developers may import from a server.")
            error.suggestion = msg("Ask security to add you to them, under Destinations.")
        elif error.code is Code.CONNECTION_REQUIRED:
            url = error.details[0]["url"]
            error.message = msg(
                "It is read with your own account at {provider}.", provider=error.details[0]["provider"]
            )
            error.suggestion = msg("Open {url} and connect your own account. Then import it again.", url=url)
        elif error.code is Code.NOT_CONFIGURED:
            error.status = 400
        elif error.suggestion == CORRECT_THE_CREDENTIAL:
            error.message = as_sentence(error.message)
            error.suggestion = msg(
                "Give a credential that it accepts. If it needs OAuth, security must first add it under Providers."
            )
        elif "tell the user" in error.suggestion.lower():
            # That suggestion was written for a model, and a person reads this one.
            error.suggestion = msg(
                "Check the address and the credential, and that the server is running. Then try again."
            )
        raise


def _within_limit(found: list[Any]) -> list[Any]:
    if len(found) > MAX_ITEMS:
        cause = msg("It has more than {most:,} operations, tools, resources or prompts.", most=MAX_ITEMS)
        raise SkillwardError(Code.TOO_LARGE, cause, msg("Split it, and import each part."))
    return found


def _save_preview(
    actor: Account, batch: Import, options: ImportOptions, drafts: list[Draft], kinds: Collection[str]
) -> Import:
    """`kinds` are those that the source was asked for. A skill of another kind does not count as removed."""
    batch.prefix, batch.author, batch.is_complete = options.prefix, actor.name, False
    options.apply_to(drafts)
    name_drafts(drafts, options.prefix, known := keep_names(drafts, batch))
    items = [
        ImportItem(
            batch=batch, kind=d.kind.value, source=d.source, name=d.name, notes=d.notes, generated=to_json(d.document)
        )
        for d in drafts
    ]
    skills = existing_skills(items)
    for item, draft in zip(items, drafts, strict=True):
        skip(item, draft.reason) if draft.reason else classify(actor, item, skills.get(item.name), options)
    items += _removed_items(batch, known - {draft.name for draft in drafts}, kinds)
    _delete_unused_previews()
    batch.save()
    for_each_chunk(items, ImportItem.objects.bulk_create)
    batch.is_complete = True
    batch.save(update_fields=["is_complete"])
    return batch


def _delete_unused_previews() -> None:
    old = Import.objects.filter(created_at__lt=clock.now() - _PREVIEW_RETENTION)
    in_use = ImportItem.objects.filter(batch=OuterRef("pk"), state=ItemState.IMPORTED)
    with_job = ImportJob.objects.filter(batch=OuterRef("pk"), seen_at__gt=clock.now() - _RECENT_JOB)
    old.filter(~Exists(in_use), ~Exists(with_job), is_complete=True).update(is_complete=False)
    unused = list(old.filter(is_complete=False).values_list("pk", flat=True))
    items = list(ImportItem.objects.filter(batch__in=unused).values_list("pk", flat=True))
    for_each_chunk(items, lambda chunk: ImportItem.objects.filter(pk__in=chunk).delete())
    Import.objects.filter(pk__in=unused).delete()


def _removed_items(batch: Import, names: set[str], kinds: Collection[str]) -> Iterator[ImportItem]:
    """Yields an item for each skill whose operation the source has dropped, unless it has been retired already."""
    for skill in Skill.objects.filter(name__in=names, kind__in=kinds).prefetch_related("versions"):
        if (earlier := last_imported(skill)) and skill.leading_version.status != Status.INACTIVE:
            yield ImportItem(
                batch=batch,
                kind=skill.kind,
                source=earlier.source,
                name=skill.name,
                state=ItemState.REMOVED,
                version=skill.leading_version,
            )
