"""Registers a folder's manifests as dev versions, and asks for their review."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import semantic_version
from django.db.models import Prefetch

from policies.roles import RolePermission
from skills_app.alerts.raising import ADMIN_PATH, CombinedAlert, combining_alerts
from skills_app.catalog.actions.savers import Applying
from skills_app.catalog.folders import Folder
from skills_app.changes.transaction import change
from skills_app.errors import SkillwardError
from skills_app.manifests.composition import with_carried_ranges
from skills_app.manifests.loading import LoadedManifest
from skills_app.messages import msg
from skills_app.models import AlertKind, Skill, Version
from skills_app.registry.actions.registration import register_each
from skills_app.releases.actions.reviews import ask_for_reviews, refuse_if_rejected
from skills_app.releases.review_state import reviews_of_each
from skills_app.rights import require_permission

_MAX_ALERTS = 3


def _rounds(manifests: list[LoadedManifest]) -> Iterator[list[LoadedManifest]]:
    """Yields versions of different skills: those that others need come first, and a lower number before a higher."""
    pending = defaultdict(list)
    for each in sorted(manifests, key=lambda each: semantic_version.Version(each.manifest.version)):
        pending[each.manifest.name].append(each)
    while pending:
        firsts = [pending[name][0] for name in sorted(pending)]
        ready = [each for each in firsts if not any(need["name"] in pending for need in each.manifest.dependencies)]
        yield (ready := ready or firsts)  # Registration reports a cycle.
        for name in (each.manifest.name for each in ready):
            del pending[name][0]
            if not pending[name]:
                del pending[name]


def _replaced_by(manifests: list[LoadedManifest]) -> dict[str, Version]:
    """Returns the draft with each manifest's number, or else the version that stands for its skill."""
    skills = Skill.objects.prefetch_related(Prefetch("versions", Version.objects.defer("findings")))
    by_name, found = skills.in_bulk([each.manifest.name for each in manifests], field_name="name"), {}
    for manifest in (each.manifest for each in manifests if each.manifest.name in by_name):
        skill = by_name[manifest.name]
        same_number = (each for each in skill.versions.all() if each.number == manifest.version)
        found[str(manifest)] = next(same_number, skill.leading_version)
    return found


def _with_ranges(loaded: LoadedManifest, folder: Folder) -> LoadedManifest:
    ranges = folder.facts_of(str(manifest := loaded.manifest)).get("ranges")
    return (
        replace(loaded, manifest=with_carried_ranges(manifest, ranges)) if ranges and manifest.calls_others else loaded
    )


def register_manifests(applying: Applying, folder: Folder) -> list[tuple[Version, Version | None]]:
    """Returns each version that is new or replaced, with the one to compare it with."""
    if not (manifests := [_with_ranges(each, folder) for each in folder.manifests.values()]):
        return []
    mistakes, replaced, versions = applying.mistakes, _replaced_by(manifests), list[Version]()
    with mistakes.at(manifests[0].source):
        require_permission(applying.actor, RolePermission.REGISTER)
    mistakes.raise_any()
    with change(applying.actor) as current:
        for each_round in _rounds(manifests):
            for is_imported in (True, False):
                batch = [
                    each
                    for each in each_round
                    if folder.facts_of(str(each.manifest)).get("imported", False) == is_imported
                ]
                results = register_each(
                    current, [(each, None) for each in batch], applying.reason, is_imported=is_imported
                )
                for loaded, result in zip(batch, results, strict=True):
                    if isinstance(result, SkillwardError):
                        mistakes.add(result, loaded.source, ("version",))
                    else:
                        versions.append(result.version)
        for version, reviews in reviews_of_each(versions).items():
            with mistakes.at(folder.manifests[str(version)].source, "version"):
                refuse_if_rejected(reviews)
        mistakes.raise_any()
        title = msg(
            "{name} asks for security's review of {count} versions", name=applying.actor.name, count=len(versions)
        )
        path, key = f"{ADMIN_PATH}skills_app/version/?status__exact=dev", f"catalog:{current.revision}"
        with combining_alerts(
            CombinedAlert(AlertKind.REVIEW, title, path, key) if len(versions) > _MAX_ALERTS else None
        ):
            ask_for_reviews(current, versions)
    return [(version, replaced.get(str(version))) for version in sorted(versions, key=str)]
