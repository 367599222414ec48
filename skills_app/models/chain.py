from django.db import models


class Link(models.Model):
    """One audit event or ended call in the audit chain. It has its own table, so that a deleted row can be named."""

    position = models.BigIntegerField(primary_key=True)
    event_id = models.BigIntegerField(null=True)
    call_id = models.UUIDField(null=True)
    hash = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"event {self.event_id}" if self.call_id is None else f"call {self.call_id}"


class ChainHead(models.Model):
    """The last link, signed so that the chain cannot be cut short. Its lock lets one job at a time add links."""

    position = models.BigIntegerField(default=0)
    hash = models.CharField(max_length=64)
    signature = models.CharField(max_length=64)

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_chain_head")]

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"
