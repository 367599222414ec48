from django.db import models


class FoundTotals(models.Model):
    """How many results of one skill for one agent held one kind of data, on one day. No value is kept."""

    key = models.CharField(primary_key=True, max_length=300)
    # When the day begins in UTC, in seconds since 1970.
    start = models.BigIntegerField(db_index=True)
    skill_name = models.CharField(max_length=64)
    agent_name = models.CharField(max_length=150)
    kind = models.CharField(max_length=40)
    # The results in which the agent got such a value, and those in which all were masked or withheld.
    given = models.BigIntegerField()
    hidden = models.BigIntegerField()

    def __str__(self) -> str:
        return self.key
