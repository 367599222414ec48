"""The skills that a version may hand its calls to, as the catalog stands now."""

from functools import reduce
from operator import or_

from skills_app.manifests.footprints import Footprint
from skills_app.models import Skill, Status, Version


def fallbacks_of(version: Version) -> list[Version]:
    """Its fallback's versions that users are routed to, or else the one furthest along; then theirs."""
    reached, seen = [version], {version.skill.name}
    for current in reached:
        if (name := current.manifest.execution.fallback_skill) and name not in seen:
            seen.add(name)
            for skill in Skill.objects.filter(name=name).prefetch_related("versions"):
                routed = [other for other in skill.versions.all() if other.status in (Status.STAGING, Status.ACTIVE)]
                reached += routed or [skill.leading_version]
    return reached[1:]


def fallback_footprint(version: Version) -> dict[str, list[str]]:
    return reduce(or_, (Footprint.of(other.manifest) for other in fallbacks_of(version)), Footprint()).as_stored()
