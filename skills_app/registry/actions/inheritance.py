"""Updates what unreviewed versions inherit from the skills that they call. Security's approval freezes it."""

from skills_app.changes.transaction import Change
from skills_app.manifests.composition import inherited_by
from skills_app.models import Skill, Version
from skills_app.registry.dependencies import find_manifests


def refresh_callers(current: Change, *skills: Skill) -> None:
    unreviewed = Version.objects.filter(inherited__isnull=False, reviewed_footprint__isnull=True)
    changed = [skill.name for skill in skills]
    while changed:  # The callers of each version that changes are updated in the next round.
        any_name, changed = "|".join(changed), []  # A name has no character that is special in a regex.
        for version in unreviewed.filter(document__regex=f'"({any_name})"').select_related("skill"):
            if (inherited := inherited_by(version.manifest, find_manifests)) != version.inherited:
                Version.objects.filter(pk=version.pk).update(inherited=inherited)
                current.touch_skill(version.skill)
                changed.append(version.skill.name)
