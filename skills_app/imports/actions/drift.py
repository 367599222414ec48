"""The job that compares what each MCP server lists with the approved versions. Agents only see the approved text."""

import asyncio
import contextlib
import json
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import Q

from policies.models import DRIFT, Account
from skills_app.alerts.raising import raise_version_alert
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.entries import SkillEntry, Snapshot, VersionEntry
from skills_app.calls.workers.upstream_requests import list_definitions
from skills_app.changes.transaction import Change, change
from skills_app.errors import SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.imports.actions.registering import register_item, revision_of
from skills_app.imports.drafts import SkipError
from skills_app.imports.items import highest_version, last_imported
from skills_app.imports.mcp_tools import McpEntry, draft_of, unsafe_change
from skills_app.infra import clock
from skills_app.infra.rows import in_batches
from skills_app.manifests.manifest import Execution, SkillKind
from skills_app.messages import joined, msg
from skills_app.models import (
    AlertKind,
    Drift,
    Import,
    ImportItem,
    ImportKind,
    Installation,
    ItemState,
    Skill,
    Status,
    Version,
)
from skills_app.registry.actions.registration import delete_version
from skills_app.registry.numbering import number_after
from skills_app.releases.actions.statuses import set_enabled
from skills_app.runners.mcp.listing import Definitions
from skills_app.runners.targets import DestinationAccess

# A hand-written manifest keeps its values for these keys, whatever an import would have generated.
_AUTHOR_KEYS = ("title", "tags", "security_requirements", "timeout_ms", "max_retries")
# These keys have other defaults in an imported version, and a change of the tool is no reason to change them.
_STRICTNESS_KEYS = ("on_invalid_output", "send_defaults")


def _watched_version(skill: SkillEntry) -> VersionEntry | None:
    deprecated = (version for version in skill.versions.values() if version.status == Status.DEPRECATED)
    version = next(iter(skill.active), None) or skill.staging or next(deprecated, None)
    return version if version and version.manifest.execution.method == "mcp" else None


def _by_server(snapshot: Snapshot) -> dict[tuple[str, str], list[VersionEntry]]:
    """Groups the versions by their server and kind, and by the end user whose connection lists them, if any."""
    servers, versions = defaultdict(list), list(filter(None, map(_watched_version, snapshot.skills.values())))
    importers = _importers([each.manifest.name for each in versions if each.manifest.execution.provider])
    for version in versions:
        execution = version.manifest.execution
        server = (
            execution.endpoint,
            execution.auth,
            execution.constant_headers,
            execution.mcp_revision,
            execution.kind.value,
        )
        servers[to_json(server), importers.get(version.manifest.name, "")].append(version)
    return servers


def _importers(names: list[str]) -> dict[str, str]:
    """Returns, for each of these skills, the end user of the person who last imported it."""
    items = ImportItem.objects.filter(state=ItemState.IMPORTED).exclude(batch__author=DRIFT.name).order_by("pk")
    authors = {
        name: author
        for batch in in_batches(names)
        for name, author in items.filter(version__skill__name__in=batch).values_list("name", "batch__author")
    }
    accounts = Account.objects.filter(name__in=set(authors.values()), is_active=True)
    users = {account.name: account.own_user_id for account in accounts if account.is_person}
    return {name: users.get(author, "") for name, author in authors.items()}


async def check_for_drift(runtime: Runtime) -> None:
    snapshot = await runtime.catalog.reread()
    if not await runtime.job_database.run(_claim_check):
        return
    servers = await runtime.job_database.run(_by_server, snapshot)

    async def check(versions: list[VersionEntry], user_id: str) -> None:
        execution = versions[0].manifest.execution
        # An unreachable server does not count as drift. The circuit breaker deals with outages.
        with contextlib.suppress(SkillwardError):
            listed = await _definitions(runtime, execution, DestinationAccess(snapshot.destinations), user_id)
            if execution.provider:  # A tool that is hidden from the importer may still be there for other users.
                versions = [version for version in versions if version.manifest.execution.upstream_name in listed]
            await runtime.job_database.run(_compare, execution.endpoint, [version.id for version in versions], listed)

    await asyncio.gather(*(check(versions, user_id) for (_, user_id), versions in servers.items()))
    watched = [version.manifest.name for each in servers.values() for version in each]
    await runtime.job_database.run(_resolve_all_except, watched)


