"""Which released versions a change breaks or repairs, through a skill or a destination that they need."""

from skills_app.access.destinations import origins_in_use
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.consequences.sentences import About, ConsequenceKind, ConsequenceList
from skills_app.manifests.diff import diff_manifests
from skills_app.messages import phrase
from skills_app.models import Status
from skills_app.registry.breakage import dependency_problem, destination_problem, versions_for_steps, why_broken
from skills_app.schemas.differences import DifferenceKind


def add_dependent_consequences(found: ConsequenceList, before: Snapshot, after: Snapshot, changed: list[str]) -> None:
    names = [*changed, *_add_destinations(found, before, after)]
    seen, compared = set(names), set()
    for name in names:  # The list grows, so that the dependents of dependents are checked too.
        for version in after.dependents.get(name, ()):
            manifest = version.manifest
            if version.id not in compared and (earlier := before.version(manifest.name, manifest.version)):
                compared.add(version.id)
                _compare(found, before, after, earlier, version)
            if manifest.name not in seen:
                seen.add(manifest.name)
                names.append(manifest.name)
    for name in changed:
        _add_broken_releases(found, before, after, name)


def _compare(found: ConsequenceList, before: Snapshot, after: Snapshot, old: VersionEntry, new: VersionEntry) -> None:
    was, why = dependency_problem(before, old), dependency_problem(after, new)
    if why and why != was:
        found.add(
            About.DEPENDENTS, ConsequenceKind.LOSS, phrase("Calls to {skills} fail. {why}"), new.manifest, why=why
        )
    elif was and not why:
        found.add(About.DEPENDENTS, ConsequenceKind.GAIN, phrase("Calls to {skills} work again."), new.manifest)
    elif not why and not new.manifest.steps:
        _add_breaking_changes(found, before, after, new)


def _add_breaking_changes(found: ConsequenceList, before: Snapshot, after: Snapshot, caller: VersionEntry) -> None:
    """Only a workflow shows which fields it uses, so for any other dependent each breaking change may matter."""
    for needed in caller.manifest.dependencies:
        if (
            (name := needed["name"]) in before.skills
            and name in after.skills
            and before.skills[name] is not after.skills[name]
        ):
            old, new = (
                {
                    version.number: version.manifest
                    for version, _ in versions_for_steps(each.skills[name], needed.get("version", "*"))
                    if version
                }
                for each in (before, after)
            )
            for number in new.keys() - old.keys():
                changes = (change for earlier in old.values() for change in diff_manifests(earlier, new[number]))
                if breaking := next(
                    (change.message for change in changes if change.kind is DifferenceKind.BREAKING), None
                ):
                    text = phrase("Calls to {skills} may fail, since it now gets {version}. {why}")
                    found.add(
                        About.DEPENDENTS,
                        ConsequenceKind.WARNING,
                        text,
                        caller.manifest,
                        version=str(new[number]),
                        why=breaking,
                    )


def _add_broken_releases(found: ConsequenceList, before: Snapshot, after: Snapshot, name: str) -> None:
    """Warns about a version that is being released while it cannot work."""
    for version in after.skills[name].versions_in_use() if name in after.skills else ():
        earlier = before.version(name, version.number)
        is_released = earlier and earlier.status != version.status and version.status != Status.DEPRECATED
        if is_released and (why := why_broken(after, version)):
            found.add(
                About.VERSIONS,
                ConsequenceKind.WARNING,
                phrase("Calls to {skills} fail. {why}"),
                version.manifest,
                why=why,
            )


def _add_destinations(found: ConsequenceList, before: Snapshot, after: Snapshot) -> list[str]:
    """Adds the versions that lose or regain their destination, and returns their skills' names."""
    if before.destinations == after.destinations and before.destinations.providers == after.destinations.providers:
        return []
    worked, names = {version.id: bool(origins) for version, origins in origins_in_use(before)}, []
    causes: dict[tuple[str, ...], str] = {}
    for version, origins in origins_in_use(after):
        if worked.get(version.id, bool(origins)) != bool(origins):
            names.append(name := version.manifest.name)
            if origins:
                found.add(
                    About.DEPENDENTS,
                    ConsequenceKind.GAIN,
                    phrase("Calls to {skills} can reach this destination."),
                    name,
                )
            else:
                if (key := version.manifest.execution.destination_key) not in causes:
                    causes[key] = destination_problem(after, version)
                found.add(
                    About.DEPENDENTS,
                    ConsequenceKind.LOSS,
                    phrase("Calls to {skills} fail. {why}"),
                    name,
                    why=causes[key],
                )
    return list(dict.fromkeys(names))
