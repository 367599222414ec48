"""Chooses the number of a skill's next version from what changes in it."""

from collections.abc import Iterable, Sequence

import semantic_version

from skills_app.manifests.diff import diff_manifests
from skills_app.manifests.editing import differs_only_in_texts
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import Version
from skills_app.schemas.differences import DifferenceKind


def number_after(versions: Sequence[Version], new: Manifest) -> str:
    """Returns the number for `new`. It begins a new major version only if `new` breaks callers of the highest one.

    A reviewer sees the diff against the released version, so that version decides if it has the same major number.
    """
    numbers = {version: semantic_version.Version(version.number) for version in versions}
    highest = max(versions, key=numbers.__getitem__)
    major, minor = numbers[highest].major, numbers[highest].minor
    deprecated = [each for each in versions if each.status == "deprecated" and each.activation is not None]
    released = [each for each in versions if each.status == "active"]
    released = released or sorted(deprecated, key=lambda each: each.activation or 0)[-1:]
    if same_major := [each for each in released if numbers[each].major == major]:
        breaks = _breaks(new, same_major)
    else:
        breaks = _breaks(new, [highest]) and (not released or _breaks(new, released))
    return f"{major + 1}.0.0" if breaks else f"{major}.{minor + 1}.0"


def _breaks(new: Manifest, versions: Iterable[Version]) -> bool:
    changes = (change for old in versions for change in diff_manifests(old.manifest, new))
    return any(change.kind is DifferenceKind.BREAKING for change in changes)


def proposed_number(versions: Sequence[Version], base: Manifest, new: Manifest) -> tuple[str, str]:
    """Returns the number to propose for `new`, which a person made from `base`, and the reason for it."""
    numbers = {version: semantic_version.Version(version.number) for version in versions}
    old = semantic_version.Version(base.version)
    # A change that breaks nobody stays in its major version, even if a later one exists, since dependents ask for that.
    line = [version for version in versions if numbers[version].major == old.major]
    if (number := number_after(line, new)).endswith(".0.0"):
        return f"{max(numbers.values()).major + 1}.0.0", msg("It can break callers, so it begins a new major version.")
    highest = max(numbers[version] for version in line)
    if differs_only_in_texts(base, new) and highest.minor == old.minor:
        return f"{highest.major}.{highest.minor}.{highest.patch + 1}", msg("Only texts change, so it is a patch.")
    return number, msg("It breaks no caller, so it is a minor version.")
