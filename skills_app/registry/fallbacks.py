"""Finds the versions in the catalog that a version may fall back to."""

from functools import reduce
from operator import or_
from typing import Any

from skills_app.manifests.footprints import Footprint
from skills_app.models import Skill, Status, Version


def fallbacks_of(version: Version) -> list[Version]:
    """Follows the chain of fallback skills. Each gives its staging and active versions, or else its leading one."""
    reached, seen = [version], {version.skill.name}
    for current in reached:
        if (name := current.manifest.execution.fallback_skill) and name not in seen:
            seen.add(name)
            for skill in Skill.objects.filter(name=name).prefetch_related("versions"):
                routed = [other for other in skill.versions.all() if other.status in (Status.STAGING, Status.ACTIVE)]
                reached += routed or [skill.leading_version]
    return reached[1:]


def fallback_footprint(version: Version) -> dict[str, Any]:
    return reduce(or_, (Footprint.of(other.manifest) for other in fallbacks_of(version)), Footprint()).as_stored()
