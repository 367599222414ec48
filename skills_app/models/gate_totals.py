from django.db import models


class GateTotals(models.Model):
    """The totals of one version's calls in one hour and one period. See `Rollout.period`.

    The hours that are over a week old are merged into one row, whose `hour` is in 1970.
    """

    skill_name = models.CharField(max_length=64)
    skill_version = models.CharField(max_length=64)
    period = models.BigIntegerField()
    pinned = models.BooleanField()
    hour = models.DateTimeField(db_index=True)
    outcomes = models.JSONField(default=dict)
    latencies = models.JSONField(default=dict)

    class Meta:
        db_table = "skills_app_rollup"
        constraints = [
            models.UniqueConstraint(
                fields=["skill_name", "skill_version", "period", "pinned", "hour"], name="one_rollup_an_hour"
            )
        ]

    def __str__(self) -> str:
        return f"{self.skill_name}@{self.skill_version} {self.hour}"
