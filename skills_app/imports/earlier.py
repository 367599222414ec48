"""What a new import keeps from the earlier imports of the same API or server: names, and options that were given."""

from collections import Counter, defaultdict
from typing import Any

from policies.models import DRIFT
from skills_app.imports.drafts import Draft
from skills_app.imports.options import TOKEN_OPTIONS, ImportOptions
from skills_app.manifests.endpoints import origin_of
from skills_app.models import Import, ImportItem, ItemState


def keep_names(drafts: list[Draft], batch: Import) -> set[str]:
    """Gives each draft that was imported before its skill's name. Returns the names that this source's skills have."""
    prefixes = {batch.prefix, batch.prefix.removesuffix("_"), f"{batch.prefix}_"}
    imported = ImportItem.objects.filter(state=ItemState.IMPORTED)
    items = (
        imported.filter(batch__kind=batch.kind, batch__prefix__in=prefixes)
        .filter(name__in=imported.exclude(version=None).values("name"))
        .exclude(batch__author=DRIFT.name)  # The drift check records no prefix.
        .select_related("batch")
    )
    by_source = defaultdict(list)
    for item in items.defer("generated").order_by("-id"):
        by_source[item.kind, item.source].append(item)
    taken = {item.name for each in by_source.values() for item in each if item.batch.title == batch.title}
    sources, kept = Counter((draft.kind, draft.source) for draft in drafts), set()
    for draft in sorted(drafts, key=lambda draft: draft.key):
        source = draft.kind, draft.source
        same = [item for item in by_source[source] if item.name not in kept and _same_api(item, draft, batch)]
        # Some documents give one operationId to several operations.
        if sources[source] > 1 or len({item.name for item in same}) > 1:
            same = [item for item in same if _same_operation(item, draft)] or same * (sources[source] == 1)
        if same:
            draft.name = same[0].name
            kept.add(draft.name)
    return taken | kept


def _same_api(item: ImportItem, draft: Draft, batch: Import) -> bool:
    return item.batch.title == batch.title or item.endpoint == draft.document.get("execution", {}).get("endpoint")


def _same_operation(item: ImportItem, draft: Draft) -> bool:
    method, _, path = draft.key.partition("#")[0].partition(" ")
    return item.document["execution"]["method"] == f"http_{method.lower()}" and item.endpoint.endswith(path)


def with_earlier_options(document: dict[str, Any], earlier: dict[str, Any], options: ImportOptions) -> dict[str, Any]:
    """Returns the draft with the options of its last import, except those for which `options` has a value."""
    execution, before = dict(document["execution"]), earlier["execution"]
    if options.timeout is None and "timeout_ms" in before:
        execution["timeout_ms"] = before["timeout_ms"]
    if options.auth is None and "auth" in before and origin_of(execution["endpoint"]) == origin_of(before["endpoint"]):
        execution.setdefault("auth", before["auth"])
    auth, old_auth = execution.get("auth", {}), before.get("auth", {})
    if "token_url" in auth and auth["token_url"] == old_auth.get("token_url"):
        execution["auth"] = {key: old_auth[key] for key in TOKEN_OPTIONS if key in old_auth} | auth
    return document | {"execution": execution}
