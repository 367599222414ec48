"""The skills that an agent can call for a user, each at the version that the user would get."""

import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from cachetools import LRUCache

from skills_app.calls.checks.routing import Audience, resolve_version, routed_version, toolset_named
from skills_app.calls.snapshot.entries import Caller, SkillEntry, Snapshot, VersionEntry
from skills_app.discovery.cards import card
from skills_app.discovery.denials import always_denied
from skills_app.discovery.prompts import prompt
from skills_app.discovery.search.searcher import current_searcher
from skills_app.discovery.vendors import VENDORS
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg
from skills_app.rights import HolderKey

DEFAULT_LIMIT = 200
MAX_LIMIT = 1000
MAX_SENTENCE_LENGTH = 4000
TIERS = ("foundation", "domain", "composite")
FORMATS = ("cards", "prompt", *VENDORS)
_MAX_CACHED_PAGES = 2000
_MAX_CACHED_LISTS = 100


@dataclass(frozen=True)
class SkillQuery:
    tags: frozenset[str] = frozenset()
    status: str = ""
    sentence: str = ""
    limit: int = DEFAULT_LIMIT
    cursor: str = ""
    category: str = ""
    tier: str = ""
    # A skill that needs the user's consent to one of these scopes is left out.
    lost_scopes: frozenset[str] = frozenset()
    toolset: str = ""
    kind: SkillKind = SkillKind.TOOL
    # For resources: True for only the templates, and False for only the others.
    is_template: bool | None = None

    def matches(self, version: VersionEntry) -> bool:
        if self.status not in ("", version.status) or (self.toolset and self.toolset not in version.toolsets):
            return False
        if self.is_template is not None and self.is_template != ("{" in version.manifest.execution.resource):
            return False
        if not (self.tags or self.category or self.tier or self.lost_scopes):
            return True  # The manifest is not read, since that would parse those of every other page too.
        labels = version.content.labels
        tagged = not self.tags or not self.tags.isdisjoint(labels.tags)
        is_of_kind = self.category in ("", labels.category) and self.tier in ("", labels.tier)
        is_lost = self.lost_scopes and not self.lost_scopes.isdisjoint(version.manifest.consents_with_connections)
        return tagged and is_of_kind and not is_lost


@dataclass(frozen=True)
class SkillPage:
    # A hash of everything that the page shows, in any format. Two pages with the same digest are equal.
    digest: str
    versions: list[VersionEntry] = field(compare=False)
    next: str | None = field(compare=False)


def _rights_key(snapshot: Snapshot, caller: Caller) -> tuple[frozenset[HolderKey], bool, frozenset[int]]:
    """Returns a key that is the same for callers with the same grants and denials, such as one group's people."""
    return caller.holder_keys & snapshot.grant_holders, bool(caller.client), always_denied(snapshot, caller)


def _callable_skills(snapshot: Snapshot, caller: Caller, kind: SkillKind) -> tuple[list[SkillEntry], list[SkillEntry]]:
    """Returns the skills that the caller may call, sorted by name, and the subset whose version depends on the user."""
    if (key := (_callable_skills, _rights_key(snapshot, caller), kind)) not in snapshot.cache:
        of_kind = (skill for skill in snapshot.skills_by_name if skill.kind is kind)
        skills = [skill for skill in of_kind if skill.enabled and skill.is_open_to(caller)]
        varying = [skill for skill in skills if skill.staging or (skill.active and skill.active[0].traffic_ratio < 1)]
        snapshot.cache[key] = skills, varying
    return snapshot.cache[key]


def callable_versions(
    snapshot: Snapshot, audience: Audience, pins: Mapping[str, str] = {}, kind: SkillKind = SkillKind.TOOL
) -> list[VersionEntry]:
    """Returns the user's version of each skill of one kind, sorted by name.

    A skill is left out if its pin is refused, or if a rule always denies it to the caller.
    """

    def version_of(skill: SkillEntry) -> VersionEntry | None:
        if skill.name not in pins:
            return routed_version(skill, audience)
        with contextlib.suppress(SkillwardError):
            return resolve_version(snapshot, audience, skill.name, pins[skill.name])
        return None

    versions = filter(None, map(version_of, _callable_skills(snapshot, audience.caller, kind)[0]))
    denied = always_denied(snapshot, audience.caller)
    return [version for version in versions if version.id not in denied]


