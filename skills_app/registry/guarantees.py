"""How many results each guarantee of a skill has held for."""

from collections.abc import Sequence
from typing import NamedTuple

from skills_app.manifests.manifest import Guarantee
from skills_app.models import GuaranteeTotals, ShadowTotals, Version


class GuaranteeCount(NamedTuple):
    version: str
    guarantee: Guarantee
    held: int
    broken: int


def guarantee_counts(versions: Sequence[Version]) -> list[GuaranteeCount]:
    """Counts real results and shadows' results together."""
    versions = [version for version in versions if '"guarantees"' in version.document and version.manifest.guarantees]
    real = GuaranteeTotals.objects.in_bulk([version.digest for version in versions])
    shadows = ShadowTotals.objects.in_bulk([version.pk for version in versions])
    counts = []
    for version in versions:
        own = real.get(version.digest) or GuaranteeTotals(checked=0, broken={})
        copied = shadows[version.pk].counts.get("guarantees", {}) if version.pk in shadows else {}
        for guarantee in version.manifest.guarantees:
            broken = own.broken.get(guarantee.name, 0) + copied.get(guarantee.name, 0)
            counts.append(GuaranteeCount(version.number, guarantee, own.checked + copied.get("", 0) - broken, broken))
    return counts
