"""Updates what unreviewed versions inherit from the skills that they call. Security's approval freezes it."""

from skills_app.changes.transaction import Change
from skills_app.manifests.composition import inherited_by
from skills_app.models import Skill, Version
from skills_app.registry.dependencies import find_manifests


def refresh_callers(current: Change, skill: Skill) -> None:
    unreviewed = Version.objects.filter(inherited__isnull=False, reviewed_footprint__isnull=True)
    changed = [skill.name]
    for name in changed:  # The list grows, so that the callers of each changed skill are updated too.
        for version in unreviewed.filter(document__contains=f'"{name}"').select_related("skill"):
            if (inherited := inherited_by(version.manifest, find_manifests)) != version.inherited:
                Version.objects.filter(pk=version.pk).update(inherited=inherited)
                current.touch_skill(version.skill)
                changed.append(version.skill.name)