async def _definitions(runtime: Runtime, execution: Execution, access: DestinationAccess, user_id: str) -> Definitions:
    """Lists them as an import does if it can, since a server may define a tool differently in each revision."""
    if execution.mcp_revision:
        with contextlib.suppress(SkillwardError):
            return await list_definitions(runtime, replace(execution, mcp_revision=""), access, execution.kind, user_id)
    return await list_definitions(runtime, execution, access, execution.kind, user_id)


def _claim_check() -> bool:
    """Returns whether a check is due. Only one of the workers that ask at the same time gets True."""
    now = clock.now()
    due = Q(drift_checked_at=None) | Q(drift_checked_at__lte=now - timedelta(seconds=settings.DRIFT_SECONDS))
    installation = Installation.objects.filter(due)
    return installation.exists() and bool(installation.update(drift_checked_at=now))


def _resolve_all_except(names: list[str]) -> None:
    for drift in Drift.objects.select_related("skill"):
        if drift.skill.name not in names:
            _resolve(drift)


def _resolve(drift: Drift, *, is_as_approved: bool = False) -> None:
    with change(DRIFT) as current:
        current.record("drift.ended", drift.skill, before={"tool_digest": drift.tool_digest})
        drift.delete()
        if is_as_approved:
            _withdraw_drafts(current, drift.approved)


def _withdraw_drafts(current: Change, approved: Version) -> None:
    """Takes back the drafts that hold a change which the server has undone. One that a person edited is kept."""
    skill, digest = approved.skill, _approved_digest(approved, "")
    made = ImportItem.objects.filter(
        name=skill.name, batch__author=DRIFT.name, version__skill=skill, version__status=Status.DEV
    )
    for item in made.select_related("batch", "version"):
        if (draft := item.version) is None or draft.manifest.execution.tool_digest == digest:
            continue
        if _is_unedited_draft(item, draft):
            _delete_item(item)
            delete_version(actor=DRIFT, name=skill.name, number=draft.number)
        elif Version.objects.filter(pk=draft.pk, review_requested_at__isnull=False).update(review_requested_at=None):
            current.touch_skill(skill)
            reason = msg("Its server has gone back to the approved {kind}.", kind=msg(skill.kind))
            current.record("review.withdrawn", draft, reason=reason)


def _delete_item(item: ImportItem) -> None:
    item.delete()
    Import.objects.filter(pk=item.batch_id, items=None).delete()


def _approved_digest(version: Version, seen: str) -> str:
    """Returns the approved tool's digest. If the manifest names none, the first digest seen is saved and used."""
    if not (version.manifest.execution.tool_digest or version.first_tool_digest) and seen:
        version.first_tool_digest = seen
        version.save(update_fields=["first_tool_digest"])
    return version.manifest.execution.tool_digest or version.first_tool_digest


def _compare(endpoint: str, version_ids: list[int], listed: Definitions) -> None:
    batch = Import(kind=ImportKind.MCP, title=endpoint, author=DRIFT.name)
    for version in Version.objects.filter(pk__in=version_ids).select_related("skill__rollout"):
        kind, name = version.manifest.kind, version.manifest.execution.upstream_name
        entry = McpEntry(kind, name, listed[name]) if name in listed else None
        seen, known = entry.digest if entry else "", Drift.objects.filter(skill=version.skill).first()
        approved = [_approved_digest(each, seen) for each in (version, version.skill.staging_version()) if each]
        if kind is SkillKind.RESOURCE and not (entry or approved[0]):
            continue  # A server need not list every URI that it can read, and it has never listed this one.
        if entry and seen in approved:
            if seen == approved[0] and not version.approved_tool:
                Version.objects.filter(pk=version.pk).update(approved_tool=to_json(entry.definition))
            if known:
                _resolve(known, is_as_approved=seen == approved[0])
        elif known is None or known.tool_digest != seen:
            with change(DRIFT) as current:
                _report_drift(current, version, entry, batch)


