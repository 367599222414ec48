from django.db import models


class Installation(models.Model):
    """The single row whose revision each change to the catalog raises. Its lock makes those run one at a time."""

    revision = models.BigIntegerField(default=0)
    # The revision at which accounts, keys, groups, destinations, inactive users or erasures last changed.
    access_revision = models.BigIntegerField(default=0)
    rules_revision = models.BigIntegerField(default=0)
    drift_checked_at = models.DateTimeField(null=True)
    key_fingerprint = models.CharField(max_length=64)
    # The installation's earlier secret keys, encrypted with the current one.
    retired_keys = models.TextField(blank=True)

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_installation")]

    def __str__(self) -> str:
        return f"revision {self.revision}"


class Invalidation(models.Model):
    """Tells every process to drop its cached copy of one row, such as a user's profile. The ids have no gaps."""

    id = models.BigIntegerField(primary_key=True)
    key = models.TextField()

    def __str__(self) -> str:
        return self.key
