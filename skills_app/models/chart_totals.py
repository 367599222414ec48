from django.db import models


class ChartTotals(models.Model):
    """The totals of the calls that began in one minute, hour or day, for one skill or for all skills."""

    key = models.CharField(primary_key=True, max_length=160)
    # The length of the interval. A row with no span holds the totals of all of one version's calls.
    span = models.IntegerField()
    # When the span begins, in seconds since 1970.
    start = models.BigIntegerField()
    skill_name = models.CharField(max_length=64, blank=True)
    skill_version = models.CharField(max_length=64, blank=True)
    # These repeat what `figures` holds, so that the database can rank skills.
    calls = models.BigIntegerField()
    failures = models.BigIntegerField()
    invalid = models.BigIntegerField()
    figures = models.TextField()

    class Meta:
        db_table = "skills_app_tally"
        indexes = [
            models.Index(fields=["span", "start"], name="tally_by_time"),
            # Skills are ranked from this alone, with no sorting of a month's rows.
            models.Index(fields=["span", "skill_name", "start", "failures", "calls"], name="tally_by_skill"),
        ]

    def __str__(self) -> str:
        return self.key
