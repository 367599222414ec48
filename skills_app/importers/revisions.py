"""The next version of a skill whose source has changed."""

from collections.abc import Iterable
from typing import Any

from semantic_version import Version

from skills_app.contracts.diff import diff_manifests
from skills_app.contracts.differences import Kind
from skills_app.contracts.manifest import Manifest

_SECTIONS = ("contract", "execution")


def revised(current: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Takes from `after` only what the source has changed since `before`, so that an author's own edits stay."""
    document = _merged(current, before, after)
    return document | {key: _merged(current[key], before.get(key, {}), after[key]) for key in _SECTIONS}


def _merged(current: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in current.items() if key in after or key not in before}
    return kept | {key: value for key, value in after.items() if key not in before or before[key] != value}


def next_number(new: Manifest, taken: Iterable[str], compared_with: Iterable[Manifest]) -> str:
    highest = max(map(Version, taken))
    breaks = any(change.kind is Kind.BREAKING for old in compared_with for change in diff_manifests(old, new))
    return f"{highest.major + 1}.0.0" if breaks else f"{highest.major}.{highest.minor + 1}.0"
