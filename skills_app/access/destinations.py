"""Queries about which skills reach a destination."""

from collections.abc import Iterator

from skills_app.access.setup import setup_of
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.processes.reports import recent_workers


def origins_in_use(snapshot: Snapshot) -> Iterator[tuple[VersionEntry, frozenset[str]]]:
    """Yields each version in use that has a destination, with the origins that it reaches: none if it is not set up."""
    known: dict[tuple[str, ...], frozenset[str]] = {}
    workers = recent_workers()
    for version in (each for skill in snapshot.skills_by_name for each in skill.versions_in_use()):
        if (execution := version.manifest.execution).has_destination:
            if (key := execution.destination_key) not in known:
                known[key] = frozenset(setup_of(execution, snapshot.destinations, workers).origins)
            yield version, known[key]


def skills_reaching(snapshot: Snapshot, origin: str) -> list[str]:
    return list(
        dict.fromkeys(version.manifest.name for version, origins in origins_in_use(snapshot) if origin in origins)
    )
