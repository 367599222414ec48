from django.db import models


class GuaranteeTotals(models.Model):
    """How many real results of one version were checked against its guarantees, and how many broke each."""

    # A dev version that is registered again has a new digest, and so begins again at zero.
    digest = models.CharField(primary_key=True, max_length=64)
    checked = models.BigIntegerField()
    broken = models.JSONField()

    def __str__(self) -> str:
        return self.digest
