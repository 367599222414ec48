"""What a plan points out, beyond the lines that change."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from django.conf import settings

from policies.models import Effect, Mode, ProviderKind
from skills_app.access.setup import setup_of
from skills_app.calls.snapshot.entries import read_destinations
from skills_app.catalog import sections, stored
from skills_app.catalog.folders import Folder
from skills_app.catalog.stored import Entry
from skills_app.consequences.sentences import first_few
from skills_app.manifests.steps import in_range
from skills_app.messages import listed, msg
from skills_app.models import Status, Version
from skills_app.processes.reports import separate_workers
from skills_app.stats.gates import gate_fields


def entry_warnings(section: sections.CatalogSection, old: Entry, new: Entry) -> Iterator[str]:
    """`old` is empty for an entry that is created, and `new` for one that is deleted."""
    if warnings := _BY_SECTION.get(section):
        yield from warnings(old, new)


def _added(old: Entry, new: Entry, key: str) -> list[str]:
    return [name for name in new.get(key, ()) if name not in old.get(key, ())]


def _destination(old: Entry, new: Entry) -> Iterator[str]:
    if added := _added(old, new, "env"):
        yield msg("No value travels with it. Set these on this installation: {names}.", names=listed(added))
    if removed := _added(new, old, "env"):
        yield msg("Any values of these that are stored with it are deleted: {names}.", names=listed(removed))


def _provider(old: Entry, new: Entry) -> Iterator[str]:
    if new.get("kind") == ProviderKind.OAUTH2 and new["client_id"] != old.get("client_id"):
        yield msg("The client must accept this installation's redirect URI. A stored client secret does not travel.")
    if old and "client_secret_source" not in old and "client_secret_source" in new:
        yield msg("Any client secret that is stored with it is deleted, and the variable takes its place.")
    if not new:
        yield msg("Its users' connections end.")


def _rule(old: Entry, new: Entry) -> Iterator[str]:
    if (name := new.get("checker")) and not Version.objects.filter(skill__name=name, status=Status.ACTIVE).exists():
        yield msg("Its checker {name} has no active version, so the rule fails until it has.", name=name)
    if old.get("mode") == Mode.ENFORCE and new.get("mode") != Mode.ENFORCE and old["effect"] != Effect.PROVIDE:
        yield msg("It no longer protects anything.")
    for key in ("skills", "tags", "agents"):  # Lines that are removed would look like a narrower rule.
        if new and key in old and key not in new:
            yield msg("It names no {key} any more, so it covers all of them.", key=key)


def _toolset(old: Entry, new: Entry) -> Iterator[str]:
    if new and old.get("read_only") and not new.get("read_only"):
        yield msg("It now has versions that write, too.")


def _rollout(old: Entry, new: Entry) -> Iterator[str]:
    before, after = (replace(settings.GATE, **gate_fields(each.get("gate", {}))) for each in (old, new))
    if after.is_looser_than(before):
        yield msg("Its gate is looser, so a version needs less proof to be released.")


_BY_SECTION = {
    sections.DESTINATIONS: _destination,
    sections.PROVIDERS: _provider,
    sections.RULES: _rule,
    sections.TOOLSETS: _toolset,
    sections.ROLLOUTS: _rollout,
}


def setup_warnings(versions: list[Version]) -> Iterator[str]:
    """Says which of the new versions lack a destination or a variable on this installation."""
    alike, by_problem = defaultdict(list), defaultdict[str, list[str]](list)
    for version in versions:
        alike[version.manifest.execution.destination_key].append(version)
    destinations, workers = read_destinations(), separate_workers()
    for same in alike.values():
        if error := setup_of(same[0].manifest.execution, destinations, workers).error:
            by_problem[error.full_message] += map(str, same)
    for problem, names in by_problem.items():
        yield msg("{versions} cannot run here yet. {problem}", versions=first_few(names), problem=problem)


def range_warnings(folder: Folder, versions: Collection[str]) -> Iterator[str]:
    """`versions` are all those here. A range with no match is not an error, since an export can hold one."""
    for version in folder.manifests:
        for name, text in folder.facts_of(version).get("ranges", {}).items():
            numbers = (each.partition("@")[2] for each in versions if each.startswith(f"{name}@"))
            if not any(in_range(number, text) for number in numbers):
                yield msg(
                    "{version} needs {name} {range}, and no version here matches, so it counts as a write.",
                    version=version,
                    name=name,
                    range=text,
                )


def stored_version_warnings(folder: Folder, facts: stored.Entries) -> Iterator[str]:
    """Says how versions differ here though their manifests are the same, which no plan can change."""
    if withdrawn := sorted(folder.versions & stored.withdrawn_versions()):
        yield msg("These are inactive or rejected here, and stay so: {versions}.", versions=first_few(withdrawn))

    def differs(version: str) -> bool:
        wanted, held = folder.facts_of(version), facts.get(version, {})
        has_other_ranges = not wanted.get("ranges", {}).items() <= held.get("ranges", {}).items()
        return has_other_ranges or wanted.get("imported", False) != held.get("imported", False)

    existing = folder.versions - folder.manifests.keys() - set(withdrawn)
    if sections.VERSIONS in folder.sections and (differing := sorted(filter(differs, existing))):
        yield msg(
            "These differ from versions.yaml, which is read only for a new or changed manifest: {versions}.",
            versions=first_few(differing),
        )
