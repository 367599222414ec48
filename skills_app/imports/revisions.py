"""Works out the manifest and the number of a skill's next version, after the skill's source has changed."""

from collections.abc import Iterable
from typing import Any

from semantic_version import Version

from skills_app.manifests.diff import diff_manifests
from skills_app.manifests.manifest import Manifest
from skills_app.schemas.differences import DifferenceKind
from skills_app.schemas.exporting import copied
from skills_app.schemas.schema import subschemas

_SECTIONS = ("contract", "execution")
# These lists are merged entry by entry, like sets. Any other list is replaced whole.
_MERGED_LISTS = ("security_requirements", "tags")


def revised(current: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Returns `current` with only the source's changes from `before` to `after` applied, so an author's edits stay."""
    document = copied(_merged(current, {key: {} for key in _SECTIONS} | before, after))
    for key in _MERGED_LISTS:
        own, old = current.get(key, []), before.get(key, [])
        kept = [entry for entry in own if entry not in old or entry in after[key]]
        document[key] = kept + [entry for entry in after[key] if entry not in old and entry not in own]
    # A hand-written schema has no `before` and is replaced whole, so its x-sensitive flags are copied back.
    for key in ("input_schema", "output_schema"):
        masked = {path for path, node in subschemas(current["contract"].get(key)) if node.get("x-sensitive")}
        for path, node in subschemas(document["contract"].get(key)):
            node.update({"x-sensitive": True} if path in masked else {})
    return document


def _merged(current: Any, before: Any, after: Any) -> Any:
    if not all(isinstance(each, dict) for each in (current, before, after)):
        return after
    kept = {key: value for key, value in current.items() if key in after or key not in before}
    changed = (key for key in after if key not in before or before[key] != after[key])
    return kept | {key: _merged(current.get(key), before.get(key), after[key]) for key in changed}


def next_number(new: Manifest, taken: Iterable[str], compared_with: Iterable[Manifest]) -> str:
    highest = max(map(Version, taken))
    breaks = any(change.kind is DifferenceKind.BREAKING for old in compared_with for change in diff_manifests(old, new))
    return f"{highest.major + 1}.0.0" if breaks else f"{highest.major}.{highest.minor + 1}.0"