def _report_drift(current: Change, version: Version, entry: McpEntry | None, batch: Import) -> None:
    skill, draft, seen, kind = version.skill, None, entry.digest if entry else "", msg(version.skill.kind)
    detail = msg(
        "Its server no longer has the {kind} {name}.", kind=kind, name=version.manifest.execution.upstream_name
    )
    if entry:
        try:
            draft = _draft_version(version, entry, batch)
            detail = msg("Its server has changed the {kind}. {draft} holds the change.", kind=kind, draft=draft)
        except SkipError as skip:
            why = skip.args[0]
            detail = msg(
                "Its server has changed the {kind}, and no version can be made of it: {why}", kind=kind, why=why
            )
    facts = {"approved": version, "tool_digest": seen, "draft": draft, "detail": detail}
    Drift.objects.update_or_create(skill=skill, defaults=facts)
    current.touch_skill(skill)
    current.record("drift.found", version, after={"tool_digest": seen}, reason=detail)
    title = msg("The MCP {kind} behind {name} has changed", kind=kind, name=skill.name)
    raise_version_alert(draft or version, AlertKind.DRIFT, title, detail)
    danger = entry and unsafe_change(version.manifest, json.loads(version.approved_tool or "null"), entry)
    if danger or skill.rollout.pause_on_drift:
        set_enabled(actor=DRIFT, name=skill.name, enabled=False, reason=joined((detail, danger or "")))


def _draft_version(version: Version, entry: McpEntry, batch: Import) -> Version:
    """Returns a version that holds the changed entry, and registers one if there is none. Raises SkipError."""
    skill, execution = version.skill, version.manifest.execution
    if (highest := highest_version(skill)).manifest.execution.tool_digest == entry.digest:
        return _with_review_requested(highest)
    earlier = last_imported(skill)
    before = earlier.document if earlier else None
    # The draft uses the same endpoint and auth as before, so that only the entry itself counts as changed.
    source: dict[str, Any] = before["execution"] if before else {"endpoint": execution.endpoint, "auth": execution.auth}
    made = draft_of(entry, source["endpoint"], source.get("auth", {}), "")
    if made.reason:
        raise SkipError(made.reason)
    made.document["tags"] = before["tags"] if before else []
    if before:
        made.document["execution"] |= {key: source[key] for key in ("timeout_ms", *_STRICTNESS_KEYS) if key in source}
    elif not highest.is_imported:
        made.document["execution"] |= {key: getattr(highest.manifest.execution, key) for key in _STRICTNESS_KEYS}
    generated = to_json(made.document)
    item = ImportItem(
        batch=batch, kind=skill.kind, source=made.source, name=skill.name, notes=made.notes, generated=generated
    )
    before = before or _as_if_imported(version, made.document)
    loaded = revision_of(skill, before, item)
    # An unedited draft from an earlier check is replaced, so a server that keeps changing leaves only one draft.
    replaces = earlier if earlier and earlier.version == highest and _is_unedited_draft(earlier, highest) else None
    if replaces and (others := list(skill.versions.exclude(pk=highest.pk))):
        loaded = revision_of(skill, before, item, number_after(others, loaded.manifest))
    batch.save()
    register_item(DRIFT, item, loaded)
    if replaces:
        _delete_item(replaces)
        if loaded.manifest.version != highest.number:
            delete_version(actor=DRIFT, name=skill.name, number=highest.number)
    return _with_review_requested(Skill.objects.get(pk=skill.pk).versions.get(number=loaded.manifest.version))


def _is_unedited_draft(item: ImportItem, version: Version) -> bool:
    return item.batch.author == DRIFT.name and not version.left_dev and not version.authors.exists()


def _as_if_imported(version: Version, after: dict[str, Any]) -> dict[str, Any]:
    """Returns what an import of a hand-written version's tool would have given, so that only changes are applied."""
    execution = version.manifest.execution
    before: dict[str, Any] = {}
    if version.approved_tool:
        entry = McpEntry(execution.kind, execution.upstream_name, json.loads(version.approved_tool))
        before = draft_of(entry, execution.endpoint, execution.auth, "").document
    own = {key: value for key, value in after["execution"].items() if key in _AUTHOR_KEYS}
    before |= {key: value for key, value in after.items() if key in _AUTHOR_KEYS}
    return before | {"execution": before.get("execution", {}) | own}


def _with_review_requested(version: Version) -> Version:
    if version.status == Status.DEV and version.review_requested_at is None:
        version.review_requested_at = clock.now()
        version.save(update_fields=["review_requested_at"])
    return version
