"""What budget rules have charged. Amounts are decimals kept as text, since SQLite would store them as floats."""

from django.db import models


class Spending(models.Model):
    """What one user, agent or context has spent under one budget in one window."""

    id = models.CharField(primary_key=True, max_length=64)
    spent = models.TextField()
    window_ends = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.spent


class Reservation(models.Model):
    """The amount that one call added to a `Spending`. A refund deletes the row, so it cannot be refunded twice."""

    call_id = models.UUIDField(db_index=True)
    spending_id = models.CharField(max_length=64)
    amount = models.TextField()
    window_ends = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.amount
