from django.db import models

from skills_app.models.calls import Call
from skills_app.models.skills import Version


class ShadowTotals(models.Model):
    """The `ShadowCounts` of a version that is, or was, in staging."""

    version = models.OneToOneField(Version, models.CASCADE, primary_key=True, related_name="+")
    counts = models.JSONField(default=dict)

    def __str__(self) -> str:
        return str(self.version_id)


class ShadowSample(models.Model):
    """A shadow that failed or differed from its original. It is a payload, and is erased no later than the call's."""

    call = models.OneToOneField(Call, models.DO_NOTHING, primary_key=True, related_name="+", db_constraint=False)
    version = models.ForeignKey(Version, models.CASCADE, related_name="+")
    # The `group_key` of the paths that differed. If the shadow failed, it is empty and there is an error code.
    paths = models.TextField(blank=True)
    error_code = models.CharField(max_length=32, blank=True)
    # Redacted JSON: the two sides, and their differences.
    content = models.TextField()
    erase_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return str(self.call_id)