async def find_page(
    snapshot: Snapshot, audience: Audience, query: SkillQuery, pins: Mapping[str, str] = {}
) -> SkillPage:
    """Returns a page of skills. Users who get the same versions share a cached page, which keeps long polls cheap."""
    if query.toolset:
        toolset_named(snapshot, query.toolset)
    if pins:
        versions = callable_versions(snapshot, audience, pins, query.kind)
        return await _page_of(list(filter(query.matches, versions)), query)
    _, varying = _callable_skills(snapshot, audience.caller, query.kind)
    routes = tuple(version and version.id for version in (routed_version(skill, audience) for skill in varying))
    if find_page not in snapshot.cache:
        snapshot.cache[find_page] = LRUCache(_MAX_CACHED_PAGES), LRUCache(_MAX_CACHED_LISTS)
    pages, lists = snapshot.cache[find_page]
    viewer = _rights_key(snapshot, audience.caller), routes
    if (page := pages.get(key := (viewer, query, query.sentence and current_searcher().revision))) is None:
        # Each search has a new sentence, but most are of the same list.
        if (found := lists.get(list_key := (viewer, replace(query, sentence="", limit=0, cursor="")))) is None:
            found = lists[list_key] = list(filter(query.matches, callable_versions(snapshot, audience, {}, query.kind)))
        page = pages[key] = await _page_of(found, query)
    return page


async def _page_of(found: list[VersionEntry], query: SkillQuery) -> SkillPage:
    """Builds a page. The cursor names the previous page's last skill: by name or, in a search, position and digest."""
    if query.sentence:
        start, last_digest = _read_search_cursor(query.cursor)
        order = await current_searcher().rank(found, query.sentence)
        if start:
            # Results move up when an earlier one is no longer listed, and the same position would then skip some.
            earlier = [found[position].digest for position in order[:start]]
            start = earlier.index(last_digest) + 1 if last_digest in earlier else start - 1
        rest = [found[position] for position in order[start : start + query.limit + 1]]
        next_cursor = f"{start + query.limit}.{rest[-2].digest}" if len(rest) > query.limit else ""
    else:
        rest = [version for version in found if version.manifest.name > query.cursor] if query.cursor else found
        next_cursor = rest[query.limit - 1].manifest.name if len(rest) > query.limit else ""
    shown, cursor = rest[: query.limit], next_cursor if len(rest) > query.limit else None
    content = "\n".join([*(version.listing_fingerprint for version in shown), cursor or ""])
    return SkillPage(hashlib.sha256(content.encode()).hexdigest()[:32], shown, cursor)


def _read_search_cursor(cursor: str) -> tuple[int, str]:
    position, _, digest = cursor.partition(".")
    if cursor and not (position.isdecimal() and len(position) < 10):
        cause = msg("That cursor is not from this search.")
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Send the `next` of the last page, with the same q."))
    return int(position or 0), digest


@lru_cache(maxsize=32)
def render_page(page: SkillPage, form: str) -> bytes:
    manifests = [version.manifest for version in page.versions]
    body: dict[str, Any]
    if form in VENDORS:
        body = {"tools": VENDORS[form](manifests)}
    elif form == "prompt":
        body = {"prompt": prompt(manifests)}
    else:
        body = {"skills": list(map(summary, page.versions))}
    return to_json(body | {"next": page.next}).encode()


def summary(version: VersionEntry) -> dict[str, Any]:
    manifest, execution = version.manifest, version.manifest.execution
    return {
        "name": manifest.name,
        "kind": manifest.kind,
        **({"uri": execution.resource, "mime_type": execution.mime_type} if execution.resource else {}),
        "version": version.number,
        "status": version.status,
        "forced": version.forced,
        "mock": manifest.is_mock,
        "health": "degraded" if version.breaker.is_open else "ok",
        "title": manifest.title,
        "description": manifest.description,
        "tier": manifest.tier,
        "category": manifest.category,
        "tags": manifest.tags,
        "card": card(manifest),
        "input_schema": manifest.input_schema.root,
        "side_effects": manifest.execution.side_effects,
        "read_only": manifest.execution.read_only,
        "consents": manifest.consents,
        "connections": manifest.connections,
    }


def contract(version: VersionEntry) -> dict[str, Any]:
    """Returns what an agent may know about a version. How it runs (endpoint, variables, timeout) is left out."""
    manifest = version.manifest
    return summary(version) | {
        "digest": version.digest,
        "intent": manifest.intent,
        "output_schema": manifest.output_schema.root if manifest.output_schema else None,
        "examples": manifest.examples,
        "guarantees": list(map(vars, manifest.guarantees)),
        "idempotent": manifest.execution.repeatable,
    }
