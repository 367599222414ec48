from django.db import models


class Segment(models.Model):
    """Consecutive links of the audit chain, which were added together. They name rows, so a deleted row is found."""

    # The position of its last link.
    position = models.BigIntegerField(primary_key=True)
    # Whether the links are of ended calls. Otherwise they are of audit events.
    of_calls = models.BooleanField()
    # For each link, the row's id and then the row's keyed hash, in 16 bytes each.
    links = models.BinaryField()
    # A keyed hash of these columns, and of the hash of the segment before.
    hash = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"


class Link(models.Model):
    """A link that an earlier release added, with a hash of its row and of the link before. Segments follow these."""

    position = models.BigIntegerField(primary_key=True)
    event_id = models.BigIntegerField(null=True)
    call_id = models.UUIDField(null=True)
    hash = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"


class ChainHead(models.Model):
    """The last link, signed so that the chain cannot be cut short. Its lock lets one job at a time add links."""

    position = models.BigIntegerField(default=0)
    hash = models.CharField(max_length=64)
    signature = models.CharField(max_length=64)

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_chain_head")]

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"
